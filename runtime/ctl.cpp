#include "runtime/ctl.h"

#include <sys/socket.h>
#include <unistd.h>

#include "base/local_socket.h"
#include "runtime/wire.h"

namespace tpurun {

int run_ctl(const Strings& arguments) {
  const std::string verb = arguments.empty() ? "" : arguments[0];
  const bool understood =
      (verb == "heartbeat" && arguments.size() <= 2) || (verb == "done" && arguments.size() == 1);
  if (!understood) {
    write_all(STDERR_FILENO,
              "usage: tpurun-ctl heartbeat [STEP]   this worker is making progress\n"
              "       tpurun-ctl done               this worker's work is complete\n");
    return 2;
  }
  const Fd agent = connect_local(environment_value(wire::kControlVariable), SOCK_DGRAM);
  const timeval patience{5, 0};
  const std::string message = '\0' + verb;
  if (agent && setsockopt(agent.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) == 0 &&
      send(agent.get(), message.data(), message.size(), 0) >= 0) {
    return 0;
  }
  write_all(STDERR_FILENO, "tpurun-ctl: cannot reach tpurun (" + error_text(errno) +
                               "); is this a worker of a running job?\n");
  return 1;
}

}  // namespace tpurun
