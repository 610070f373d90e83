#include "launcher/agent/work_queue.h"

#include <sys/eventfd.h>

#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/file.h"

namespace tpurun::agent {

struct WorkQueue::Shared {
  std::mutex mutex;
  std::condition_variable wake;
  std::deque<std::function<void()>> queue;
  size_t finished = 0;
  bool is_closed = false;
  Fd bell{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};

  void serve() {
    std::unique_lock lock(mutex);
    while (true) {
      wake.wait(lock, [this] { return is_closed || !queue.empty(); });
      if (is_closed) return;
      const std::function<void()> work = std::move(queue.front());
      queue.pop_front();
      lock.unlock();
      work();
      lock.lock();
      ++finished;
      eventfd_write(bell.get(), 1);
    }
  }
};

WorkQueue::~WorkQueue() {
  if (!shared_) return;
  const std::scoped_lock lock(shared_->mutex);
  shared_->is_closed = true;
  shared_->wake.notify_one();
}

void WorkQueue::add(std::function<void()> work, std::function<void()> then) {
  if (!shared_) {
    try {
      const auto shared = std::make_shared<Shared>();
      if (!shared->bell) throw_errno("cannot make an eventfd");
      std::thread([shared] { shared->serve(); }).detach();
      shared_ = shared;
    } catch (const std::system_error&) {
      // A job that has used up the host's processes or descriptors must still be watched.
      work();
      return then();
    }
  }
  continuations_.push_back(std::move(then));
  const std::scoped_lock lock(shared_->mutex);
  shared_->queue.push_back(std::move(work));
  shared_->wake.notify_one();
}

void WorkQueue::watch(Poller& poller) {
  if (!is_busy()) return;
  poller.on(shared_->bell.get(), POLLIN, [this] {
    std::unique_lock lock(shared_->mutex);
    eventfd_t rings = 0;
    eventfd_read(shared_->bell.get(), &rings);
    size_t finished = std::exchange(shared_->finished, 0);
    lock.unlock();
    for (; finished > 0; --finished) {
      const std::function<void()> then = std::move(continuations_.front());
      continuations_.pop_front();
      then();
    }
  });
}

}  // namespace tpurun::agent
