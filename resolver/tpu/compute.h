// Compute Engine's instances and managed instance groups, in whatever state they are.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "base/time.h"
#include "resolver/tpu/wish.h"

namespace tpurun::google {

class Api;
struct Whereabouts;

struct Instance {
  std::string project, zone, name, id;
  std::string status;  ///< Empty for one that its group has yet to make.
  std::string machine_type, internal_address, external_address;
  std::optional<bool> os_login;  ///< Nothing if the project decides.
  int worker = -1;               ///< If the API shows that part of its metadata.
  std::string maintenance, maintenance_start, last_start;

  std::string path() const { return "projects/" + project + "/zones/" + zone + "/instances/" + name; }
  bool runs() const { return status == "RUNNING" && !internal_address.empty() && maintenance != "ONGOING"; }
  bool is_stopped() const {
    return status == "TERMINATED" || status.starts_with("STOP") || status.starts_with("SUSPEND");
  }
};

/// A group, or a single instance.
struct Fleet {
  TpuName exact;
  std::string path, id;
  size_t target_size = 1;
  std::string topology, slice_state;  ///< Of a group that is a slice.
  std::vector<Instance> instances;
};

// These block, and throw TpuError and Interrupted.

/// All that have this name. With `is_aside`, Google gets little time, and a refusal is no reason to change
/// accounts.
std::vector<Fleet> find_fleets(Api& api, const Whereabouts& where, const TpuName& name, bool is_aside);
std::vector<Instance> find_labelled(Api& api, const Whereabouts& where,
                                    const std::map<std::string, std::string>& labels);
/// Nothing if it does not exist.
std::optional<Instance> get_instance(Api& api, const std::string& path,
                                     std::optional<Duration> patience = {});
/// How many calls to Google may be under way at once.
inline constexpr size_t kMostCallsAtOnce = 64;

}  // namespace tpurun::google
