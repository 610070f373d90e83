#include "launcher/session/hosts/inspection.h"

#include <fmt/core.h>

#include <set>

#include "launcher/diagnosis/evidence.h"
#include "launcher/protocol/preparation.h"
#include "launcher/session/hosts/host_group.h"

namespace tpurun {
namespace {

constexpr Duration kAnswerTimeout = 30s;

void survey_hosts(HostGroup& group, Inspection& found) {
  const Duration asked = wall_clock_now();
  const auto surveys = group.ask<Surveyed>([](size_t) { return Survey{}; }, kAnswerTimeout);
  const Duration answered = wall_clock_now();
  for (size_t i = 0; i < surveys.size(); ++i) {
    HostInspection& host = found.hosts[i];
    host.survey = surveys[i];
    if (!host.survey) continue;
    host.skew = host.survey->clock - std::clamp(host.survey->clock, asked, std::max(asked, answered));
    append(found.problems,
           judge_survey(i, *host.survey, host.prepared ? host.prepared->workdir : "", host.skew));
  }
}

/// Each host tries the chief and its two neighbours, since trying all pairs would be quadratic.
void probe_peers(HostGroup& group, const Plan& plan, const HostFacts& facts, Inspection& found) {
  std::vector<size_t> ring;
  for (size_t i = 0; i < facts.size(); ++i) {
    if (facts[i] != nullptr) ring.push_back(i);
  }
  std::set<std::pair<size_t, size_t>> tried;
  for (const size_t step : {size_t{0}, size_t{1}, ring.size() - 1}) {
    std::map<size_t, size_t> targets;
    for (size_t i = 0; i < ring.size(); ++i) {
      const size_t to = ring[step == 0 ? 0 : (i + step) % ring.size()];
      if (facts[to]->network != facts[ring[i]]->network && tried.insert({ring[i], to}).second)
        targets[ring[i]] = to;
    }
    const auto answers = group.ask<Probed>(
        [&](size_t i) -> std::optional<Order> {
          if (!targets.contains(i)) return std::nullopt;
          return probe_of(*facts[targets[i]]);
        },
        kAnswerTimeout);
    for (const auto& [from, to] : targets) {
      const std::vector<Route> routes = answers[from].value_or(Probed{}).routes;
      ++found.hosts[from].peers_tried;
      if (has(routes, "", &Route::error)) {
        ++found.hosts[from].peers_reached;
        continue;
      }
      found.problems.push_back(
          {from, Problem::firewalled,
           fmt::format("it cannot reach {} ({})", plan.hosts[to].name,
                       routes.empty() ? "it has no address" : routes[0].to + ": " + routes[0].error),
           "open the firewall between the hosts; tpurun picks ports from 20000 to 28999, and Gloo and NCCL "
           "any"});
    }
  }
}

void measure_links_of(HostGroup& group, const Plan& plan, Inspection& found) {
  const auto sinks = group.ask<LinkOpened>([](size_t) { return OpenLink{}; }, kAnswerTimeout);
  std::vector<size_t> hosts;
  for (size_t i = 0; i < sinks.size(); ++i) {
    if (sinks[i]) hosts.push_back(i);
  }
  std::vector<PairMeasured> measured;
  for (const std::vector<PairMeasured>& round : pair_hosts(hosts)) {
    std::map<size_t, size_t> targets;
    for (const PairMeasured& pair : round) targets[pair.from] = pair.to;
    const auto answers = group.ask<LinkMeasured>(
        [&](size_t i) -> std::optional<Order> {
          if (!targets.contains(i)) return std::nullopt;
          return MeasureLink{sinks[targets[i]].value_or(LinkOpened{}).address};
        },
        kAnswerTimeout);
    for (const auto& [from, to] : targets) {
      const LinkMeasured link = answers[from].value_or(LinkMeasured{"its agent does not answer"});
      if (link.trouble.empty())
        measured.push_back(
            {from, to, std::max<int64_t>(link.bytes_per_second, 1), link.round_trip_microseconds});
      if (!link.trouble.empty())
        found.problems.push_back(
            {from, Problem::slow_link,
             fmt::format("its link to {} could not be measured: {}", plan.hosts[to].name, link.trouble), "",
             false});
    }
  }
  found.speeds = speeds_of(plan.hosts.size(), measured);
  append(found.problems, find_slow_links(found.speeds));
}

void judge_versions(const Plan& plan, const HostFacts& facts, const Strings& packages,
                    HostProblems& problems) {
  for (HostProblem problem : find_unmet_requirements(plan, facts)) {
    problem.is_fatal = true;  // A run only warns of a held TPU, since it may not need it.
    if (problem.kind == Problem::version && facts[problem.host] != nullptr &&
        facts[problem.host]->awaits_setup)
      problem = {problem.host, problem.kind, problem.reason,
                 "`setup` has not run here yet; the first run does that", false};
    problems.push_back(std::move(problem));
  }
  for (const std::string& package : packages) {
    for (HostProblem odd :
         !has(plan.require.same, package) ? find_odd_versions(plan, facts, package) : HostProblems{}) {
      odd.is_fatal = false;
      problems.push_back(std::move(odd));
    }
  }
}

}  // namespace

Inspection inspect(const Plan& plan, Fleet& fleet, bool measures_links) {
  const Strings packages{"python", "jax", "jaxlib", "libtpu", "torch", "torch_xla", "tensorflow"};
  HostGroup group(fleet, plan, {.to_workplace = true});
  const auto prepared = group.ask<Prepared>([&](size_t i) {
    Prepare order = look_only_preparation(plan, i, packages);
    order.is_chief = order.expects_probes = true;
    return order;
  });

  Inspection found;
  HostFacts facts;
  for (size_t i = 0; i < prepared.size(); ++i) {
    const std::optional<Prepared>& host = prepared[i];
    found.hosts.push_back({group.reached(i), host});
    facts.push_back(host ? &*host : nullptr);
    if (host && host->metadata.notice != Problem::none)
      found.problems.push_back({i, host->metadata.notice, "it is about to be stopped, as its metadata says",
                                "wait until it is back"});
    if (host && !host->metadata.planned_maintenance.empty())
      found.problems.push_back({i, Problem::maintenance,
                                "maintenance is planned for " + host->metadata.planned_maintenance,
                                "`checkpoints` and `restart` see a job through it", false});
    if (host && host->workdir_missing && plan.sync.from.empty())
      found.problems.push_back(
          {i, Problem::workdir,
           plan.workdir.path + " does not exist, so workers would start in the home folder",
           "copy the code there, or set `workdir`", false});
  }
  judge_versions(plan, facts, packages, found.problems);
  survey_hosts(group, found);
  probe_peers(group, plan, facts, found);
  if (measures_links) measure_links_of(group, plan, found);
  for (size_t i = 0; i < plan.hosts.size(); ++i) {
    if (const auto& trouble = group.trouble(i)) {
      const bool needs_run =
          trouble->kind == Problem::activate && !(plan.setup.empty() && plan.sync.from.empty());
      const Strings said = last_lines(trouble->output, 1);
      found.problems.push_back(
          {i, trouble->kind, trouble->reason + (said.empty() ? "" : ": " + said[0]),
           needs_run ? "`sync` and `setup` may provide it, and only a run does those" : trouble->hint,
           trouble->kind != Problem::setup});
    }
  }
  std::ranges::stable_sort(found.problems, {},
                           [](const HostProblem& p) { return std::pair(!p.is_fatal, p.host); });
  return found;
}

}  // namespace tpurun
