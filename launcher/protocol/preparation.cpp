#include "launcher/protocol/preparation.h"

#include <set>

#include "base/file.h"

namespace tpurun {
namespace {

constexpr const char* kSideBySide =
    "For runs side by side, put {run} into `workdir`, and give each output `to: results/{run}`";

}  // namespace

Prepare look_only_preparation(const Plan& plan, size_t host, const Strings& more_packages) {
  Prepare order{.workdir = {plan.workdir.path, plan.workdir.required && !plan.workdir.is_made, false,
                            plan.workdir.project},
                .activate = std::string(trim(plan.host_or_spare(host).activate + "\n" + plan.activate)),
                .slots = plan.host_or_spare(host).slots,
                .is_chief = host == 0,

                .master_port = host == 0 ? plan.master_port : 0,
                .kill_timeout = plan.timeouts.kill,
                .grace = plan.timeouts.grace};
  order.metadata_host = plan.tpu.metadata_host.empty() ? plan.metadata_override : plan.tpu.metadata_host;
  order.awaits_notices = !plan.tpu.metadata_host.empty();
  order.needs_gpus = order.slots.per == Slots::Per::gpu || plan.require.device == "gpu";
  std::set<std::string> packages(more_packages.begin(), more_packages.end());
  packages.insert(plan.require.same.begin(), plan.require.same.end());
  for (const Package& package : plan.require.packages) packages.insert(package.name);
  order.packages.assign(packages.begin(), packages.end());
  order.command = plan.command;
  order.awaited_setup = plan.setup;
  for (const Variables* variables :
       {&plan.forwarded_by_pattern, &plan.forwarded_by_name, &plan.env, &plan.host_or_spare(host).env})
    order.user_variables.insert(order.user_variables.end(), variables->begin(), variables->end());
  return order;
}

Prepare preparation_for(const Plan& plan, size_t host, const std::string& run_id) {
  Prepare order = look_only_preparation(plan, host);
  order.workdir = plan.workdir;
  order.expects_probes = host == 0 && plan.hosts.size() > 1;
  if (host < plan.hosts.size()) {
    order.outputs = plan.outputs;
    order.finish_file = plan.finish.file;
  }
  order.host = static_cast<int>(host);
  order.run_id = run_id;
  order.syncs = !plan.sync.from.empty() && !plan.has_code;
  order.setup = std::exchange(order.awaited_setup, {});
  order.setup_inputs = plan.setup_inputs;
  order.job_name = plan.name;
  order.data = plan.data;
  order.setup_variables = {{"TPURUN_NODE_RANK", std::to_string(host)},
                           {"TPURUN_NUM_NODES", std::to_string(plan.hosts.size())},
                           {"TPURUN_RUN_ID", run_id},
                           {"TPURUN_ATTEMPT", std::to_string(plan.attempt)}};
  if (!plan.git.commit.empty()) order.setup_variables.push_back({"TPURUN_GIT_COMMIT", plan.git.commit});
  order.may_detach = !plan.provider().ends_with_tpurun;
  order.may_be_evicted = plan.provider().evicts;
  order.has_voter = plan.has_voters();
  order.checkpoints = plan.checkpoints;
  order.host_name = plan.host_or_spare(host).name;
  order.peer_key = plan.peer_key;
  order.is_first_attempt = plan.attempt == 0;
  order.is_spare = host >= plan.hosts.size();
  order.settled_runs = plan.settled_runs;
  order.time_spent = plan.time_spent;
  order.ticket = plan.queue.ticket;
  order.detaches = plan.detach;
  order.code = plan.code;
  order.set_up = plan.set_up;
  order.freezes = plan.freezes();
  order.is_warm = plan.restart.most > 0 && plan.restart.is_warm;
  if (plan.frameworks.any())
    order.cache_name = replace_all(plan.name.substr(0, 100), "/", "_") + kCacheSuffix;
  order.is_scheduled = plan.provider().runs_agents;
  return order;
}

void add_unfetched(Prepare& order, const HostFiles& unfetched) {
  const std::string saved = order.checkpoints.path + "/";
  for (const auto& [holder, file] : unfetched) {
    // A restore may bring a checkpoint's file to any host.
    const bool may_be_here = holder == order.host_name || file.name.starts_with(saved);
    if (may_be_here && order.unfetched.size() < kMostWrittenFiles) order.unfetched.push_back(file);
  }
}

Strings buckets_of(const Plan& plan, bool only_written) {
  std::set<std::string> places{plan.checkpoints.to};
  for (const DeclaredOutput& output : plan.outputs) places.insert(output.to);
  for (const DataSet& set : only_written ? std::vector<DataSet>{} : plan.data) places.insert(set.from);
  return without(Strings(places.begin(), places.end()), std::not_fn(is_in_bucket));
}

/// The runs of a sweep are no newer versions of each other, and nor is a run that has failed.
int64_t keeps_objects_since(const Plan& plan, bool has_failed) {
  return has_failed || plan.queue.is_on ? INT64_MIN : plan.began * 1'000'000'000;
}

Probe probe_of(const Prepared& listener) {
  return {mapped(listener.addresses, &HostAddress::address), listener.master_port, listener.greeting};
}

Strings claimed_patterns(const std::vector<DeclaredOutput>& outputs, const Checkpoints& checkpoints) {
  Strings patterns = mapped(outputs, &DeclaredOutput::pattern);
  if (!checkpoints.path.empty()) patterns.push_back(checkpoints.path);
  return patterns;
}

bool overlap(const std::string& a, const std::string& b) { return is_named_by(a, b) || is_named_by(b, a); }

Refused refusal_for_live_run(const std::string& run_id, const std::string& output) {
  return {Problem::output_conflict, "the live run " + run_id + " writes " + output + " too",
          "wait for it, or end it with `tpurun stop " + run_id + "`. " + kSideBySide};
}

Refused refusal_for_unfetched_run(const std::string& run_id, const std::string& output) {
  return {Problem::output_conflict,
          "the run " + run_id + " has written " + output + ", and nobody has fetched that",
          "`tpurun attach " + run_id + "` fetches it, and `tpurun rm --force " + run_id + "` gives it up. " +
              kSideBySide};
}

}  // namespace tpurun
