#include "launcher/session/fetch/fetching.h"

#include <fmt/core.h>

#include <map>
#include <set>

#include "launcher/session/fetch/here_copy.h"
#include "launcher/supervisor/checkpoints/choosing.h"

namespace tpurun {
namespace {

/// Whether the next run would start with nothing. A host that does not answer may have a save.
bool has_been_emptied(const std::vector<std::optional<Inventory>>& all) {
  supervision::Survivors survivors;
  std::set<std::string> stores;
  for (const std::optional<Inventory>& inventory : all) {
    if (!inventory) return false;
    if (stores.insert(inventory->server.store).second)
      survivors.hosts.emplace_back(
          inventory->view ? inventory->view->seat : -1 - static_cast<int>(stores.size()), &*inventory);
  }
  const Checkpoint left = supervision::choose_checkpoint(survivors, {.is_first_attempt = true}).as_left;
  return left.is_cleared && none_of(left.files, [](const SavedFile& file) { return file.generation > 0; });
}

}  // namespace

Survivals find_surviving_files(const Plan& plan, const std::string& run_id, const Strings& silent,
                               bool with_checkpoint, Fleet& fleet) {
  const Plan visited = with_all_hosts(plan, silent);
  Survivals survivals;
  if (visited.hosts.empty()) return survivals;
  const auto answers = HostGroup(fleet, visited, {.to_workplace = true}).ask<StoredFiles>([&](size_t) {
    return ListStored{with_checkpoint ? store_place_of(plan) : StorePlace{}, run_id};
  });
  std::map<std::string, CheckpointId>
      newest;  // By the writer of the outputs, and without one of the checkpoint.
  const auto list_of = [](const StoredFile& stored) { return stored.is_output ? stored.writer : ""; };
  std::map<std::pair<std::string, std::string>, SurvivingFile> files;  // By name and writer.
  std::map<std::pair<std::string, uint64_t>, SurvivingFile> copies;    // By name and hash.
  for (size_t host = 0; host < answers.size(); ++host) {
    if (answers[host]) survivals.reached.push_back(visited.hosts[host].name);
    for (const StoredFile& stored : answers[host].value_or(StoredFiles{}).files) {
      newest[list_of(stored)] = std::max(newest[list_of(stored)], stored.checkpoint);
      if (stored.checkpoint == newest[list_of(stored)]) files[{stored.file.name, stored.writer}] = {stored};
      if (!stored.file.path.empty() || !stored.file.target.empty())
        copies[{stored.file.name, stored.hash}] = {stored, visited.hosts[host].name};
    }
  }
  for (auto& [key, file] : files) {
    if (file.stored.checkpoint != newest[list_of(file.stored)]) continue;
    if (const auto copy = copies.find({key.first, file.stored.hash}); copy != copies.end()) {
      file.holder = copy->second.holder;
      file.stored.file.path = copy->second.stored.file.path;
    }
    survivals.files.push_back(std::move(file));
  }
  return survivals;
}

Cleaning clean_stores(const Plan& plan, bool frees_copies, Fleet& fleet) {
  HostGroup group(fleet, plan, {.to_workplace = true});
  const auto inventory = group.ask<Inventory>(
      [&](size_t) { return InspectStore{store_place_of(plan), plan.checkpoints.exclude}; });
  frees_copies = frees_copies || has_been_emptied(inventory);
  Cleaning cleaning;
  std::set<std::string> stores{""};
  const auto answers = group.ask<Removed>([&](size_t host) -> std::optional<Order> {
    const Inventory own = inventory[host].value_or(Inventory{});
    if (!stores.insert(own.server.store).second) return std::nullopt;
    cleaning.keeps_copies = cleaning.keeps_copies || (!frees_copies && !own.checkpoints.empty());
    return CleanStore{store_place_of(plan), frees_copies};
  });
  for (size_t host = 0; host < answers.size(); ++host) {
    const Removed removed = answers[host].value_or(Removed{});
    cleaning.bytes += removed.bytes;
    if (removed.is_live) return {cleaning.bytes};
    if (!removed.error.empty())
      cleaning.troubles.push_back(fmt::format("{}: {}", plan.hosts[host].name, removed.error));
  }
  cleaning.bytes += clean_here_copy(plan, frees_copies);
  return cleaning;
}

int64_t clean_here_copy(const Plan& plan, bool frees_copies) {
  int64_t bytes = 0;
  const std::string here = shared_here_folder(plan);
  for (const std::string& folder : {here + kSetAsideSuffix, frees_copies ? here : ""}) {
    bytes += bytes_under(folder);
    remove_tree(folder);
  }
  return bytes;
}

}  // namespace tpurun
