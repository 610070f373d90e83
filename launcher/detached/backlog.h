// The latest messages of a conversation, from which it can go on with a partner who has heard fewer.
#pragma once

#include <deque>

#include "base/time.h"

namespace tpurun::detached {

template <class Message>
class Backlog {
 public:
  void add(Message message) { kept_.emplace_back(monotonic_now(), std::move(message)); }
  void forget_before(Time time) {
    for (; !kept_.empty() && kept_.front().first < time; kept_.pop_front()) ++forgotten_;
  }

  /// Gives all after the first `heard`, and keeps none. False if some of them are forgotten.
  template <class Take>
  bool resume_after(uint64_t heard, const Take& take) {
    for (uint64_t i = heard - forgotten_; heard >= forgotten_ && i < kept_.size(); ++i) take(kept_[i].second);
    kept_.clear();
    return heard >= forgotten_;
  }

 private:
  std::deque<std::pair<Time, Message>> kept_;
  uint64_t forgotten_ = 0;
};

}  // namespace tpurun::detached
