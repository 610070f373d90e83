#include "resolver/spec/resolve.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/bucket_url.h"
#include "resolver/frameworks/launchers.h"
#include "resolver/hosts/slurm.h"
#include "resolver/spec/appending.h"
#include "resolver/spec/assignment.h"
#include "resolver/spec/choose_hosts.h"
#include "resolver/spec/foreign_files.h"
#include "resolver/spec/pasted_text.h"
#include "resolver/spec/schedulers.h"

namespace tpurun {
namespace {

NodePtr load_document(Request& request, Diagnostics& diagnostics) {
  NodePtr root = std::make_shared<const Node>();
  if (request.spec_path) {
    const auto source = request.spec_text ? make_source(*request.spec_path, *request.spec_text)
                                          : load_source(*request.spec_path, {}, diagnostics);
    if (!source || !check_pasted_text(source, diagnostics)) return nullptr;
    request.spec_text = source->text;
    root = parse_document(source, diagnostics);
    if (!root || !check_is_spec(*root, diagnostics)) return nullptr;
    if (root->kind == Node::Kind::text || root->kind == Node::Kind::list) {
      Reader(*root, "", diagnostics)
          .mismatch("a map of keys such as `command: ...`", "to run a program, put it after `--`");
      return nullptr;
    }
  }
  for (const std::string& assignment : request.assignments)
    root = with_assignment(root, assignment, diagnostics);
  return root;
}

void forward(const std::string& pattern, const Request& request, Plan& plan) {
  const bool by_name = pattern.find_first_of("*?[") == std::string::npos;
  for (const std::string& entry : request.environment) {
    const size_t equals = entry.find('=');
    const std::string name = entry.substr(0, equals);
    if (equals == std::string::npos || fnmatch(pattern.c_str(), name.c_str(), 0) != 0) continue;
    if (name == kTokenVariable && !by_name && plan.tpu.is_on_google()) continue;
    const std::string callers = request.variable(kCallersPrefix + name);
    (by_name ? plan.forwarded_by_name : plan.forwarded_by_pattern)
        .push_back({name, callers.empty() ? entry.substr(equals + 1) : callers});
  }
}

void apply_variables(const Request& request, Spec& spec, Diagnostics& diagnostics) {
  Plan& plan = spec.plan;
  for (const std::string& pattern : spec.forward_env) forward(pattern, request, plan);
  for (const std::string& flag : request.variables) {
    const size_t equals = flag.find('=');
    const std::string name = flag.substr(0, equals);
    if (!check_variable_name(name, flag_place("-e"), diagnostics)) continue;
    const auto same_name = [&](const Variable& variable) { return variable.name == name; };
    std::erase_if(plan.forwarded_by_name, same_name);
    if (equals == std::string::npos) forward(name, request, plan);
    if (equals == std::string::npos && std::ranges::none_of(plan.forwarded_by_name, same_name)) continue;
    for (Host& host : plan.hosts) std::erase_if(host.env, same_name);
    for (Host& spare : plan.spares) std::erase_if(spare.env, same_name);
    const auto replaced = std::ranges::find_if(plan.env, same_name);
    const auto place = replaced == plan.env.end() ? replaced : plan.env.erase(replaced);
    // In the same place, because the variables after it may refer to it.
    if (equals != std::string::npos)
      plan.env.insert(place, {name, flag.substr(equals + 1), Variable::Mode::expanded});
  }
  for (const Variables* variables : {&plan.forwarded_by_name, &plan.env}) {
    const auto port = std::ranges::find(*variables, "MASTER_PORT", &Variable::name);
    const int64_t number = port == variables->end() ? 0 : parse_integer(port->value).value_or(0);
    if (number > 0 && number <= kHighestPort) plan.master_port = static_cast<int>(number);
  }
}

void place_folders(const Request& request, const std::string& spec_folder, Spec& spec,
                   Diagnostics& diagnostics) {
  Plan& plan = spec.plan;
  const auto local_folder = [&](const std::string& path) {
    return std::filesystem::path(local_path(path + "/", spec_folder, request)).parent_path().string();
  };
  const std::string name = replace_all(plan.name.starts_with('.') ? "_" + plan.name : plan.name, "/", "_");
  plan.workdir.path = replace_all(plan.workdir.path, "{name}", name);
  plan.checkpoints.path = replace_all(plan.checkpoints.path, "{name}", name);
  plan.workdir.is_made = !plan.sync.from.empty() || contains(plan.workdir.path, kRunMark);
  for (DeclaredOutput& output : plan.outputs) {
    output.to = replace_all(output.to, "{name}", name);
    if (!output.to.empty() && !is_in_bucket(output.to)) output.to = local_folder(output.to);
  }
  for (DataSet& set : plan.data) {
    if (!is_in_bucket(set.from)) set.from = local_folder(set.from);
  }
  plan.checkpoints.to = replace_all(plan.checkpoints.to, "{name}", name);
  plan.hooks.folder = spec_folder;
  plan.local_folder = request.command.empty() ? spec_folder : request.current_folder;
  if (!plan.sync.from.empty()) {
    plan.local_folder = plan.sync.from = local_folder(plan.sync.from);
    std::error_code ignored;
    if (!std::filesystem::is_directory(plan.sync.from, ignored))
      diagnostics.error(spec.sync_place, plan.sync.from + " is not a folder",
                        "a relative path starts at the spec's folder");
    // The variants of a sweep must not take up each other's results, nor their code on a shared disk.
    if (plan.workdir.path.empty() && plan.queue.is_on &&
        (!plan.outputs.empty() || plan.has_checkpoints() || plan.queue.hosts > 0))
      plan.workdir = {std::string("~/tpurun/") + kRunMark, true, true};
    if (plan.workdir.path.empty())
      plan.workdir = {"~/tpurun/" + name, true, true, std::filesystem::canonical(plan.sync.from, ignored)};
    if (request.local) plan.workdir = {std::exchange(plan.sync, {}).from, true};
  }
  if (plan.workdir.path.empty()) {
    plan.workdir.path = plan.local_folder;
  } else if (!plan.workdir.path.starts_with('~')) {  // That is each host's own home.
    plan.workdir.path = local_path(plan.workdir.path, spec_folder, request);
  }
}

void check_storage(const Request& request, Spec& spec, Diagnostics& diagnostics) {
  Plan& plan = spec.plan;
  const Checkpoints& checkpoints = plan.checkpoints;
  if (plan.queue.is_on && !checkpoints.to.empty() && !contains(checkpoints.to, kRunMark))
    diagnostics.error(spec.checkpoints_place,
                      "the queued runs would resume from each other's checkpoints in " + checkpoints.to,
                      "put {run} into `checkpoints.to`");
  for (const DataSet& set : plan.data) {
    const auto is_inside = [&](const std::string& path) { return (path + "/").starts_with(set.to + "/"); };
    if (is_inside(checkpoints.path) || set.to.starts_with(checkpoints.path + "/") ||
        any_of(plan.outputs, is_inside, &DeclaredOutput::pattern))
      diagnostics.error(spec.data_place,
                        set.to + " is read-only, so it cannot share a folder with outputs or checkpoints");
    // A hook may yet make it, and with `via` it may only be on that machine.
    std::error_code ignored;
    const bool must_be_here =
        request.will_log_in && !request.is_for_each_host && !request.hosts_may_be_unknown;
    if (must_be_here && !is_in_bucket(set.from) && !std::filesystem::is_directory(set.from, ignored))
      diagnostics.error(spec.data_place, set.from + " is not a folder",
                        "a relative path starts at the spec's folder");
  }
  if (request.local || (!spec.names_hosts() && !request.names_hosts() && !spec.tpu))
    std::erase_if(plan.data,
                  [&](const DataSet& set) { return set.from == plan.workdir.path + "/" + set.to; });
}

void apply_attendance(const Request& request, Spec& spec, Diagnostics& diagnostics) {
  Plan& plan = spec.plan;
  plan.detach = request.detach;
  plan.continues_on_disconnect = spec.continues_on_disconnect.value_or(request.on_terminal);
  if (!request.stdin_rank) return;
  const Place place = flag_place("--stdin " + shell_quote(*request.stdin_rank));
  const int64_t rank = parse_integer(*request.stdin_rank).value_or(-1);
  if (rank < 0 || rank >= kMostRanks) diagnostics.error(place, "--stdin takes a rank, such as 0");
  if (request.detach) diagnostics.error(place, "a detached job has no stdin", "leave out --detach");
  plan.stdin_rank = static_cast<int>(rank);
}

void apply_launcher(const Request& request, Spec& spec, Diagnostics& diagnostics) {
  Plan& plan = spec.plan;
  plan.launcher = find_launcher(plan.command).launcher;
  plan.launches_on_chief = spec.launches_on_chief.value_or(false);
  if (plan.launcher != Launcher::mpirun || spec.launches_on_chief || plan.hosts.size() < 2 ||
      request.is_for_each_host)
    return;
  diagnostics.error(request.command.empty() ? spec.command_place : Place{},
                    "mpirun starts its own workers, so each host would run a whole job of its own",
                    "leave mpirun out, since tpurun starts MPI programs itself; or say `launch: chief`");
}

void apply_slurm(const Request& request, Spec& spec, Diagnostics& diagnostics) {
  Plan& plan = spec.plan;
  if (plan.submits_batch) return;
  Transport::Kind& kind = plan.transport.kind;
  plan.in_slurm = kind == Transport::Kind::srun || (spec.slurm && !request.local && !request.names_hosts());
  if (plan.in_slurm && kind == Transport::Kind::automatic) kind = Transport::Kind::srun;
  if (kind != Transport::Kind::srun) return;
  if (!spec.slurm && request.will_log_in && request.variable("SLURM_JOB_ID").empty())
    diagnostics.error(spec.transport_place,
                      "`transport: srun` needs a Slurm allocation, and SLURM_JOB_ID is not set",
                      kAllocationHelp);
  if (plan.detach || spec.continues_on_disconnect == true)
    diagnostics.error({}, "a job that is started through srun cannot go on without tpurun",
                      "submit it with sbatch, which needs no terminal");
  plan.continues_on_disconnect = false;
}

std::string name_line(const Spec& spec) {
  std::string text = join(spec.plan.transport.command, " ");
  for (const Host& host : spec.tpu ? std::vector<Host>{} : spec.plan.hosts)
    text += fmt::format(" {}@{}", host.login.username, host.name);
  const TpuWish wish = spec.tpu.value_or(TpuWish{});
  for (const TpuName& name : wish.names)
    text += fmt::format(" {}{}/{}{}/{}", wish.project, name.project, wish.zone, name.zone, name.name);
  for (const auto& [key, value] : wish.labels) text += fmt::format(" {}={}", key, value);
  return fmt::format("{:016x}", std::hash<std::string>{}(text));
}

Plan complete(const Draft& draft, const FoundTpu* found, Diagnostics& diagnostics) {
  Spec spec = draft.spec;
  Plan& plan = spec.plan;
  if (found != nullptr) plan.tpu = found->tpu;
  plan.metadata_override = draft.request.variable("GCE_METADATA_HOST");
  Request request = draft.request;
  request.hosts_may_be_unknown =
      request.hosts_may_be_unknown || ((spec.pods || spec.batch) && !request.names_hosts());
  choose_hosts(request, draft.spec_folder, spec, found, diagnostics);
  apply_variables(draft.request, spec, diagnostics);
  apply_launcher(draft.request, spec, diagnostics);
  apply_slurm(draft.request, spec, diagnostics);
  if (plan.queue.is_on) plan.queue.line = name_line(spec);
  if (found == nullptr && (spec.tpu || request.hosts_may_be_unknown)) {
    plan.hosts.clear();
    return std::move(plan);
  }
  place_services(spec.services, plan, diagnostics);
  place_ports(spec.ports, plan, diagnostics);
  if (plan.queue.hosts > 0 && plan.tpu.hosts_the_workers())
    diagnostics.error(spec.queue_place, "a TPU pod is used whole, so `queue.hosts` does not fit it");
  if (plan.queue.hosts > std::ssize(plan.hosts) && !draft.request.local)
    diagnostics.error(spec.queue_place, fmt::format("`queue.hosts` is {}, but the job has only {}",
                                                    plan.queue.hosts, counted(plan.hosts.size(), "host")));
  if (!spec.says_when && std::ranges::count(plan.hosts, Role::ps, &Host::role) > 0)
    plan.finish.when = Finish::When::chief;
  return std::move(plan);
}

}  // namespace

std::optional<Plan> plan_on_tpu(const Draft& draft, const FoundTpu& found, Diagnostics& diagnostics) {
  Plan plan = complete(draft, &found, diagnostics);
  return diagnostics.empty() ? std::optional(std::move(plan)) : std::nullopt;
}

std::optional<Plan> plan_on_hosts(Draft draft, const Strings& hosts, Diagnostics& diagnostics) {
  draft.request.hosts = hosts;
  draft.request.hosts_may_be_unknown = false;
  Plan plan = complete(draft, nullptr, diagnostics);
  return diagnostics.empty() ? std::optional(std::move(plan)) : std::nullopt;
}

std::optional<Draft> resolve(Request request, Diagnostics& diagnostics) {
  const NodePtr root = load_document(request, diagnostics);
  if (!root) return std::nullopt;
  Spec spec = read_spec(Reader(*root, "", diagnostics));
  Plan& plan = spec.plan;

  const std::filesystem::path spec_path =
      local_path(request.spec_path.value_or("run"), request.current_folder, request);
  const bool piped = spec_path.string().starts_with("/dev/fd/") || spec_path == "/dev/stdin";
  const std::string spec_folder = piped ? request.current_folder : spec_path.parent_path().string();
  if (plan.name.empty()) plan.name = piped ? "run" : spec_path.stem().string();

  if (request.command.size() == 1)
    plan.command = {.shell = std::string(trim(request.command[0]).empty() ? "" : request.command[0])};
  if (request.command.size() > 1) plan.command = {.arguments = request.command};
  append_words(request.appended, spec, diagnostics);
  plan.checkpoints.is_fresh = request.is_fresh;
  if (request.is_fresh && !plan.has_checkpoints())
    diagnostics.error(flag_place("--fresh"),
                      "--fresh sets the folder in `checkpoints` aside, and the spec names none");
  plan.queue.is_on = (plan.queue.is_on || request.queues) && !request.is_for_each_host;
  if (request.needs_command && plan.command.empty() && (!spec.has_command || !request.command.empty())) {
    diagnostics.error({root->place.source}, "there is no command to run",
                      request.appends ? "--append adds to the spec's `command`"
                                      : "add `command:` to the spec, or give one after `--`");
  }
  apply_tpu_flags(request, spec, diagnostics);
  place_folders(request, spec_folder, spec, diagnostics);
  apply_attendance(request, spec, diagnostics);
  if (request.via || request.local) plan.via.host = request.via.value_or("");
  apply_scheduler(request, spec, diagnostics);
  // The hostfile and the keys may only exist there.
  if (!plan.via.host.empty() && request.will_log_in) request.hosts_may_be_unknown = true;
  if (request.local) plan.hooks = {};  // They create and delete machines that a smoke test does not use.
  // Nor may its saves and results take the place of the real job's.
  if (request.local) plan.checkpoints.to.clear();
  for (DeclaredOutput& output : plan.outputs) {
    if (request.local && is_in_bucket(output.to)) output.to.clear();
  }
  if (request.will_run && !request.follows_hook && !plan.hooks.before_attempt.empty())
    request.hosts_may_be_unknown = true;
  check_storage(request, spec, diagnostics);
  Draft draft{request, spec_folder, std::move(spec)};
  draft.plan = complete(draft, nullptr, diagnostics);
  return diagnostics.empty() ? std::optional(std::move(draft)) : std::nullopt;
}

}  // namespace tpurun
