// The stores of checkpoints on a plan's hosts, outside an attempt. Every call blocks, and throws Interrupted.
#pragma once

#include "launcher/session/hosts/host_group.h"

namespace tpurun {

inline StorePlace store_place_of(const Plan& plan) { return {plan.workdir, plan.checkpoints.path}; }
/// A file of the run's newest checkpoint, or of the newest copy of a host's outputs.
struct SurvivingFile {
  StoredFile stored;
  std::string holder;  ///< Empty if no host that answers has it.
};
struct Survivals {
  std::vector<SurvivingFile> files;
  Strings reached;
};
Survivals find_surviving_files(const Plan& plan, const std::string& run_id, const Strings& silent,
                               bool with_checkpoint, Fleet& fleet);

struct Cleaning {
  int64_t bytes = 0;
  bool keeps_copies = false;
  Strings troubles;
};
/// Frees what has been set aside. The copies go too with `frees_copies`, or once the folder has been emptied.
Cleaning clean_stores(const Plan& plan, bool frees_copies, Fleet& fleet);

}  // namespace tpurun
