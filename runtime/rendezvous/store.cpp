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

bool tell(const std::string& word) {
  const Fd agent = connect_local(environment_value(wire::kControlVariable), SOCK_DGRAM);
  const timeval patience{5, 0};
  const std::string message = '\0' + word;
  return agent && setsockopt(agent.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) == 0 &&
         send(agent.get(), message.data(), message.size(), 0) >= 0;
}

}  // namespace tpurun::rendezvous
