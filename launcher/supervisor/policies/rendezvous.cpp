// The rendezvous: who waits in it, who is missing, and why. It is said while they wait, and the job is
// ended once the missing have been idle for `timeouts.rendezvous`.
#include <fmt/core.h>

#include <map>

#include "launcher/supervisor/policies/shared.h"

namespace tpurun::supervision {
namespace {

using Kind = Milestone::Kind;
using Workers = std::vector<const TaskState*>;

constexpr Duration kFirstNotice = 10s;

bool is_inside(const TaskState& worker) {
  return worker.running() && worker.reached(Kind::entered_rendezvous) &&
         !worker.reached(Kind::left_rendezvous);
}

Ranks ranks_of(const Workers& workers) { return mapped(workers, &TaskState::rank); }

std::string doing(const TaskState& worker) {
  if (worker.exit) return "has exited";
  const auto& processes = worker.activity.processes;
  if (any_of(processes, &ProcessView::suspended)) return "is stopped by a signal";
  if (any_of(processes, &ProcessView::disk_wait)) return "is in disk wait";
  if (!worker.motionless.since) return "is busy, and may only be slow";
  return processes.empty() ? "is idle" : fmt::format("is idle in `{}`", processes.back().name);
}

struct Trouble {
  Finding finding;
  Workers missing;
  bool cut_off = false;
};

class RendezvousPolicy final : public Policy {
 public:
  Findings review(const Job& job, Clerk& clerk) override;

 private:
  std::string try_master(const Job& job, Clerk& clerk, const TaskState& worker);
  std::optional<Trouble> diagnose(const Job& job, Clerk& clerk, const Workers& waiting);

  std::map<int, Time> probes_;  ///< When each host was asked to try the master's port.
  Time next_notice_{};
};

/// Tries the master's port from the host of a worker that has come and is not connected. Empty until that has
/// failed.
std::string RendezvousPolicy::try_master(const Job& job, Clerk& clerk, const TaskState& worker) {
  const auto [probe, is_new] = probes_.try_emplace(worker.host, job.now);
  if (is_new) {
    clerk.send(worker.host, Probe{{job.layout.hosts[static_cast<size_t>(worker.host)].master_address},
                                  job.tasks[0].activity.listening_port});
  }
  const HostState& host = job.host(worker.host);
  if (!host.probed || host.probed_at < probe->second || host.probed->routes.empty()) return {};
  return host.probed->routes[0].error;
}

std::optional<Trouble> RendezvousPolicy::diagnose(const Job& job, Clerk& clerk, const Workers& waiting) {
  const TaskState& master = job.tasks[0];
  Workers missing;
  Workers unconnected;
  for (const TaskState& worker : job.workers()) {
    if (job.role_of(worker) == Role::evaluator) continue;
    if (!worker.has_joined()) missing.push_back(&worker);
    if (worker.host != 0 && is_inside(worker) && !worker.activity.connected) unconnected.push_back(&worker);
  }
  const std::string who = fmt::format("{} {} in the rendezvous", name_ranks(ranks_of(waiting)),
                                      waiting.size() == 1 ? "waits" : "wait");
  const auto about_master = [&](Problem kind, const char* what) {
    return Trouble{job.finding(kind, master,
                               fmt::format("{}, but the master, {}, {} and {}", who, job.name_of(master),
                                           what, doing(master))),
                   {&master}};
  };
  if (!master.has_joined()) return about_master(Problem::master_missing, "has never listened");
  const bool listens = master.alive() && master.activity.listening;
  if (!listens && !is_inside(master)) return about_master(Problem::master_gone, "no longer listens");
  if (const std::string error =
          listens && !unconnected.empty() ? try_master(job, clerk, *unconnected.front()) : "";
      !error.empty()) {
    const TaskState& first = *unconnected.front();
    return Trouble{
        job.finding(
            Problem::firewalled, first,
            fmt::format("{} cannot reach the master: {} listens on {} port {}, but from {} it is: {}",
                        name_ranks(ranks_of(unconnected)), job.host_name(0), job.layout.hosts[0].address,
                        master.activity.listening_port, job.host_name(first.host), error),
            "a firewall is in the way; open ports 20000 to 28999 between the hosts, or fix one with "
            "MASTER_PORT"),
        unconnected, true};
  }
  if (missing.empty()) return std::nullopt;
  Strings states;
  for (const TaskState* worker : missing) states.push_back(job.name_of(*worker) + " " + doing(*worker));
  return Trouble{
      job.finding(Problem::rank_missing, *missing.front(),
                  fmt::format("{} for {}: {}", who, name_ranks(ranks_of(missing)), join_some(states))),
      missing};
}

Findings RendezvousPolicy::review(const Job& job, Clerk& clerk) {
  // Without the hook, only the sockets tell, and a program may use those for anything.
  const bool hooked = any_of(job.workers(), [](auto& w) { return w.reached(Kind::entered_rendezvous); });
  Workers waiting;
  Time since = kNever;
  for (const TaskState& worker : job.workers()) {
    const bool seems_to_wait = worker.running() && worker.idle.since && worker.activity.connected;
    if (hooked ? !is_inside(worker) : !seems_to_wait) continue;
    waiting.push_back(&worker);
    since = std::min(since, worker.reached_at(Kind::entered_rendezvous).value_or(worker.idle.end(0ms)));
  }
  const Duration patience = job.plan.timeouts.rendezvous.value_or(kNever);
  const Duration linger = job.plan.finish.linger;
  if (waiting.empty() || job.declared || !clerk.due(since + std::min({kFirstNotice, patience / 2, linger})))
    return {};
  std::optional<Trouble> trouble = diagnose(job, clerk, waiting);
  if (!trouble) return {};
  if (clerk.due(next_notice_)) {
    next_notice_ = job.now + std::max<Duration>(job.now - since, kFirstNotice);
    clerk.say(trouble->finding.message);
  }
  bool all_idle = true;
  for (const TaskState* worker : trouble->missing) {
    if (worker->exited_ok() && worker->empty && hooked &&
        clerk.due(std::max(worker->exited_at, since) + linger)) {
      trouble->finding.kind = Problem::left_early;
      trouble->finding.rank = worker->rank();
      trouble->finding.host = job.host_name(worker->host);
      return found(Outcome::stalled, trouble->finding);
    }
    all_idle =
        clerk.due(trouble->cut_off ? since + patience : worker->motionless.end(patience, since)) && all_idle;
  }
  if (!all_idle) return {};
  if (trouble->finding.hint.empty()) trouble->finding.hint = kRendezvousHint;
  return found_stall(trouble->finding, ranks_of(trouble->missing));
}

}  // namespace

PolicyPtr rendezvous_policy() { return std::make_unique<RendezvousPolicy>(); }

void warn_if_never_met(const Job& job, Clerk& clerk) {
  const Frameworks& chosen = job.plan.frameworks;
  const auto workers = job.workers();
  if (workers.size() < 2 || !(chosen.automatic || chosen.torch) || any_of(workers, &TaskState::has_joined))
    return;
  const auto plain_torch = [](const TaskState& w) {
    return w.reached(Kind::imported_torch) && !w.reached(Kind::uses_mesh);
  };
  if (!all_of(workers, plain_torch)) return;
  clerk.warn({.kind = Problem::never_met,
              .message = fmt::format("the {} PyTorch ranks never met, so each trained alone", workers.size()),
              .hint = "call torch.distributed.init_process_group (with Accelerate on CPUs, set "
                      "ACCELERATE_USE_CPU=true); if this is meant, say `framework: none`"});
}

}  // namespace tpurun::supervision
