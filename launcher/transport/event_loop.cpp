#include "launcher/transport/event_loop.h"

#include <array>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

namespace tpurun {
namespace asio = boost::asio;

struct EventLoop::State {
  asio::io_context context{1};
  asio::executor_work_guard<asio::io_context::executor_type> runs_until_stopped{context.get_executor()};

  std::mutex mutex;
  std::deque<std::pair<Callback, Callback>> offloaded;
  int helpers = 0;

  void help() {
    std::unique_lock lock(mutex);
    while (!offloaded.empty()) {
      auto [work, done] = std::move(offloaded.front());
      offloaded.pop_front();
      lock.unlock();
      work();
      // What `work` owns is released on the loop's thread too.
      asio::post(context, [work = std::move(work), done = std::move(done)] { done(); });
      lock.lock();
    }
    --helpers;
  }
};

EventLoop::EventLoop() : state_(std::make_shared<State>()) {}
EventLoop::~EventLoop() = default;

void EventLoop::run() {
  state_->context.restart();
  state_->context.run();
}
void EventLoop::stop() { state_->context.stop(); }
void EventLoop::post(Callback callback) { asio::post(state_->context, std::move(callback)); }

void EventLoop::offload(Callback work, Callback done) {
  constexpr int kMostHelpers = 32;
  const std::scoped_lock lock(state_->mutex);
  state_->offloaded.emplace_back(std::move(work), std::move(done));
  if (state_->helpers == kMostHelpers) return;
  std::thread([state = state_] { state->help(); }).detach();
  ++state_->helpers;
}

struct Timer::State {
  asio::steady_timer timer;
  Callback callback;
  uint64_t generation = 0;
};

Timer::Timer(EventLoop& loop) : state_(std::make_shared<State>(asio::steady_timer(loop.state_->context))) {}

void Timer::set(Duration delay, Callback callback) {
  state_->callback = std::move(callback);
  state_->timer.expires_after(delay);
  state_->timer.async_wait([weak = std::weak_ptr(state_), generation = ++state_->generation](auto /*error*/) {
    const auto state = weak.lock();
    if (state && state->generation == generation) std::exchange(state->callback, {})();
  });
}

void Timer::cancel() {
  ++state_->generation;
  state_->callback = {};
}

struct Readiness::State : std::enable_shared_from_this<State> {
  using Descriptor = asio::posix::stream_descriptor;

  State(asio::io_context& context, int fd) : descriptor(context, fd) {}
  ~State() { descriptor.release(); }

  void wait(Descriptor::wait_type type, Callback callback) {
    const size_t slot = type == Descriptor::wait_read ? 0 : 1;
    if (std::exchange(callbacks.at(slot), std::move(callback))) return;
    descriptor.async_wait(type, [weak = weak_from_this(), slot](auto /*error*/) {
      Callback ready;
      if (const auto state = weak.lock()) ready = std::exchange(state->callbacks.at(slot), {});
      if (ready) ready();
    });
  }

  Descriptor descriptor;
  std::array<Callback, 2> callbacks;
};

Readiness::Readiness(EventLoop& loop, int fd) : state_(std::make_shared<State>(loop.state_->context, fd)) {}
void Readiness::when_readable(Callback callback) {
  state_->wait(State::Descriptor::wait_read, std::move(callback));
}
void Readiness::when_writable(Callback callback) {
  state_->wait(State::Descriptor::wait_write, std::move(callback));
}

}  // namespace tpurun
