// Commands that start the ranks themselves: torchrun, accelerate launch, deepspeed and mpirun.
#pragma once

#include <optional>
#include <string>

#include "base/text.h"
#include "resolver/plan/plan.h"

namespace tpurun {

struct LauncherCall {
  Launcher launcher = Launcher::tpurun;
  Strings arguments;

  /// In either spelling, `--node_rank` or `--node-rank`.
  bool has(std::string_view flag) const;
};

/// The first that the command runs. One inside a script is not seen.
LauncherCall find_launcher(const Command& command);

struct LauncherAdvice {
  std::string message, hint;
};

/// Says so if the launcher's flags will not make one job of the hosts.
std::optional<LauncherAdvice> advise_on_launcher(const Plan& plan);

}  // namespace tpurun
