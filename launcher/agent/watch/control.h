// The socket on which a task's processes speak to the agent; runtime/wire.h has the words.
#pragma once

#include <sys/types.h>

#include <optional>

#include "base/file.h"

namespace tpurun::agent {

struct Datagram {
  pid_t pid = 0;
  std::string text;
};

class ControlSocket {
 public:
  /// Throws std::system_error.
  ControlSocket();

  const std::string& name() const { return name_; }
  int fd() const { return socket_.get(); }
  /// Nothing when none is waiting. One from another user comes without text.
  std::optional<Datagram> receive();

 private:
  std::string name_;
  Fd socket_;
};

}  // namespace tpurun::agent
