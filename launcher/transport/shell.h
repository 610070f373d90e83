// A `sh` on a host, as a stream of bytes. That is all a transport has to give.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "launcher/transport/failure.h"

namespace tpurun {

// The bytes that a shell has yet to take.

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

/// Handlers run from the event loop, never from within `send`, and may call `close`.
class Shell : public std::enable_shared_from_this<Shell>, Pinned {
 public:
  virtual ~Shell() = default;

  /// May be called before the login is complete.
  void send(std::string_view bytes) {
    outbox_.add(bytes);
    flush();
  }
  /// For the agent's image, which outlives every shell and is too large to copy for each host.
  void send_in_place(std::string_view bytes) {
    outbox_.lend(bytes);
    flush();
  }
  /// Ends the connection at once; no handler runs afterwards.
  virtual void close() = 0;
  /// What to say if the time runs out now.
  virtual Failure timeout_failure() const = 0;

  std::function<void(std::string_view)> on_data;
  std::function<void(const Failure&)> on_end;

 protected:
  virtual void flush() = 0;

  Outbox outbox_;
};

/// For a shell that was reached and ended; `errors` is what it wrote to stderr.
Failure shell_ended(std::string_view errors);
/// The last lines of `text`, as one.
std::string last_words(std::string_view text);

}  // namespace tpurun
