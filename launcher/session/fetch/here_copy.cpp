#include "launcher/session/fetch/here_copy.h"

#include <fmt/core.h>

#include <mutex>
#include <set>
#include <thread>

#include "base/interruption.h"
#include "launcher/checkpoint/store.h"
#include "launcher/protocol/fields.h"
#include "launcher/session/fetch/fetching.h"
#include "launcher/session/fetch/host_stores.h"

namespace tpurun {
namespace {

using namespace checkpoint;

HereCopy::Result bring_newest(const Plan& plan, const Strings& silent, const std::string& folder,
                              AgentImages agent) try {
  Plan visited = plan;
  std::erase_if(visited.hosts, [&](const Host& host) { return has(silent, host.name); });
  Strings unreached = silent;
  if (visited.hosts.empty()) return {"the hosts cannot be reached", unreached};
  Fleet fleet(agent);
  HostStores hosts(visited, fleet);
  for (size_t i = 0; i < visited.hosts.size(); ++i) {
    if (!hosts.reached(i)) unreached.push_back(visited.hosts[i].name);
  }
  if (unreached.size() == silent.size() + visited.hosts.size())
    return {"the hosts cannot be reached", unreached};
  Store store(folder);
  const std::vector<Checkpoint> here = store.checkpoints();
  Checkpoint newest = hosts.newest();
  if (newest.id <= (here.empty() ? CheckpointId{} : here[0].id) ||
      (newest.files.empty() && !newest.is_cleared))
    return {};
  const SavedFiles lacking = store.answer(FindLacking{with_distinct_contents(newest.files)}).lacking;
  const std::map<Content, size_t> holders = hosts.find(lacking);
  if (holders.size() < lacking.size())
    return {"the hosts that can be reached do not have all of it", unreached};
  std::map<size_t, SavedFiles> shares;
  for (const SavedFile& file : lacking) shares[holders.at(content_of(file))].push_back(file);
  for (const auto& [host, files] : shares) {
    if (const auto trouble = copy_contents(hosts.call(host), store.call(), files))
      return {*trouble, hosts.reached(host) ? Strings{} : Strings{visited.hosts[host].name}};
  }
  // No job saves on this disk.
  newest.kept.clear();
  const int64_t save_bytes = std::exchange(newest.save_bytes, 0);
  const std::string error = store.answer(AddCheckpoint{newest}).error;
  newest.save_bytes = save_bytes;
  if (error.empty()) store.write_list(newest);
  return {error};
} catch (const Interrupted&) {
  return {"it was interrupted"};
} catch (const std::runtime_error& error) {
  return {error.what()};
}

}  // namespace

struct HereCopy::Shared {
  std::mutex mutex;
  std::optional<Plan> wanted;
  Strings silent;
  bool is_busy = false;
  Result result;  ///< Of the latest try.
};

std::string shared_here_folder(const Plan& plan) {
  const std::string place = plan.local_folder + "\n" + plan.workdir.path + "\n" + plan.checkpoints.path;
  return fmt::format("{}/checkpoints.1/{}-{:08x}", state_folder(), id_stem(plan.name),
                     sync::hash_of(place) >> 32);
}

std::string HereCopy::folder_for(const Plan& plan) const {
  if (std::string given = environment_value(kHereVariable); !given.empty()) return given;
  const bool is_own = contains(plan.workdir.path + "\n" + plan.checkpoints.path, record_.directory.id());
  return is_own ? record_.directory.path() + run_file::kCheckpoints : shared_here_folder(plan);
}

std::optional<Finding> HereCopy::offer(const Plan& plan) {
  Store store(folder_for(plan));
  const std::vector<Checkpoint> here =
      plan.checkpoints.here ? store.checkpoints() : std::vector<Checkpoint>{};
  if (here.empty()) return std::nullopt;
  if (plan.checkpoints.is_fresh && here[0].run_id != record_.directory.id()) {
    move_path(store.folder(), unused_name(store.folder() + kSetAsideSuffix + "/" + here[0].run_id));
    return std::nullopt;
  }
  Plan visited = plan;
  append(visited.hosts, without(plan.spares, &Host::is_absent));
  // Its agents keep their store open, so no attempt may use them.
  Fleet fleet(agent_);
  HostStores hosts(visited, fleet);
  const Checkpoint& newest = hosts.newest();
  const SavedFiles theirs = with_distinct_contents(newest.files);
  const bool is_as_good =
      (!theirs.empty() || newest.is_cleared) && hosts.find(theirs).size() == theirs.size();
  if (newest.id >= here[0].id && is_as_good) return std::nullopt;
  size_t host = 0;
  while (host < plan.hosts.size() && !hosts.reached(host)) ++host;
  if (host == plan.hosts.size()) return std::nullopt;  // The attempt will say why.

  Checkpoint offered = here[0];
  for (Strings& holders : offered.holders) holders.push_back(plan.hosts[host].name);
  offered.save_bytes = 0;  // It is needed now, whatever room that leaves.
  record_.say(
      fmt::format("sending {} the checkpoint that is kept in {}", plan.hosts[host].name, store.folder()));
  std::string trouble = copy_lacking(store.call(), hosts.call(host), {offered.files}).value_or("");
  if (trouble.empty()) trouble = hosts.call(host)(AddCheckpoint{offered})().error;
  if (trouble.empty()) return std::nullopt;
  return Finding{.kind = hosts.reached(host) ? Problem::checkpoint : Problem::host_lost,
                 .message = "this machine's checkpoint cannot be sent: " + trouble,
                 .hint = "to do without it, remove " + store.folder()};
}

void HereCopy::bring(Plan plan, const Strings& silent) {
  if (!plan.checkpoints.here || plan.hosts.empty()) return;
  if (!shared_) shared_ = std::make_shared<Shared>();
  const std::string folder = folder_for(plan);
  const std::scoped_lock lock(shared_->mutex);
  shared_->wanted = std::move(plan);
  shared_->silent = silent;
  if (shared_->is_busy) return;
  std::thread([shared = shared_, folder, agent = agent_] {
    std::unique_lock held(shared->mutex);
    while (const std::optional<Plan> next = std::exchange(shared->wanted, std::nullopt)) {
      const Strings unheard = shared->silent;
      held.unlock();
      Result result = bring_newest(*next, unheard, folder, agent);
      held.lock();
      shared->result = std::move(result);
    }
    shared->is_busy = false;
  }).detach();
  shared_->is_busy = true;
}

HereCopy::Result HereCopy::finish() {
  for (; shared_; pause_for(10ms)) {
    const std::scoped_lock lock(shared_->mutex);
    if (shared_->is_busy) continue;
    Result result = std::exchange(shared_->result, {});
    if (!result.trouble.empty())
      result.trouble.insert(0, "the newest checkpoint could not be brought here: ");
    return result;
  }
  return {};
}

void HereCopy::finish_and_warn() {
  // That hosts are lost has been said.
  if (const Result result = finish();
      !result.trouble.empty() && result.unreached.size() < record_.journal.plan.hosts.size())
    record_.say(Notice::warning(Problem::checkpoint_unsafe, result.trouble));
}

}  // namespace tpurun
