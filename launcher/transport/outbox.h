// The bytes that a shell has yet to take.
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

namespace tpurun {

class Outbox {
 public:
  void add(std::string_view bytes) {
    if (bytes.empty()) return;
    if (!std::exchange(may_grow_, true)) pieces_.emplace_back();
    std::get<std::string>(pieces_.back()) += bytes;
  }
  /// Without a copy, so `bytes` must outlive this.
  void lend(std::string_view bytes) {
    pieces_.emplace_back(bytes);
    may_grow_ = false;
  }

  /// Empty when nothing is left. It stays the same until `drop`, as libssh2 demands of a repeated call.
  std::string_view next() {
    may_grow_ = may_grow_ && pieces_.size() > 1;
    if (pieces_.empty()) return {};
    return std::visit([this](std::string_view piece) { return piece.substr(taken_); }, pieces_.front());
  }
  void drop(size_t bytes) {
    taken_ += bytes;
    if (!next().empty() || pieces_.empty()) return;
    pieces_.pop_front();
    taken_ = 0;
  }

 private:
  std::deque<std::variant<std::string, std::string_view>> pieces_;
  size_t taken_ = 0;
  bool may_grow_ = false;  ///< The last piece is a copy that has not been handed out.
};

}  // namespace tpurun
