// The socket on which a task's processes speak to the agent; runtime/wire.h has the words.
#pragma once

#include <sys/types.h>

#include "base/local_socket.h"

namespace tpurun::agent {

using Datagram = Received;

class ControlSocket {
 public:
  /// Throws std::system_error.
  ControlSocket();

  const std::string& name() const { return name_; }
  int fd() const { return socket_.get(); }
  /// The listener for lines, which must be there before the task's first process is.
  Fd take_listener() { return std::move(listener_); }
  /// Nothing when none is waiting. One from another user comes without text.
  std::optional<Datagram> receive();
  /// Lets a sender go on that waits to have been heard.
  void acknowledge(const Datagram& datagram) { tpurun::acknowledge(fd(), datagram.address); }

 private:
  std::string name_;
  Fd socket_, listener_;
};

}  // namespace tpurun::agent
