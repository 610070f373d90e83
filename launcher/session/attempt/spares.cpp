#include "launcher/session/attempt/spares.h"

namespace tpurun {

Spares::Spares(EventLoop& loop, const Plan& plan, std::function<void(const SpareChanged&)> on_change)
    : plan_(plan), on_change_(std::move(on_change)) {
  for (size_t i = 0; i < plan.spares.size(); ++i) spares_.emplace_back(loop);
}

void Spares::await_progress(size_t index) {
  const Duration timeout = plan_.timeouts.stall.value_or(kNever);
  spares_[index].timer.set(timeout, [this, index, timeout] {
    refuse(index, "it made no progress for " + format_duration(timeout) + " (`timeouts.stall`)");
  });
}

/// It would only refuse again, so it is left alone until the next attempt.
void Spares::refuse(size_t index, const std::string& trouble) {
  spares_[index].has_refused = true;
  spares_[index].timer.cancel();
  on_change_({static_cast<int>(index), std::nullopt, trouble});
}

void Spares::on_report(size_t host, const Report& report) {
  const size_t index = host - plan_.hosts.size();
  Spare& spare = spares_[index];
  if (spare.has_refused) return;
  if (std::holds_alternative<Preparing>(report)) await_progress(index);
  if (const auto* refused = std::get_if<Refused>(&report)) refuse(index, refused->reason);
  if (const auto* prepared = std::get_if<Prepared>(&report)) {
    spare.timer.cancel();
    spare.prepared = *prepared;
    spare.is_new = true;
    on_change_({static_cast<int>(index), prepared->inventory, "", prepared->set_up});
  }
}

bool Spares::on_link_change(size_t host, LinkState state, const Failure& why) {
  const size_t index = host - plan_.hosts.size();
  Spare& spare = spares_[index];
  if (spare.has_refused) return false;
  const bool is_new = state == LinkState::up && !spare.is_reached;
  spare.is_reached = !is_over(state);
  if (is_new) await_progress(index);
  if (!is_over(state)) return is_new;
  spare.prepared.reset();
  spare.timer.cancel();
  on_change_(
      {static_cast<int>(index), std::nullopt, why.reason.empty() ? "its agent has exited" : why.reason});
  return false;
}

}  // namespace tpurun
