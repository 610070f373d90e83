// How tpurun reaches pods. It enters one through kubectl, and starts a *gate* there. Each pod's first process
// is a *door*, which gives a shell to whoever has the key. The gate carries the shells of all pods over that
// one connection.
#pragma once

#include <array>
#include <cstring>
#include <optional>

#include "base/text.h"

namespace tpurun::pods {

/// What the door, the agents and the pod's first script share.
inline constexpr const char* kFolder = "/dev/shm/.tpurun-pod";
inline constexpr const char* kAgentFile =
    "/dev/shm/.tpurun-pod/agent";  ///< A link, which the script waits for.
inline constexpr const char* kKeyFile = "/dev/shm/.tpurun-pod/key";
inline constexpr const char* kLingerFile =
    "/dev/shm/.tpurun-pod/linger";  ///< Seconds, in place of the door's own.
inline constexpr const char* kEndingFile = "/dev/shm/.tpurun-pod/ending";  ///< The pod has been sent SIGTERM.

/// The door gives its program away on the port after its own.
inline int program_port(int port) { return port + 1; }

/// What passes between tpurun and the gate.
struct Packet {
  enum class Kind : uint8_t {
    key,   ///< The first. It may be empty.
    open,  ///< With the pod's address, and its IP if that is known, on two lines.
    data,
    close,  ///< From the gate, with the reason.
    beat,
  };
  Kind kind = Kind::beat;
  uint32_t shell = 0;
  std::string_view bytes;
};

/// Why the gate has closed a shell that never began.
inline constexpr std::string_view kNoDoor = "its door does not answer";

inline std::string encode(const Packet& packet) {
  const std::array<uint32_t, 3> head{static_cast<uint32_t>(packet.kind), packet.shell,
                                     static_cast<uint32_t>(packet.bytes.size())};
  return std::string(reinterpret_cast<const char*>(head.data()), sizeof head).append(packet.bytes);
}

/// Takes the first off `bytes`, if that is whole.
inline std::optional<Packet> take_packet(std::string_view& bytes) {
  std::array<uint32_t, 3> head{};
  if (bytes.size() < sizeof head) return std::nullopt;
  std::memcpy(head.data(), bytes.data(), sizeof head);
  if (bytes.size() - sizeof head < head[2]) return std::nullopt;
  const Packet packet{static_cast<Packet::Kind>(head[0]), head[1], bytes.substr(sizeof head, head[2])};
  bytes.remove_prefix(sizeof head + head[2]);
  return packet;
}

}  // namespace tpurun::pods
