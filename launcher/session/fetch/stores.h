// The stores of checkpoints on a plan's hosts, outside an attempt. Every call blocks, and throws Interrupted.
#pragma once

#include "launcher/session/hosts/visit.h"

namespace tpurun {

inline StorePlace store_place_of(const Plan& plan) { return {plan.workdir, plan.checkpoints.path}; }
/// The same with its spares among its hosts, and without those that are named.
Plan with_all_hosts(Plan plan, const Strings& but = {});

/// A file of the run's newest checkpoint.
struct SurvivingFile {
  StoredFile stored;
  std::string holder;  ///< Empty if no host that answers has it.
};
struct Survivals {
  std::vector<SurvivingFile> files;
  Strings reached;
};
Survivals find_surviving_files(const Plan& plan, const std::string& run_id, const Strings& silent,
                               AgentImages agent);

struct Cleaning {
  int64_t bytes = 0;
  bool keeps_copies = false;
  Strings troubles;
};
/// Frees what has been set aside. The copies go too with `frees_copies`, or once the folder has been emptied.
Cleaning clean_stores(const Plan& plan, bool frees_copies, AgentImages agent);

}  // namespace tpurun
