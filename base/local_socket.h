// Unix sockets in the abstract namespace, which leave no file behind however their owner ends.
#pragma once

#include <string>

#include <sys/types.h>
#include "base/file.h"

namespace tpurun {

/// Both give an empty Fd on failure. `type` is SOCK_STREAM or SOCK_DGRAM, with any flags.
Fd bind_local(const std::string& name, int type);
Fd connect_local(const std::string& name, int type);

/// The next caller of this user's, without waiting; empty if there is none.
Fd accept_local(int listener, int flags);
/// A file in memory that holds these bytes.
Fd make_memory_file(std::string_view bytes);

/// Such sockets have no permissions, so each end checks the other.
bool peer_is_same_user(int socket);

bool send_descriptors(int socket, int first, int second);
std::optional<std::pair<Fd, Fd>> receive_descriptors(int socket);

struct Received {
  std::string bytes;
  pid_t pid = 0;
  uid_t uid = 0;
  std::string address;  ///< The sender's, if its socket has one.
};

/// From a socket with SO_PASSCRED. Nothing when nothing is waiting; no bytes at a stream's end.
std::optional<Received> receive_with_sender(int socket);
/// Sends an empty datagram to the address of a `Received`, without waiting.
void acknowledge(int socket, const std::string& address);

}  // namespace tpurun
