#include "launcher/session/hosts/pushing.h"

#include <fmt/core.h>

#include "launcher/sync/sender.h"

namespace tpurun {

std::string push_tree(Fleet& fleet, HostGroup& host, const Plan& plan, const sync::SourceTree* tree,
                      const std::string& run_id, const Say& say) {
  const Fleet::Turn turn(fleet);
  const Prepare prepare{
      .workdir = plan.workdir, .run_id = run_id, .syncs = tree != nullptr, .ticket = plan.queue.ticket};
  const auto sender = tree != nullptr ? std::make_shared<sync::Sender>(plan, *tree) : nullptr;
  if (sender) {
    sender->connect([&host](int, const Order& order) { host.link(0).send(order); }, say);
    host.set_listener([sender](size_t, const Report& report) { sender->hear(0, report); });
    host.link(0).send(prepare);
  }
  const std::optional<Prepared> prepared =
      host.ask<Prepared>([&](size_t) { return sender ? sender->begin(0) : prepare; },
                         plan.timeouts.stall.value_or(kNever), true)[0];
  if (prepared) return prepared->workdir;
  const Refused trouble = host.trouble(0).value_or(Refused{.reason = "it does not answer"});
  throw std::runtime_error(fmt::format("{}: {}{}", plan.hosts[0].name, trouble.reason,
                                       trouble.hint.empty() ? "" : "\n  help: " + trouble.hint));
}

}  // namespace tpurun
