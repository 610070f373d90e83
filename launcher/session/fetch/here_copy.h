// `checkpoints.here`: a copy of the newest checkpoint on this machine, which outlives all the hosts.
#pragma once

#include <memory>

#include "launcher/session/owner/run_record.h"
#include "launcher/transport/bootstrap.h"

namespace tpurun {

/// Where the copy is kept, unless the plan's folders are one run's alone.
std::string shared_here_folder(const Plan& plan);
/// In a controller's pod it names the folder, whose content the caller brings and takes back.
inline constexpr const char* kHereVariable = "TPURUN_VIA_HERE";
/// `--fresh` adds this to the name of that folder.
inline constexpr const char* kSetAsideSuffix = ".aside";

/// It does nothing for a plan that wants no such copy.
class HereCopy {
 public:
  HereCopy(RunRecord& record, AgentImages agent) : record_(record), agent_(agent) {}

  /// Gives the hosts this machine's checkpoint, unless they have as good a one. Blocks; throws Interrupted.
  std::optional<Finding> offer(const Plan& plan);
  /// Brings the newest here, on another thread. There is no use in calling the `silent` hosts.
  void bring(Plan plan, const Strings& silent = {});
  struct Result {
    std::string trouble;
    Strings unreached;  ///< If they may be why.
  };
  /// These wait until that is done. They throw Interrupted.
  Result finish();
  void finish_and_warn();

 private:
  struct Shared;
  std::string folder_for(const Plan& plan) const;

  RunRecord& record_;
  AgentImages agent_;
  std::shared_ptr<Shared> shared_;
};

}  // namespace tpurun
