// Cloud TPUs and Compute Engine's instances. tpurun finds them and follows their fate; hooks make and delete
// them.
#include <fmt/core.h>

#include "launcher/protocol/preparation.h"
#include "launcher/provider/provider.h"

namespace tpurun {
namespace {

Plan plan_or_throw(const Draft& draft, const FoundTpu& found) {
  Diagnostics diagnostics;
  std::optional<Plan> plan = plan_on_tpu(draft, found, diagnostics);
  if (!plan) throw TpuError(Problem::spec, diagnostics.errors()[0].message, diagnostics.errors()[0].help);
  return *std::move(plan);
}

/// Each host's own metadata has its worker's number.
std::vector<int> ask_for_numbers(Fleet& fleet, Draft draft, const FoundTpu& found) {
  if (found.hosts.size() == found.tpu.slices.size()) return std::vector<int>(found.hosts.size());
  draft.request.exclude.clear();
  const Plan plan = plan_or_throw(draft, found);
  HostGroup group(fleet, plan);
  std::vector<int> numbers;
  for (const auto& answer : group.ask<Metadata>([&](size_t) { return ReadMetadata{plan.tpu.metadata_host}; },
                                                plan.timeouts.connect)) {
    const std::string& name = plan.hosts[numbers.size()].name;
    if (const auto& trouble = group.trouble(numbers.size()))
      throw TpuError(trouble->kind, fmt::format("{}: {}", name, trouble->reason), trouble->hint);
    if (!answer || !answer->is_there)
      throw TpuError(Problem::api_unreachable,
                     name + " cannot reach its metadata server, which has its worker's number");
    numbers.push_back(answer->slice.worker);
  }
  return numbers;
}

/// Nothing if the chief cannot tell; a run then says why.
std::optional<std::vector<Package>> frameworks_on_chief(Fleet& fleet, Plan plan, bool is_needed) {
  plan.hosts.resize(1);
  HostGroup group(fleet, plan, {.to_workplace = true, .is_aside = true});
  const auto prepared = group.ask<Prepared>(
      [&](size_t) { return look_only_preparation(plan, 0, {"tensorflow", "torch_xla"}); })[0];
  if (const auto& trouble = group.trouble(0); trouble && is_needed)
    throw TpuError(trouble->kind, fmt::format("{}: {}", plan.hosts[0].name, trouble->reason), trouble->hint);
  return prepared ? std::optional(prepared->packages) : std::nullopt;
}

Remark remark_to(const Say& say) {
  return [&say](const TpuRemark& said) {
    say({said.kind == Problem::none ? Notice::Level::info : Notice::Level::warning,
         {.kind = said.kind, .message = said.message, .hint = said.hint}});
  };
}

class Google final : public Provider {
 public:
  using Provider::Provider;

  /// It may log in to the chief for the versions that it has.
  void fit_hosts(Fleet& fleet, const Plan& plan, bool may_change, const Say& say) override {
    TpuWish wish = draft().spec.tpu.value_or(TpuWish{});
    if (!may_change) wish.runtime_version.clear();
    const bool by_framework =
        plan.tpu.is_remote && (wish.runtime_version.empty() || wish.runtime_version == "match");
    const auto installed = by_framework ? frameworks_on_chief(fleet, plan, !wish.runtime_version.empty())
                                        : std::vector<Package>{};
    if (installed) cloud().match_runtime(wish, plan, *installed, remark_to(say));
  }

  AskForFate prepare_fate(const Plan& plan) override {
    return [cloud = cloud(), machines = plan.machines_in_use()](Duration persistence) {
      const TpuFate fate = cloud.fate_of(machines, persistence);
      return HostFate{fate.kind, fate.message, fate.hint, fate.host, fate.is_unknown};
    };
  }

 private:
  const Cloud& cloud() {
    return cloud_ ? *cloud_ : cloud_.emplace(draft().request.environment, draft().plan.timeouts.connect);
  }

  Plan find_hosts(Fleet& fleet, const Say& say) override {
    const Request& request = draft().request;
    TpuWish wish = draft().spec.tpu.value_or(TpuWish{});
    if (!request.will_run) wish.wait = 0ms;
    FoundTpu found = cloud().find(
        wish, {request.will_log_in, !draft().spec.ssh.defaults.login.username.empty()}, remark_to(say));
    if (found.is_unordered) order_workers(found, ask_for_numbers(fleet, draft(), found), wish);
    Plan plan = plan_or_throw(draft(), found);
    const size_t all =
        plan.tpu.hosts_the_workers() ? plan.tpu.slices.size() * plan.tpu.slices[0].workers.size() : 0;
    if (plan.hosts.size() < all)
      remark_to(say)({Problem::tpu_subset,
                      fmt::format("the job has {} of the TPU's {} hosts; libtpu will wait for the rest if a "
                                  "worker opens the TPU",
                                  plan.hosts.size(), all),
                      "use the whole pod for training"});
    return plan;
  }

  std::optional<Cloud> cloud_;
};

}  // namespace

std::unique_ptr<Provider> make_google_provider(Draft draft) {
  return std::make_unique<Google>(std::move(draft));
}

}  // namespace tpurun
