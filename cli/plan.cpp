// tpurun plan
#include <fmt/core.h>

#include <numeric>

#include "cli/commands.h"
#include "cli/table.h"
#include "launcher/provider/provider.h"
#include "resolver/frameworks/environment.h"

namespace tpurun {
namespace {

bool is_counted(const Host& host) { return host.slots.per == Slots::Per::host; }

/// The layout as far as the plan alone tells it: ranks are known up to the first host that counts its
/// devices.
Layout blind_layout(const Plan& plan) {
  Layout layout{.master_port = plan.master_port};
  bool known = true;
  for (const Host& host : plan.hosts) {
    const int chips = host.pod_place ? plan.tpu.slices[host.pod_place->slice].chips_per_host : 0;
    const int slots = is_counted(host)                     ? host.slots.count
                      : host.slots.per == Slots::Per::chip ? chips * host.slots.count
                                                           : 0;
    known = known && (slots > 0 || !plan.starts_each_rank());
    layout.add(
        {.workers = known ? plan.workers_on(layout.hosts.size(), slots) : 0, .slots = slots, .chips = chips});
  }
  return layout;
}

bool is_complete(const Plan& plan, const Layout& layout) {
  return plan.launches_on_chief || layout.hosts.back().workers > 0;
}

/// What every rank gets alike, and what grows with the job.
bool is_shared_list(const Variable& variable) {
  return variable.name == kFoldedHostsVariable || variable.name.ends_with("_ADDRESSES");
}

Json environment_json(const Seat& seat, const std::string& hosts) {
  constexpr size_t kMostHostsWithRepeats = 256;
  Json env = Json::object();
  for (const Variable& variable : worker_variables(seat, hosts)) {
    if (seat.rank() > 0 && seat.plan.hosts.size() > kMostHostsWithRepeats && is_shared_list(variable))
      continue;
    if (variable.name == kFoldedHostsVariable) {
      if (const auto names = unfold_names(hosts, kLongestValue)) env[kHostsVariable] = *names;
      continue;
    }
    const bool needs_size = contains(variable.name, "WORLD_SIZE") && !contains(variable.name, "LOCAL") &&
                            !contains(variable.name, "GROUP");
    const bool unknown = contains(variable.value, kUnknown) || contains(variable.value, "\\u0001") ||
                         (needs_size && !is_complete(seat.plan, seat.layout)) ||
                         variable.mode == Variable::Mode::file;
    env[variable.name] = unknown ? Json() : Json(variable.value);
  }
  return env;
}

void hide_forwarded_values(Plan& plan) {
  for (Variables* forwarded : {&plan.forwarded_by_pattern, &plan.forwarded_by_name}) {
    for (Variable& variable : *forwarded) variable.value = kUnknown;
  }
}

std::vector<int> ranks_of(const Placement& placement) {
  std::vector<int> ranks(static_cast<size_t>(placement.workers));
  std::iota(ranks.begin(), ranks.end(), placement.first_rank);
  return ranks;
}

/// A host or a rank on each line, as it is computed: a large job's plan is far larger than the job's own
/// memory.
void print_json(const Plan& plan, const Layout& layout, const std::string& asked) {
  const std::string hosts = folded_hosts(plan);
  const auto compact = [](const Json& json) { return std::string(trim(dump(json))); };
  fmt::print("{{\"name\": {}, \"world_size\": {},\n \"hosts\": [", compact(plan.name),
             compact(is_complete(plan, layout) ? Json(layout.world_size) : Json()));
  for (size_t i = 0; i < plan.hosts.size(); ++i) {
    const Host& host = plan.hosts[i];
    fmt::print("{}\n  {}", i > 0 ? "," : "",
               compact({{"name", host.name},
                        {"address", host.address},
                        {"port", value_or_null(host.login.port)},
                        {"username", text_or_null(host.login.username)},
                        {"chief", i == 0},
                        {"ranks", layout.hosts[i].workers > 0 || plan.launches_on_chief
                                      ? Json(ranks_of(layout.hosts[i]))
                                      : Json()}}));
  }
  fmt::print("],\n \"ranks\": [");
  for (size_t i = 0; i < plan.hosts.size(); ++i) {
    for (int local = 0; local < layout.hosts[i].workers; ++local) {
      const Seat seat{plan, layout, i, local};
      fmt::print("{}\n  {}", seat.rank() > 0 ? "," : "",
                 compact({{"rank", seat.rank()},
                          {"host", plan.hosts[i].name},
                          {"local_rank", local},
                          {"env", environment_json(seat, hosts)}}));
    }
  }
  fmt::print("]{}}}\n", asked.empty() ? "" : ",\n \"request\": " + asked);
}

std::string describe_ranks(const Host& host, const Placement& placement) {
  if (placement.workers > 0) return name_ranks(ranks_of(placement));
  if (is_counted(host)) return counted(static_cast<size_t>(host.slots.count), "worker");
  return host.slots.per == Slots::Per::cpu   ? "a worker for each CPU"
         : host.slots.per == Slots::Per::gpu ? "a worker for each GPU"
                                             : "a worker for each chip";
}

void print_text(const Plan& plan, const Layout& layout) {
  fmt::print(
      "{}: {} on {}\ncommand: {}\nworkdir: {}\n\n", plan.name,
      is_complete(plan, layout) ? counted(static_cast<size_t>(layout.world_size), "worker") : "workers",
      counted(plan.hosts.size(), "host"),
      plan.command.arguments.empty() ? std::string(trim(plan.command.shell))
                                     : shell_words(plan.command.arguments),
      plan.workdir.path);
  size_t width = 0;
  for (const Host& host : plan.hosts) width = std::max(width, host.name.size());
  for (size_t i = 0; i < plan.hosts.size(); ++i) {
    const Host& host = plan.hosts[i];
    fmt::print("{:{}}  {}{}{}{}{}\n", host.name, width,
               plan.launches_on_chief && i > 0 ? "left to the chief's command"
                                               : describe_ranks(host, layout.hosts[i]),
               i == 0 ? ", chief" : "",
               host.address != host.name && !host.login.port ? ", at " + host.address : "",
               host.login.username.empty() ? "" : ", user " + host.login.username,
               host.login.port ? fmt::format(", port {}", *host.login.port) : "");
  }
  for (const Host& spare : plan.spares) fmt::print("{:{}}  spare\n", spare.name, width);
  if (layout.hosts[0].workers == 0) return;
  fmt::print(
      "\nenvironment of rank 0 (? is forwarded, or only known at the start; --json shows every rank):\n");
  const Json env = environment_json({plan, layout, 0, 0}, folded_hosts(plan));
  for (const auto& [name, value] : env.items())
    fmt::print("  {}={}\n", name, value.is_null() ? "?" : shell_quote(value.get<std::string>()));
}

}  // namespace

int plan_command(const PlanOptions& options) {
  Request request = options.request;
  request.will_log_in = request.will_run = false;
  const std::unique_ptr<Provider> provider = Provider::open(std::move(request));
  if (!provider) return exit_status::kUsage;
  Fleet fleet(embedded_agents());
  Plan plan = provider->find_plan(fleet, print_notice);
  hide_forwarded_values(plan);
  const std::string asked = provider->describe_request(fleet, options.json);
  options.json ? print_json(plan, blind_layout(plan), asked) : print_text(plan, blind_layout(plan));
  if (!options.json && !asked.empty())
    fmt::print("\nwhat {} is asked for:\n{}\n", plan.provider().name, asked);
  return std::fflush(stdout) == 0 ? 0 : exit_status::kFailed;
}

}  // namespace tpurun
