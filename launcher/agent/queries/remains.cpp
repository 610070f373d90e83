#include "launcher/agent/queries/queries.h"

#include <filesystem>

#include "launcher/agent/prepare/claim.h"
#include "launcher/checkpoint/remote_store.h"
#include "launcher/record/run_directory.h"

namespace tpurun::agent {
namespace {

namespace fs = std::filesystem;

fs::path cache_of(const std::string& agent_path) { return fs::path(agent_path).parent_path().parent_path(); }

}  // namespace

std::string spools_folder(const std::string& agent_path) { return cache_of(agent_path) / "spool"; }
std::string claims_folder(const std::string& agent_path) { return cache_of(agent_path) / "claims.1"; }

std::string compile_caches_folder(const std::string& agent_path) { return cache_of(agent_path) / "compiled"; }
std::string data_folder(const std::string& agent_path) { return cache_of(agent_path) / "data.1"; }
std::string setups_folder(const std::string& agent_path) { return cache_of(agent_path) / "setups.1"; }
std::string queue_folder(const std::string& agent_path) { return cache_of(agent_path) / "queue.1"; }

Strings list_copies(const std::string& run_id, const std::string& agent_path) {
  Strings copies;
  for (const std::string& name : list_directory(spools_folder(agent_path))) {
    if (name.starts_with(run_id + ".") && name.ends_with(checkpoint::kCopySuffix))
      copies.push_back(spools_folder(agent_path) + "/" + name);
  }
  return copies;
}

bool remove_copies(const std::string& run_id, const std::string& agent_path) {
  std::error_code error;
  for (const std::string& folder : list_copies(run_id, agent_path)) fs::remove_all(folder, error);
  return !error;
}

Removed answer_query(const RemoveRun& order, const std::string& agent_path) {
  std::vector<fs::path> remains;
  bool is_live = find_claim(agent_path, order.run_id).value_or(ClaimState{}).is_live;
  for (const fs::path folder : {spools_folder(agent_path), claims_folder(agent_path)}) {
    for (const std::string& name : list_directory(folder)) {
      if (!name.starts_with(order.run_id + ".")) continue;
      is_live = is_live || has_owner(folder / name);
      remains.push_back(folder / name);
    }
  }
  if (is_live) return {.is_live = true};
  fs::path workdir = expand_home(order.workdir, environment_value("HOME"));
  // Through `..` or a link, a path with the run's id in it can lead to a folder that the run has not made.
  std::error_code unresolved;
  if (!contains(fs::weakly_canonical(workdir, unresolved).string(), order.run_id)) workdir.clear();
  if (!workdir.empty()) remains.push_back(workdir);
  for (const fs::path& path : remains) {
    std::error_code error;
    // Hosts that share the disk remove it together, and each may miss what another has just taken.
    do {
      fs::remove_all(path, error);
    } while (error == std::errc::no_such_file_or_directory && exists(path));
    if (error && error != std::errc::no_such_file_or_directory)
      return {"cannot remove " + path.string() + ": " + error.message()};
  }
  for (; contains(workdir.string(), order.run_id); workdir = workdir.parent_path()) rmdir(workdir.c_str());
  return {};
}

}  // namespace tpurun::agent
