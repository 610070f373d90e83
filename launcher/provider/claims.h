// What tells tpurun's own requests to a scheduler from anyone else's, and a live run's from a dead one's.
#pragma once

#include <fmt/core.h>

#include <csignal>
#include "base/interruption.h"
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

/// A stop signal may be why a request is withdrawn, and must not cut that short. It comes again afterwards.
class SignalPutOff : Pinned {
 public:
  SignalPutOff() : signal_(take_stop_signal()) { set_interrupted(false); }
  ~SignalPutOff() {
    if (signal_ != 0) std::raise(signal_);
  }

 private:
  int signal_;
};

/// Whoever uses the request of that name holds this file.
inline std::string claim_path(const std::string& name) { return state_folder() + "/claims/" + name; }

/// Closed if another has it.
inline Fd claim(const std::string& name) {
  make_folders(state_folder() + "/claims");
  return take_owner_lock(claim_path(name));
}

}  // namespace tpurun
