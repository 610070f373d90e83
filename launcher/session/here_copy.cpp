#include "launcher/session/here_copy.h"

#include <fmt/core.h>

#include <mutex>
#include <thread>

#include "base/interruption.h"
#include "launcher/checkpoint/store.h"
#include "launcher/protocol/fields.h"
#include "launcher/session/visit.h"

namespace tpurun {
namespace {

using namespace checkpoint;

/// The stores of a plan's hosts, through a login to each.
class HostStores {
 public:
  HostStores(const Plan& plan, AgentImages agent) : plan_(plan), visit_(plan, agent, Visit::To::workplace) {
    for (const Response& response : ask_all(ListCheckpoints{})) {
      if (!response.checkpoints.empty() && response.checkpoints[0].id > newest_.id)
        newest_ = response.checkpoints[0];
    }
  }

  /// Its id is the lowest if there is none.
  const Checkpoint& newest() const { return newest_; }
  bool reached(size_t host) const { return visit_.reached(host); }

  Call call(size_t host) {
    return [this, host](const Request& request) { return ask_all(request, host)[host]; };
  }

  /// For each content, a host that has it.
  std::map<Content, size_t> find(const Contents& contents) {
    std::map<Content, size_t> holders;
    const std::vector<Response> responses = ask_all(FindLacking{contents});
    for (size_t host = 0; host < responses.size(); ++host) {
      for (const Content& content : responses[host].error.empty() ? contents : Contents{}) {
        if (!std::ranges::binary_search(responses[host].lacking, content)) holders.emplace(content, host);
      }
    }
    return holders;
  }

 private:
  std::vector<Response> ask_all(const Request& request, std::optional<size_t> only = std::nullopt) {
    const auto answers = visit_.ask<Peeked>(
        [&](size_t host) -> std::optional<Order> {
          if (only.value_or(host) != host) return std::nullopt;
          return AskStore{plan_.workdir, plan_.checkpoints.path, fields::encode(request)};
        },
        plan_.timeouts.stall.value_or(kNever));
    std::vector<Response> responses;
    for (size_t host = 0; host < answers.size(); ++host) {
      const std::optional<Peeked>& answer = answers[host];
      const std::string error = answer ? answer->chunks.at(0).error
                                       : visit_.trouble(host).value_or(Refused{.reason = "no answer"}).reason;
      Response& response = responses.emplace_back(
          answer && error.empty() ? fields::decode<Response>(answer->chunks[0].bytes) : Response{error});
      if (!response.error.empty()) response.error = plan_.hosts[host].name + ": " + response.error;
    }
    return responses;
  }

  const Plan& plan_;
  Visit visit_;
  Checkpoint newest_;
};

/// Gives what went wrong.
std::string bring_newest(const Plan& plan, const std::string& folder, AgentImages agent) try {
  HostStores hosts(plan, agent);
  Store store(folder);
  const std::vector<Checkpoint> here = store.checkpoints();
  if (hosts.newest().id <= (here.empty() ? CheckpointId{} : here[0].id)) return {};
  const Contents lacking = store.answer(FindLacking{contents_of(hosts.newest().files)}).lacking;
  const std::map<Content, size_t> holders = hosts.find(lacking);
  if (holders.size() < lacking.size()) return "the hosts that can be reached do not have all of it";
  for (const auto& [content, host] : holders) {
    if (const auto trouble = copy_content(hosts.call(host), store.call(), content)) return *trouble;
  }
  return store.answer(AddCheckpoint{hosts.newest(), true}).error;
} catch (const Interrupted&) {
  return {};
} catch (const std::runtime_error& error) {
  return error.what();
}

}  // namespace

struct HereCopy::Shared {
  std::mutex mutex;
  std::optional<Plan> wanted;
  bool is_busy = false;
  std::string trouble;  ///< Of the latest try.
};

std::string HereCopy::folder_for(const Plan& plan) const {
  const std::string place = plan.workdir.path + "\n" + plan.checkpoints.path;
  if (contains(place, record_.directory.id())) return record_.directory.path() + run_file::kCheckpoints;
  return fmt::format("{}/checkpoints.1/{}-{:08x}", state_folder(), id_stem(plan.name),
                     sync::hash_of(plan.local_folder + "\n" + place) >> 32);
}

std::optional<Finding> HereCopy::offer(const Plan& plan) {
  Store store(folder_for(plan));
  const std::vector<Checkpoint> here =
      plan.checkpoints.here ? store.checkpoints() : std::vector<Checkpoint>{};
  if (here.empty()) return std::nullopt;
  Plan visited = plan;
  std::ranges::remove_copy_if(plan.spares, std::back_inserter(visited.hosts), &Host::is_absent);
  HostStores hosts(visited, agent_);
  const Contents theirs = contents_of(hosts.newest().files);
  if (hosts.newest().id >= here[0].id && hosts.find(theirs).size() == theirs.size()) return std::nullopt;
  size_t host = 0;
  while (host < plan.hosts.size() && !hosts.reached(host)) ++host;
  if (host == plan.hosts.size()) return std::nullopt;  // The attempt will say why.

  Checkpoint offered = here[0];
  offered.id.generation = std::max(offered.id.generation, hosts.newest().id.generation) + 1;
  offered.holders.assign(offered.holders.size(), {plan.hosts[host].name});
  record_.say(
      fmt::format("sending {} the checkpoint that is kept in {}", plan.hosts[host].name, store.folder()));
  std::string trouble = copy_lacking(store.call(), hosts.call(host), contents_of(offered.files)).value_or("");
  if (trouble.empty()) trouble = hosts.call(host)(AddCheckpoint{offered}).error;
  if (trouble.empty()) return std::nullopt;
  return Finding{.kind = hosts.reached(host) ? Problem::checkpoint : Problem::host_lost,
                 .message = "this machine's checkpoint cannot be sent: " + trouble,
                 .hint = "to do without it, remove " + store.folder()};
}

void HereCopy::bring(Plan plan, const Strings& silent) {
  std::erase_if(plan.hosts, [&](const Host& host) { return std::ranges::count(silent, host.name) > 0; });
  if (!plan.checkpoints.here || plan.hosts.empty()) return;
  if (!shared_) shared_ = std::make_shared<Shared>();
  const std::string folder = folder_for(plan);
  const std::scoped_lock lock(shared_->mutex);
  shared_->wanted = std::move(plan);
  if (shared_->is_busy) return;
  std::thread([shared = shared_, folder, agent = agent_] {
    std::unique_lock held(shared->mutex);
    while (const std::optional<Plan> next = std::exchange(shared->wanted, std::nullopt)) {
      held.unlock();
      std::string trouble = bring_newest(*next, folder, agent);
      held.lock();
      shared->trouble = std::move(trouble);
    }
    shared->is_busy = false;
  }).detach();
  shared_->is_busy = true;
}

void HereCopy::finish() {
  for (; shared_; pause_for(10ms)) {
    const std::scoped_lock lock(shared_->mutex);
    if (shared_->is_busy) continue;
    if (const std::string trouble = std::exchange(shared_->trouble, {}); !trouble.empty())
      record_.say({Notice::Level::warning,
                   {.kind = Problem::checkpoint_unsafe,
                    .message = "the newest checkpoint could not be brought here: " + trouble}});
    return;
  }
}

}  // namespace tpurun
