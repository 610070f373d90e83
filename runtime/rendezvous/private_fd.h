// A descriptor that a forked child does not keep open.
//
// Peers learn of a death from its sockets closing, which a data loader's copies would prevent.
#pragma once

#include "base/file.h"

namespace tpurun {

class PrivateFd {
 public:
  explicit PrivateFd(Fd fd = {});
  PrivateFd(PrivateFd&&) noexcept = default;
  PrivateFd& operator=(PrivateFd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~PrivateFd();

  int get() const { return fd_.get(); }
  explicit operator bool() const { return static_cast<bool>(fd_); }

 private:
  Fd fd_;
};

/// It differs between a process and its forked child.
unsigned fork_generation();

}  // namespace tpurun
