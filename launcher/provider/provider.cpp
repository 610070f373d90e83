#include "launcher/provider/provider.h"

#include <filesystem>

#include "base/process.h"
#include "resolver/frameworks/launchers.h"

namespace tpurun {
namespace {

std::string find_current_folder(const Request& request) {
  // $PWD keeps the symbolic links, and that is the path that other hosts tend to share.
  std::error_code ignored;
  const std::string logical = environment_value("PWD");
  const bool climbs = contains(request.spec_path.value_or(""), "..");
  const bool is_right =
      !climbs && logical.starts_with('/') && std::filesystem::equivalent(logical, ".", ignored);
  return is_right ? logical : std::filesystem::current_path().string();
}

}  // namespace

std::unique_ptr<Provider> Provider::open(Request request) {
  if (request.appends && !request.command.empty()) request.appended = std::exchange(request.command, {});
  request.current_folder = find_current_folder(request);
  request.home_folder = environment_value("HOME");
  request.on_terminal = isatty(STDIN_FILENO) == 1 && isatty(STDERR_FILENO) == 1;
  request.environment = current_environment();

  Diagnostics diagnostics;
  std::optional<Draft> draft = resolve(request, diagnostics);
  write_all(STDERR_FILENO, diagnostics.render());
  if (!draft) return nullptr;
  if (draft->spec.pods) return make_kubernetes_provider(*std::move(draft));
  if (draft->spec.batch) return make_batch_provider(*std::move(draft));
  if (draft->spec.tpu) return make_google_provider(*std::move(draft));
  return draft->plan.in_slurm ? make_slurm_provider(*std::move(draft))
                              : std::make_unique<Provider>(*std::move(draft));
}

void Provider::read_again(bool needs_hosts) {
  Request request = draft_.request;
  request.current_folder = find_current_folder(request);
  request.follows_hook = needs_hosts;
  request.hosts_may_be_unknown = !needs_hosts;
  Diagnostics diagnostics;
  std::optional<Draft> draft = resolve(std::move(request), diagnostics);
  if (!draft) throw TpuError(Problem::spec, diagnostics.errors()[0].message, diagnostics.errors()[0].help);
  draft_ = *std::move(draft);
}

Plan Provider::find_plan(Fleet& fleet, const Say& say) {
  Plan plan = find_hosts(fleet, say);
  if (const auto advice = draft_.request.is_for_each_host ? std::nullopt : advise_on_launcher(plan))
    say(Notice::warning(Problem::launcher_flags, advice->message, advice->hint));
  return plan;
}

Plan Provider::find_all_hosts(Fleet& fleet, const Say& say) { return with_all_hosts(find_plan(fleet, say)); }

std::optional<Provider::Acquisition> Provider::acquire(
    Fleet& fleet, const run::Acquire& wish, const std::function<std::string(const Plan&)>& place_for,
    const Say& say) {
  if (wish.rereads_hosts) read_again(true);
  Plan plan = find_plan(fleet, say);
  fit_hosts(fleet, plan, true, say);
  if (!plan.queue.is_on) return Acquisition{std::move(plan)};
  const std::string place = place_for(plan);
  if (!queue_) queue_.emplace(fleet, plan, place);
  std::optional<Strings> taken = queue_->take(wish.kept, wish.timeout, say);
  if (!taken) return std::nullopt;
  plan.queue.ticket = ticket_of(place);
  return Acquisition{std::move(plan), *std::move(taken)};
}

}  // namespace tpurun
