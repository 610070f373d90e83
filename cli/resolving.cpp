#include "cli/resolving.h"

#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>

#include "base/file.h"
#include "base/process.h"
#include "cli/agent_image.h"
#include "launcher/protocol/preparation.h"
#include "launcher/session/hosts/visit.h"
#include "launcher/supervisor/verdict.h"
#include "resolver/frameworks/launchers.h"
#include "resolver/spec/choose_hosts.h"

namespace tpurun {
namespace {

Plan plan_or_throw(const Draft& draft, const FoundTpu& found) {
  Diagnostics diagnostics;
  std::optional<Plan> plan = plan_on_tpu(draft, found, diagnostics);
  if (!plan) throw TpuError(Problem::spec, diagnostics.errors()[0].message, diagnostics.errors()[0].help);
  return *std::move(plan);
}

/// Each host's own metadata has its worker's number.
std::vector<int> ask_for_numbers(Draft draft, const FoundTpu& found) {
  if (found.hosts.size() == found.tpu.slices.size()) return std::vector<int>(found.hosts.size());
  draft.request.exclude.clear();
  const Plan plan = plan_or_throw(draft, found);
  Visit visit(plan, embedded_agents());
  std::vector<int> numbers;
  for (const auto& answer : visit.ask<Metadata>([&](size_t) { return ReadMetadata{plan.tpu.metadata_host}; },
                                                plan.timeouts.connect)) {
    const std::string& name = plan.hosts[numbers.size()].name;
    if (const auto& trouble = visit.trouble(numbers.size()))
      throw TpuError(trouble->kind, fmt::format("{}: {}", name, trouble->reason), trouble->hint);
    if (!answer || !answer->is_there)
      throw TpuError(Problem::api_unreachable,
                     name + " cannot reach its metadata server, which has its worker's number");
    numbers.push_back(answer->slice.worker);
  }
  return numbers;
}

/// Nothing if the chief cannot tell; a run then says why.
std::optional<std::vector<Package>> frameworks_on_chief(Plan plan, bool is_needed) {
  plan.hosts.resize(1);
  Visit visit(plan, embedded_agents(), Visit::To::workplace);
  const auto prepared =
      visit.ask<Prepared>([&](size_t) { return look_only_preparation(plan, 0, {"tensorflow", "torch_xla"}); },
                          plan.timeouts.stall.value_or(kNever))[0];
  if (const auto& trouble = visit.trouble(0); trouble && is_needed)
    throw TpuError(trouble->kind, fmt::format("{}: {}", plan.hosts[0].name, trouble->reason), trouble->hint);
  return prepared ? std::optional(prepared->packages) : std::nullopt;
}

}  // namespace

std::optional<Resolution> Resolution::read(Request request) {
  if (request.appends && !request.command.empty()) request.appended = std::exchange(request.command, {});
  request.current_folder = std::filesystem::current_path();
  // $PWD keeps the symbolic links, and that is the path that other hosts tend to share.
  std::error_code ignored;
  const std::string logical = environment_value("PWD");
  const bool climbs = contains(request.spec_path.value_or(""), "..");
  if (!climbs && logical.starts_with('/') && std::filesystem::equivalent(logical, ".", ignored))
    request.current_folder = logical;
  request.home_folder = environment_value("HOME");
  request.on_terminal = isatty(STDIN_FILENO) == 1 && isatty(STDERR_FILENO) == 1;
  request.environment = current_environment();

  Diagnostics diagnostics;
  std::optional<Draft> draft = resolve(request, diagnostics);
  write_all(STDERR_FILENO, diagnostics.render());
  return draft ? std::optional(Resolution(std::move(*draft))) : std::nullopt;
}

void Resolution::read_hosts_again() {
  Request request = draft_.request;
  request.follows_hook = true;
  request.hosts_may_be_unknown = false;
  Diagnostics diagnostics;
  std::optional<Draft> draft = resolve(std::move(request), diagnostics);
  if (!draft) throw TpuError(Problem::spec, diagnostics.errors()[0].message, diagnostics.errors()[0].help);
  draft_ = std::move(*draft);
}

const Cloud& Resolution::google() const {
  return cloud_ ? *cloud_ : cloud_.emplace(draft_.request.environment, draft_.plan.timeouts.connect);
}

Plan Resolution::find_plan(const Remark& remark) const {
  Plan plan = find_hosts(remark);
  if (const auto advice = draft_.request.is_for_each_host ? std::nullopt : advise_on_launcher(plan))
    remark({Problem::launcher_flags, advice->message, advice->hint});
  return plan;
}

Plan Resolution::find_all_hosts(const Remark& remark) const {
  Plan plan = find_plan(remark);
  std::ranges::move(std::exchange(plan.spares, {}), std::back_inserter(plan.hosts));
  return plan;
}

Strings Resolution::host_files() const {
  const Request& request = draft_.request;
  if (request.hostfile) return {local_path(*request.hostfile, request.current_folder, request)};
  return draft_.spec.hostfile.empty()
             ? Strings{}
             : Strings{local_path(draft_.spec.hostfile, draft_.spec_folder, request)};
}

Strings Resolution::key_files() const {
  Strings files{draft_.spec.ssh.defaults.login.key_file, draft_.plan.via.copy_key};
  for (const auto& [name, group] : draft_.spec.ssh.groups) files.push_back(group.login.key_file);
  std::erase(files, "");
  for (std::string& file : files) file = local_path(file, draft_.spec_folder, draft_.request);
  return files;
}

Plan Resolution::find_hosts(const Remark& remark) const {
  if (!draft_.spec.tpu) return draft_.plan;
  TpuWish wish = *draft_.spec.tpu;
  if (!draft_.request.will_run) wish.wait = 0ms;
  FoundTpu found = google().find(
      wish, {draft_.request.will_log_in, !draft_.spec.ssh.defaults.login.username.empty()}, remark);
  if (found.is_unordered) order_workers(found, ask_for_numbers(draft_, found), wish);
  Plan plan = plan_or_throw(draft_, found);
  const size_t hosts =
      plan.tpu.hosts_the_workers() ? plan.tpu.slices.size() * plan.tpu.slices[0].workers.size() : 0;
  if (plan.hosts.size() < hosts) {
    remark(
        {Problem::tpu_subset,
         fmt::format(
             "the job has {} of the TPU's {} hosts; libtpu will wait for the rest if a worker opens the TPU",
             plan.hosts.size(), hosts),
         "use the whole pod for training"});
  }
  return plan;
}

void Resolution::match_runtime(const Plan& plan, bool may_switch, const Remark& remark) const {
  if (!cloud_ || !draft_.spec.tpu) return;
  TpuWish wish = *draft_.spec.tpu;
  if (!may_switch) wish.runtime_version.clear();
  const bool by_framework =
      plan.tpu.is_remote && (wish.runtime_version.empty() || wish.runtime_version == "match");
  const auto installed =
      by_framework ? frameworks_on_chief(plan, !wish.runtime_version.empty()) : std::vector<Package>{};
  if (installed) cloud_->match_runtime(wish, plan, *installed, remark);
}

int exit_status_for(const TpuError& error) {
  return error.kind == Problem::spec ? exit_status::kUsage : exit_status::kNotStarted;
}

void print_remark(const TpuRemark& remark) {
  fmt::print(stderr, "tpurun: {}{}\n{}", remark.kind == Problem::none ? "" : "warning: ", remark.message,
             remark.hint.empty() ? "" : "  hint: " + remark.hint + "\n");
}

}  // namespace tpurun
