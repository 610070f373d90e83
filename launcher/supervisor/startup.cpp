// Start-up: no worker starts unless every host is ready, and all hosts that are not are listed together.
#include <fmt/core.h>

#include <span>

#include "launcher/diagnosis/evidence.h"
#include "launcher/diagnosis/fitness.h"
#include "launcher/protocol/container.h"
#include "launcher/supervisor/steps.h"

namespace tpurun::supervision {
namespace {

constexpr Duration kProgressAfter = 2s;

Findings refuse_to_start(const Job& job) {
  struct Group {
    const Refused* trouble;
    Strings hosts;
  };
  std::vector<Group> groups;
  size_t ready = 0;
  for (int i = 0; i < job.host_count(); ++i) {
    const auto& trouble = job.host(i).trouble;
    if (!trouble) {
      ++ready;
      continue;
    }
    auto group =
        std::ranges::find_if(groups, [&](const Group& g) { return g.trouble->reason == trouble->reason; });
    if (group == groups.end()) group = groups.insert(group, {&*trouble});
    group->hosts.push_back(job.host_name(i));
  }
  const auto line = [](const Group& group) {
    return fmt::format("{}: {}", join_some(group.hosts, 32), group.trouble->reason);
  };
  const Refused& first = *groups.front().trouble;
  Finding cause{first.kind,           std::nullopt, groups.front().hosts.front(),
                line(groups.front()), first.hint,   last_lines(first.output, 10)};
  for (const Group& group : std::span(groups).subspan(1)) {
    cause.message += "\n" + line(group);
    if (!group.trouble->hint.empty())
      cause.hint +=
          fmt::format("{}{}: {}", cause.hint.empty() ? "" : "\n", group.hosts.front(), group.trouble->hint);
  }
  if (job.hosts.size() > 1)
    cause.notes.push_back(
        fmt::format("{} of {} hosts ready; no worker was started", ready, job.hosts.size()));
  return found(first.kind == Problem::stall ? Outcome::stalled : Outcome::not_started, cause);
}

/// Whether every host has either answered or failed.
bool await_hosts(Job& job, Clerk& clerk) {
  Strings awaited;
  for (int i = 0; i < job.host_count(); ++i) {
    HostState& host = job.host(i);
    if (host.prepared || host.trouble) continue;
    const Duration patience = job.plan.timeouts.stall.value_or(kNever);
    if (host.link != LinkState::dialing && clerk.due(host.got_on_at + patience)) {
      host.trouble = {Problem::stall,
                      fmt::format("`{}` still ran after {} without progress (`timeouts.stall`)", host.step,
                                  format_duration(patience)),
                      "try it at a prompt on that host"};
    } else if (awaited.size() < 4) {
      awaited.push_back(fmt::format("{} ({})", job.host_name(i), host.step));
    } else {
      awaited.emplace_back();
    }
  }
  if (!awaited.empty() && clerk.due(kProgressAfter) && clerk.first_time("awaiting hosts")) {
    clerk.say("still waiting for " + join_some(awaited));
  }
  return awaited.empty();
}

/// A spare's own deadlines are kept by whoever prepares it.
bool await_spares(const Job& job, Clerk& clerk) {
  Strings awaited;
  for (size_t i = 0; i < job.spares.size(); ++i) {
    if (!job.spares[i].is_heard_of && !job.plan.spares[i].is_absent)
      awaited.push_back(job.plan.spares[i].name);
  }
  if (!awaited.empty() && clerk.due(kProgressAfter) && clerk.first_time("awaiting spares"))
    clerk.say("still waiting for the spare " + join_some(awaited));
  return awaited.empty();
}

void check_requirements(Job& job, Clerk& clerk) {
  HostFacts facts;
  for (const HostState& host : job.hosts)
    facts.push_back(host.prepared && !host.trouble ? &*host.prepared : nullptr);
  std::vector<Finding> warnings;  // One of each kind.
  for (const HostProblem& problem : find_unmet_requirements(job.plan, facts)) {
    const std::string& name = job.plan.hosts[problem.host].name;
    std::optional<Refused>& trouble = job.hosts[problem.host].trouble;
    if (problem.is_fatal && trouble) {
      trouble->reason += "; " + problem.reason;
    } else if (problem.is_fatal) {
      trouble = {problem.kind, problem.reason, problem.hint};
    } else if (Finding* like = find_by(warnings, problem.kind, &Finding::kind)) {
      like->notes.push_back(fmt::format("{}: {}", name, problem.reason));
    } else {
      warnings.push_back(
          {problem.kind, std::nullopt, name, fmt::format("{}: {}", name, problem.reason), problem.hint});
    }
  }
  for (Finding& warning : warnings) clerk.warn(std::move(warning));
}

/// Whether the ranks are within the limit.
bool lay_out(Job& job, Clerk& clerk) {
  Layout& layout = job.layout;
  int64_t ranks = 0;
  for (const HostState& host : job.hosts) ranks += std::max(host.prepared.value_or(Prepared{}).workers, 1);
  if (ranks > kMostRanks) return false;
  Strings homeless;
  for (int i = 0; i < job.host_count(); ++i) {
    const Prepared prepared = job.host(i).prepared.value_or(Prepared{});
    const int slots = std::max(prepared.workers, 1);
    const int workers = job.plan.workers_on(static_cast<size_t>(i), slots);
    layout.add({.workers = workers,
                .slots = slots,
                .cpus = prepared.cpus,
                .gpus = prepared.gpus,
                .chips = prepared.chips,
                .worker_ports = prepared.worker_ports,
                .slice = prepared.metadata.slice});
    for (int rank = layout.hosts.back().first_rank; rank < layout.world_size; ++rank)
      job.tasks.push_back({.id = TaskId{rank}, .host = i});
    if (prepared.workdir_missing) homeless.push_back(job.host_name(i));
    if (i == 0) {
      layout.master_port = prepared.master_port;
      layout.coordinator_port = prepared.coordinator_port;
    }
  }
  if (!homeless.empty()) {
    clerk.say(fmt::format("{} does not exist on {}; using the home folder there", job.plan.workdir.path,
                          join_some(homeless)));
  }
  return true;
}

void launch_workers(Job& job, Clerk& clerk, bool uses_caches) {
  // Where PyTorch, JAX and TensorFlow meet.
  const std::vector ports{job.layout.master_port, job.layout.coordinator_port,
                          job.layout.hosts[0].port_of(0)};
  job.enter(Phase::running);
  job.launched_at = job.now;
  clerk.say(fmt::format("{}: {} on {}, started in {}", job.layout.run_id,
                        counted(job.workers().size(), "worker"), counted(job.hosts.size(), "host"),
                        format_duration(job.now)));
  for (TaskState& worker : job.workers()) {
    worker.launched = true;
    worker.silent.set(true, job.now);
    worker.ever_unseen = job.works_out_of_sight();
    const Placement& placement = job.layout.hosts[static_cast<size_t>(worker.host)];
    clerk.act(Launch{worker.host,
                     {.task = worker.id,
                      .command = job.plan.command,
                      .awaited_line = job.plan.finish.line,
                      .own_port = placement.port_of(number(worker.rank()) - placement.first_rank),
                      .meeting_ports = ports,
                      .tpu_port = job.plan.tpu.is_remote ? job.plan.tpu.slices[0].workers[0].port : 0,
                      .failing_line = job.plan.failing_line,
                      .world_size = job.layout.world_size,
                      .uses_caches = uses_caches}});
  }
}

}  // namespace

/// One line for all hosts now and then, since each has much to say of an upload or a pull.
void Startup::tell_progress(const Job& job, Clerk& clerk) {
  Strings lines;
  bool is_pulling = false;
  for (int i = 0; i < job.host_count(); ++i) {
    const HostState& host = job.host(i);
    if (host.link != LinkState::dialing || host.progress.empty()) continue;
    lines.push_back(fmt::format("{}: {}", job.host_name(i), host.progress));
    is_pulling = is_pulling || host.step == kContainerStep;
  }
  if (lines.empty() || lines == told_ ||
      !clerk.due(is_pulling ? next_notice_ : std::max(next_notice_, kProgressAfter)))
    return;
  next_notice_ = job.now + std::clamp<Duration>(job.now / 4, 1s, 30s);
  const std::string what =
      is_pulling ? "pulling " + job.plan.container.image + " on" : "uploading the agent to";
  clerk.say(fmt::format("{} {} ({})", what, counted(lines.size(), "host"), join_some(lines, 2)),
            Notice::Level::progress);
  told_ = std::move(lines);
}

Findings Startup::advance(Job& job, Clerk& clerk, CheckpointCoordinator& checkpoints) {
  if (job.phase == Phase::preparing) {
    tell_progress(job, clerk);
    if (!await_hosts(job, clerk) || !await_spares(job, clerk)) return {};
    check_requirements(job, clerk);
    if (!job.has_lost_host() && !lay_out(job, clerk))
      job.host(0).trouble = {Problem::too_many_ranks, "the job would have more than 1,048,576 ranks"};
  }
  if (job.has_lost_host()) return refuse_to_start(job);
  if (job.phase == Phase::preparing) {
    if (const int rank = job.plan.stdin_rank.value_or(0); rank >= job.layout.world_size) {
      const std::string message =
          fmt::format("--stdin names rank {}, but the last is {}", rank, job.layout.world_size - 1);
      return found(Outcome::not_started, {.kind = Problem::spec, .message = message});
    }
    job.enter(Phase::restoring);
  }
  if (job.phase == Phase::restoring) {
    const bool has_caches = caches_.advance(job, clerk);
    if (Findings restoring = checkpoints.restore(job, clerk);
        restoring.is_pending || !restoring.faults.empty())
      return restoring;
    if (!has_caches) return {.is_pending = true};
    job.enter(Phase::probing);
    begin_probing(job, clerk);
  }
  if (job.phase == Phase::probing) {
    if (Findings probing = finish_probing(job, clerk); probing.is_pending || !probing.faults.empty())
      return probing;
    job.enter(Phase::serving);
    launch_services(job, clerk);
  }
  Findings services = await_services(job, clerk);
  if (!services.is_pending && services.faults.empty()) launch_workers(job, clerk, caches_.are_alike());
  return services;
}

}  // namespace tpurun::supervision
