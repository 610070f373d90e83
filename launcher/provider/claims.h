// What tells tpurun's own requests to a scheduler from anyone else's, and a live run's from a dead one's.
#pragma once

#include <fmt/core.h>

#include "base/owner_lock.h"
#include "launcher/record/run_directory.h"
#include "launcher/sync/listing.h"
#include "resolver/plan/plan.h"

namespace tpurun {

inline std::string short_hash(const Strings& parts) {
  return fmt::format("{:016x}", sync::hash_of(join(parts, "\n")));
}

/// The same for all runs of that job by one user on one machine.
inline std::string owner_mark(const Plan& plan) {
  return short_hash({file_text("/proc/sys/kernel/hostname"), file_text("/etc/machine-id"), state_folder(),
                     plan.name, plan.local_folder});
}

/// Whoever uses the request of that name holds this file.
inline std::string claim_path(const std::string& name) { return state_folder() + "/claims/" + name; }

/// Closed if another has it.
inline Fd claim(const std::string& name) {
  make_folders(state_folder() + "/claims");
  return take_owner_lock(claim_path(name));
}

}  // namespace tpurun
