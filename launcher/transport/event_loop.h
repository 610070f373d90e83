// The one thread that does tpurun's I/O. It is Asio, kept behind this header for the sake of build time.
#pragma once

#include <functional>
#include <memory>

#include "base/lifetime.h"
#include "base/time.h"

namespace tpurun {

using Callback = std::function<void()>;

class EventLoop : Pinned {
 public:
  EventLoop();
  ~EventLoop();

  void run();
  void stop();
  void post(Callback callback);
  /// Runs `work`, which may block, on another thread, and then `done` on this one. Nobody ever waits for
  /// that thread, so `work` must own all that it uses.
  void offload(Callback work, Callback done);

 private:
  friend class Timer;
  friend class Readiness;
  struct State;
  std::shared_ptr<State> state_;
};

/// Calls back once. Setting it again or destroying it cancels that.
class Timer {
 public:
  explicit Timer(EventLoop& loop);
  void set(Duration delay, Callback callback);
  void cancel();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Calls back once when a descriptor, which it does not own, is ready. Destroying it cancels that.
class Readiness {
 public:
  Readiness(EventLoop& loop, int fd);
  void when_readable(Callback callback);
  void when_writable(Callback callback);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tpurun
