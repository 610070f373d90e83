// The keys that say where a job runs: `nodes` and `ssh`.
#pragma once

#include <map>

#include "resolver/hosts/host_list.h"
#include "resolver/spec/reader.h"
#include "resolver/tpu/cloud.h"

namespace tpurun {

struct NodeSpec {
  HostEntry entry;
  std::optional<Place> chief;  ///< Where it says so.
  std::optional<Slots> procs;
  std::string ssh_group;
  Place ssh_group_place;
  Variables env;
  Role role = Role::worker;
  Place role_place;
  const PodHost* pod_host = nullptr;
  bool is_spare = false;
};

struct SshGroup {
  Login login;
  Place key_file_place;
  std::string activate;
  Variables env;
};

struct SshSpec {
  SshGroup defaults;
  std::map<std::string, SshGroup> groups;
};

/// A range or a group repeats its settings for each host, so a short spec could ask for any amount of memory.
class CopiedSettings {
 public:
  explicit CopiedSettings(Diagnostics& diagnostics) : diagnostics_(diagnostics) {}

  /// Whether there is room for one more copy; says so if not.
  bool admit(const NodeSpec& node) { return admit(node.env, node.ssh_group.size(), node.entry.place); }
  bool admit(const SshGroup& group, const Place& place);

 private:
  bool admit(const Variables& variables, size_t other_bytes, const Place& place);

  Diagnostics& diagnostics_;
  size_t bytes_ = 0;
};

std::vector<NodeSpec> read_nodes(const Reader& reader);
SshSpec read_ssh(const Reader& reader);
Slots read_slots(const Reader& reader);

}  // namespace tpurun
