#include "launcher/session/hosts/pushing.h"

#include <fmt/core.h>

#include "launcher/session/hosts/visit.h"
#include "launcher/sync/sender.h"

namespace tpurun {

std::string push_tree(const Plan& plan, const sync::SourceTree& tree, AgentImages agent, const Say& say) {
  sync::Sender sender(plan, tree);
  Visit visit(plan, agent);
  sender.connect([&](int /*host*/, const Order& order) { visit.send(0, order); }, say);
  visit.on_report = [&](size_t /*host*/, const Report& report) { sender.hear(0, report); };
  visit.send(0, Prepare{.workdir = plan.workdir, .run_id = "sync-" + random_word(8), .syncs = true});
  sender.begin(0);
  const std::optional<Prepared> prepared =
      visit.await_moving<Prepared>(0, plan.timeouts.stall.value_or(kNever));
  if (prepared) return prepared->workdir;
  const Refused trouble = visit.trouble(0).value_or(Refused{.reason = "it does not answer"});
  throw std::runtime_error(fmt::format("{}: {}{}", plan.hosts[0].name, trouble.reason,
                                       trouble.hint.empty() ? "" : "\n  help: " + trouble.hint));
}

}  // namespace tpurun
