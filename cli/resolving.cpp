#include <unistd.h>

#include <filesystem>

#include "base/file.h"
#include "base/process.h"
#include "cli/commands.h"
#include "resolver/spec/resolve.h"

namespace tpurun {

std::optional<Plan> plan_or_complain(Request request) {
  request.current_folder = std::filesystem::current_path();
  // $PWD keeps the symbolic links, and that is the path that other hosts tend to share.
  std::error_code ignored;
  const std::string logical = environment_value("PWD");
  const bool climbs = contains(request.spec_path.value_or(""), "..");
  if (!climbs && logical.starts_with('/') && std::filesystem::equivalent(logical, ".", ignored))
    request.current_folder = logical;
  request.home_folder = environment_value("HOME");
  request.environment = current_environment();
  Diagnostics diagnostics;
  std::optional<Plan> plan = resolve(request, diagnostics);
  write_all(STDERR_FILENO, diagnostics.render());
  return plan;
}

}  // namespace tpurun
