#include "launcher/agent/prepare/machine.h"

#include <fmt/core.h>

#include <filesystem>

#include "launcher/sync/listing.h"

namespace tpurun::agent {
namespace {

/// A symbolic link to the project, since making one is atomic on every kind of disk.
std::string owner_link(const std::string& folder) {
  return fmt::format("{}/{}/project", folder, sync::kOwnFolder);
}

void take(const std::string& folder, const std::string& project) {
  std::error_code ignored;
  make_folders(folder + "/" + sync::kOwnFolder);
  std::filesystem::create_symlink(project, owner_link(folder), ignored);
}

}  // namespace

std::string find_work_folder(const Workdir& workdir, const std::string& home) {
  // In a pod, that is its image's own work folder, in which the agent begins.
  static const std::string kFirst = read_link("/proc/self/cwd");
  std::string plain = workdir.path == "." ? kFirst : expand_home(workdir.path, home);
  // Outside a run, as with `tpurun exec`, the run's id is not filled in.
  const bool makes = workdir.is_made && !contains(plain, kRunMark);
  if (makes) make_folders(plain);
  if (workdir.project.empty()) return plain;

  std::string suffixed = fmt::format("{}-{:08x}", plain, sync::hash_of(workdir.project) >> 32);
  if (read_link(owner_link(suffixed)) == workdir.project) return suffixed;
  if (makes) take(plain, workdir.project);
  if (const std::string owner = read_link(owner_link(plain)); owner.empty() || owner == workdir.project)
    return plain;
  if (makes) take(suffixed, workdir.project);
  return suffixed;
}

}  // namespace tpurun::agent
