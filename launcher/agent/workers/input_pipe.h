// A task's stdin, when tpurun passes its own on. tpurun sends more only when the last has been taken.
#pragma once

#include <unistd.h>

#include "base/file.h"
#include "base/poller.h"

namespace tpurun::agent {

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
