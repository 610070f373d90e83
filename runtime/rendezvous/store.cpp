#include "runtime/rendezvous/store.h"

#include <sys/socket.h>

#include "base/local_socket.h"
#include "runtime/wire.h"

namespace tpurun::rendezvous {
namespace {

std::string checked(std::string key) {
  if (key.empty() || key.size() > wire::kLongestKey)
    throw std::invalid_argument("a key must have from 1 to 1,024 bytes");
  return key;
}

}  // namespace

void put(const std::string& key, const std::string& value) {
  if (value.size() > wire::kLargestValue) throw std::invalid_argument("a value can have at most 1 MiB");
  Line().ask({"put", checked(key), value});
}

std::string get(const std::string& key) { return Line().ask({"get", checked(key)}).at(0); }

void barrier() { Line().ask({"barrier"}); }

bool tell(const std::string& word, bool until_heard) {
  const Fd agent = connect_local(environment_value(wire::kControlVariable), SOCK_DGRAM);
  const timeval patience{5, 0};
  const std::string message = '\0' + word;
  // Binding without a name makes the kernel choose one, to which the agent can answer.
  const sockaddr unnamed{.sa_family = AF_UNIX};
  if (!agent || (until_heard && bind(agent.get(), &unnamed, sizeof unnamed.sa_family) != 0)) return false;
  for (const int timeout : {SO_SNDTIMEO, SO_RCVTIMEO})
    setsockopt(agent.get(), SOL_SOCKET, timeout, &patience, sizeof patience);
  if (send(agent.get(), message.data(), message.size(), 0) < 0) return false;
  char nothing = 0;
  if (until_heard) recv(agent.get(), &nothing, 1, 0);
  return true;
}

}  // namespace tpurun::rendezvous
