// One turn of the agent's loop: each part says what it waits for, and `wait` runs what became ready.
#pragma once

#include <poll.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "base/time.h"

namespace tpurun {

class Poller {
 public:
  Time now() const { return now_; }

  /// An earlier handler of the same turn may have closed `fd`, so `handler` must check again.
  void on(int fd, short events, std::function<void()> handler) {
    descriptors_.push_back({fd, events, 0});
    handlers_.push_back(std::move(handler));
  }

  /// Whether `time` has come; if not, the wait ends then.
  bool due(Time time) {
    if (time > now_) wake_ = std::min(wake_, time);
    return time <= now_;
  }

  void wait() {
    const auto timeout = std::max<Duration>(wake_ - monotonic_now(), 0ms);
    if (poll(descriptors_.data(), descriptors_.size(), static_cast<int>(timeout.count())) <= 0) return;
    for (size_t i = 0; i < handlers_.size(); ++i) {
      if (descriptors_[i].revents != 0) handlers_[i]();
    }
  }

 private:
  Time now_ = monotonic_now();
  Time wake_ = now_ + 1s;
  std::vector<pollfd> descriptors_;
  std::vector<std::function<void()>> handlers_;
};

}  // namespace tpurun
