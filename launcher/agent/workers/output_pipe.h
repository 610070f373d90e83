// A task's stdout or stderr, cut at line ends so that the two do not tear each other in the log.
#pragma once

#include <functional>

#include "base/file.h"
#include "base/poller.h"

namespace tpurun::agent {

class OutputPipe {
 public:
  OutputPipe(Fd pipe, std::function<void(std::string_view)> deliver)
      : pipe_(std::move(pipe)), deliver_(std::move(deliver)) {}

  /// While `has_room` is false nothing is read, which slows the writer and loses nothing.
  void watch(Poller& poller, const std::function<bool()>& has_room);
  /// Delivers what is in the pipe now. It never waits for the end, which a leftover process may hold off.
  void drain();
  size_t waiting_bytes() const;
  int fd() const { return pipe_.get(); }

 private:
  size_t read_some();
  void deliver_held(size_t bytes);

  Fd pipe_;
  std::function<void(std::string_view)> deliver_;
  std::string held_;
  Time held_since_{};
  Time rest_until_{};
};

}  // namespace tpurun::agent
