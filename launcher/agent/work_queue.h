// A thread for looks that may be slow or may block, so that the agent's loop goes on beating and obeying.
#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "base/lifetime.h"
#include "base/poller.h"

namespace tpurun::agent {

class WorkQueue : Pinned {
 public:
  /// A thread that is stuck is left behind.
  ~WorkQueue();

  /// `work` runs on the thread, after all earlier work, and must own whatever it uses. `then` gets its result
  /// in the loop.
  template <class Work, class Then>
  void run(Work work, Then then) {
    const auto result = std::make_shared<decltype(work())>();
    add([work = std::move(work), result] { *result = work(); },
        [then = std::move(then), result]() mutable { then(std::move(*result)); });
  }
  void watch(Poller& poller);
  bool is_busy() const { return !continuations_.empty(); }

 private:
  struct Shared;
  void add(std::function<void()> work, std::function<void()> then);

  std::shared_ptr<Shared> shared_;  ///< Made with the thread, at the first background job.
  std::deque<std::function<void()>> continuations_;
};

}  // namespace tpurun::agent
