// Removing a run that has ended, with what it has left on its hosts.
#pragma once

#include <map>

#include "launcher/record/journal.h"
#include "launcher/session/hosts/fleet.h"

namespace tpurun {

struct Removal {
  enum class Result : uint8_t {
    removed,
    live,
    failed,
    to_abandon  ///< It can go once it has had that request.
  };
  Result result = Result::removed;
  std::string trouble;  ///< What could not be removed, and why.
};

class RunRemover {
 public:
  /// With `is_forced`, a run goes even if a host cannot be reached, or has outputs that were never fetched.
  RunRemover(AgentImages agent, bool is_forced) : fleet_(agent), is_forced_(is_forced) {}

  /// Blocks; throws Interrupted.
  Removal remove(const std::string& run_directory, bool is_abandoned);

 private:
  std::string own_folder(const Journal& journal);
  Removal clear_hosts(const Journal& journal, const std::string& workdir);

  Fleet fleet_;
  bool is_forced_;
  std::optional<Strings> unsettled_;  ///< Listed once, for all the runs that are removed.
  std::optional<std::map<std::string, std::string>>
      workdirs_;  ///< Of all runs by their ids, once they are needed.
  std::map<std::string, std::string>
      unreachable_;  ///< With the reason, so that each host is waited for once.
};

}  // namespace tpurun
