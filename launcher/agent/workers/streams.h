// A task's standard streams.
#pragma once

#include "base/file.h"
#include "base/poller.h"
#include "launcher/protocol/orders.h"

namespace tpurun::agent {

// A task's stdout or stderr, cut at line ends so that the two do not tear each other in the log.

class OutputPipe {
 public:
  OutputPipe(Fd pipe, std::function<void(std::string_view)> deliver)
      : pipe_(std::move(pipe)), deliver_(std::move(deliver)), is_terminal_(isatty(pipe_.get()) == 1) {}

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
  bool is_terminal_;
  std::string held_;
  Time held_since_{};
  Time rest_until_{};
};

/// `read` is the agent's side of a pseudo-terminal, and `write` the task's. Throws std::system_error.
Pipe open_terminal(TerminalShape shape);

// A task's stdin, when tpurun passes its own on. tpurun sends more only when the last has been taken.

class InputPipe {
 public:
  void open(Fd pipe) {
    pipe_ = std::move(pipe);
    set_nonblocking(pipe_.get());
  }
  /// No bytes are the end.
  void add(const std::string& bytes) { bytes.empty() ? pipe_.reset() : void(unwritten_ += bytes); }

  /// Returns whether all has just been taken.
  bool watch(Poller& poller) {
    if (!pipe_ || unwritten_.empty()) return false;
    const ssize_t count = write(pipe_.get(), unwritten_.data(), unwritten_.size());
    if (count < 0 && errno != EAGAIN) pipe_.reset();
    unwritten_.erase(0, static_cast<size_t>(std::max<ssize_t>(count, 0)));
    if (pipe_ && !unwritten_.empty()) poller.on(pipe_.get(), POLLOUT, [] {});
    return unwritten_.empty();
  }

 private:
  Fd pipe_;
  std::string unwritten_;
};

}  // namespace tpurun::agent
