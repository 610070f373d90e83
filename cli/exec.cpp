// tpurun exec
#include <fmt/core.h>

#include <map>

#include "base/interruption.h"
#include "cli/table.h"
#include "cli/via/commands.h"
#include "launcher/protocol/preparation.h"
#include "launcher/provider/provider.h"
#include "launcher/record/run_directory.h"

namespace tpurun {
namespace {

/// Beyond this, a host's output is printed as it comes, and not folded.
constexpr size_t kMostHeld = size_t{1} << 20;

struct Result {
  std::string out, err, note;
  int exit_code = 0;

  auto operator<=>(const Result&) const = default;
};

void print(const Result& result, const std::string& hosts) {
  if (result == Result{}) return;
  const auto lines = [](const std::string& text) {
    return text.empty() || text.ends_with('\n') ? text : text + "\n";
  };
  write_all(STDOUT_FILENO,
            hosts.empty() ? result.out : fmt::format("== {} ==\n{}", hosts, lines(result.out)));
  write_all(STDERR_FILENO, hosts.empty() ? result.err : lines(result.err));
  if (!result.note.empty())
    write_all(STDERR_FILENO, fmt::format("tpurun: {}{}\n", hosts.empty() ? "" : hosts + ": ", result.note));
}

void print_folded(const Plan& plan, const std::vector<Result>& results) {
  std::map<Result, Strings> hosts;
  for (size_t i = 0; i < results.size(); ++i) hosts[results[i]].push_back(plan.hosts[i].name);
  for (const Result& result : results) {
    if (const auto alike = hosts.extract(result))
      print(result, results.size() == 1 ? "" : join_some(alike.mapped(), 32));
  }
}

void execute(Fleet& fleet, const Plan& plan, std::vector<Result>& results) {
  HostGroup group(fleet, plan, {.to_workplace = true});
  const auto prepared = group.ask<Prepared>([&](size_t i) { return look_only_preparation(plan, i); },
                                            plan.timeouts.stall.value_or(kNever));
  group.set_listener([&](size_t i, const Report& report) {
    const auto* output = std::get_if<Output>(&report);
    if (output == nullptr) return;
    Result& result = results[i];
    (output->stream == Stream::out ? result.out : result.err) += output->bytes;
    if (results.size() == 1 || result.out.size() + result.err.size() > kMostHeld)
      print(std::exchange(result, {}), results.size() == 1 ? "" : plan.hosts[i].name);
  });
  const auto exits = group.ask<Exited>(
      [&](size_t i) -> std::optional<Order> {
        if (!prepared[i]) return std::nullopt;
        Start order{.command = plan.command,
                    .variables = look_only_preparation(plan, i).user_variables,
                    .is_service = true};
        order.variables.insert(
            order.variables.begin(),
            {{"TPURUN_NODE_RANK", std::to_string(i)}, {"TPURUN_NUM_NODES", std::to_string(results.size())}});
        return order;
      },
      plan.timeouts.job.value_or(kNever));
  for (size_t i = 0; i < results.size(); ++i) {
    Result& result = results[i];
    if (const std::optional<Exited>& exit = exits[i]) {
      result.exit_code = exit->status.as_exit_code();
      if (result.exit_code != 0)
        result.note =
            exit->start_error.empty() ? fmt::format("exit status {}", result.exit_code) : exit->start_error;
      if (result.exit_code != 0 && prepared[i].value_or(Prepared{}).awaits_setup)
        result.note += "; `setup` has not run here yet";
    } else {
      const Refused trouble = group.trouble(i).value_or(Refused{});
      const bool timed_out = prepared[i] && group.reached(i);
      result.exit_code = timed_out     ? exit_status::kTimedOut
                         : prepared[i] ? exit_status::kHostLost
                                       : exit_status::kNotStarted;
      result.note = timed_out ? "it still ran at `timeouts.job`"
                              : trouble.reason + (trouble.hint.empty() ? "" : "\n  hint: " + trouble.hint);
    }
  }
}

}  // namespace

int exec_command(const Request& request) {
  if (request.command.empty()) throw UsageError("`exec` needs a command after `--`");
  Request once = request;
  once.is_for_each_host = true;
  const std::unique_ptr<Provider> provider = Provider::open(once);
  if (!provider) return exit_status::kUsage;
  if (const Draft& draft = provider->draft(); !draft.plan.via.host.empty())
    return via::pass_on(draft, {"exec"});
  note_signals();
  Fleet fleet(embedded_agents());
  Plan plan = provider->find_all_hosts(fleet, print_notice);
  plan.require = {};
  for (Host& host : plan.hosts) host.slots = {};
  std::vector<Result> results(plan.hosts.size());
  try {
    execute(fleet, plan, results);
  } catch (const Interrupted&) {
    print_folded(plan, results);
    throw;
  }
  print_folded(plan, results);
  return std::ranges::max(results, {}, &Result::exit_code).exit_code;
}

}  // namespace tpurun
