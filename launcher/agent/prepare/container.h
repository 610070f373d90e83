// Starting the agent inside a container. The two share the network, and so the socket on which links are
// handed over: no byte of the job passes through the engine, and the container ends with the agent.
#pragma once

#include "launcher/protocol/container.h"

namespace tpurun::agent {

/// Failures are thrown as std::runtime_error, in words for the user.
class ContainerEngine {
 public:
  ContainerEngine(ContainerWish wish, const std::string& agent_name);

  /// Pulls the image if it is missing, with progress on stdout, and runs the agent in it with `link` for its
  /// arguments.
  void start(const std::string& agent_path, const Strings& link) const;
  /// Returns once the container is gone, or at the latest after kContainerRemoval.
  void remove() const;

 private:
  Strings command(const Strings& arguments) const;
  /// It gives up when tpurun hangs up. Returns the engine's last words if it failed.
  std::optional<std::string> call(const Strings& arguments, bool shows_progress) const;

  ContainerWish wish_;
  std::string name_;
};

// What of this host a job's container gets: its network, its accelerators, the user and the work folder.

/// Flags for `run`. It also creates the folders that are mounted, which the engine would make root's.
Strings container_flags(const ContainerWish& wish, const std::string& agent_path, bool is_podman);

}  // namespace tpurun::agent
