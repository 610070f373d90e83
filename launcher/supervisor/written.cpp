#include "launcher/supervisor/written.h"

#include <map>
#include <set>

namespace tpurun {
namespace {

using Folders = std::map<std::string, std::set<std::string>>;  ///< The names in each.

/// Only rank 0 deletes old saves, which on a shared disk takes the other ranks' files too. Without one, each
/// other host is left with its share of every save. That is known by its having the same share of all those
/// that the chief has kept.
bool is_rotated(const std::string& folder, const Folders& own, const Folders& chiefs) {
  const std::string slot = slot_of(folder);
  if (slot == folder || chiefs.contains(folder)) return false;
  const std::string stem = slot.substr(0, slot.find('#'));
  bool has_later = false;
  for (auto kept = chiefs.lower_bound(stem); kept != chiefs.end() && kept->first.starts_with(stem); ++kept) {
    if (slot_of(kept->first) != slot) continue;
    const auto share = own.find(kept->first);
    if (share == own.end() || share->second != own.at(folder) || share->second == kept->second) return false;
    has_later = has_later || std::pair(kept->first.size(), kept->first) > std::pair(folder.size(), folder);
  }
  return has_later;
}

void drop_rotated(HostFiles& files, const std::string& chief) {
  std::map<std::string, Folders> folders;
  for (const auto& [host, file] : files) folders[host][folder_of(file.name)].insert(leaf_of(file.name));
  std::set<std::pair<std::string, std::string>> rotated;
  const Folders& chiefs = folders[chief];
  for (const auto& [host, own] : folders) {
    for (const auto& entry : own) {
      if (is_rotated(entry.first, own, chiefs)) rotated.emplace(host, entry.first);
    }
  }
  std::erase_if(
      files, [&](const HostFile& each) { return rotated.contains({each.host, folder_of(each.file.name)}); });
}

}  // namespace

HostFiles files_of(const Plan& plan, const Ending& ending) {
  // In a success, a process that was killed was one whose work was over.
  const Condition worst_whole = ending.verdict.cause() ? Condition::whole : Condition::doubtful;
  HostFiles files;
  // On a shared disk only the writer's own host knows of its fate.
  std::set<std::pair<std::string, uint64_t>> unfinished;
  for (size_t host = 0; host < std::min(ending.summary.written.size(), plan.hosts.size()); ++host) {
    for (const WrittenFile& file : ending.summary.written[host]) {
      files.push_back({plan.hosts[host].name, file});
      if (file.condition > worst_whole) unfinished.emplace(file.name, file.inode);
    }
  }
  for (auto& [host, file] : files)
    file.condition = unfinished.contains({file.name, file.inode}) ? Condition::unfinished : Condition::whole;
  if (plan.hosts.size() > 1) drop_rotated(files, plan.hosts[0].name);
  return files;
}

}  // namespace tpurun
