#include "launcher/session/attempt/spares.h"

#include <utility>

#include "launcher/protocol/container.h"

namespace tpurun {

Spares::Spares(DialContext& context, Handlers handlers) : context_(context), handlers_(std::move(handlers)) {
  for (size_t i = 0; i < context.plan.spares.size(); ++i) spares_.emplace_back(context.loop);
}

void Spares::open() {
  for (size_t i = 0; i < spares_.size(); ++i) dial(i);
}

void Spares::dial(size_t index) {
  Spare& spare = spares_[index];
  spare.is_reached = false;
  spare.link
      .emplace(context_, context_.plan.spares[index], random_word(16),
               Link::Handlers{
                   [this, index](const Report& report) { on_report(index, report); },
                   [this, index](LinkState state, const Failure& why) { on_link_change(index, state, why); },
                   [] { return true; }})
      .open();
}

void Spares::send(int host, const Order& order) {
  if (std::optional<Link>& link = spares_[spare_index(host)].link) link->send(order);
}

void Spares::await_progress(size_t index) {
  const Duration timeout = context_.plan.timeouts.stall.value_or(kNever);
  spares_[index].timer.set(timeout, [this, index, timeout] {
    refuse(index, "it made no progress for " + format_duration(timeout) + " (`timeouts.stall`)");
  });
}

/// It would only refuse again, so it is left alone until the next attempt.
void Spares::refuse(size_t index, const std::string& trouble) {
  spares_[index].has_refused = true;
  spares_[index].timer.cancel();
  send(host_of(index), Quit{});
  handlers_.on_change({static_cast<int>(index), std::nullopt, trouble});
}

void Spares::on_report(size_t index, const Report& report) {
  Spare& spare = spares_[index];
  handlers_.on_report(host_of(index), report);
  if (is_dismissed_ || spare.has_refused) return;
  if (std::holds_alternative<Preparing>(report)) await_progress(index);
  if (const auto* refused = std::get_if<Refused>(&report)) refuse(index, refused->reason);
  if (const auto* prepared = std::get_if<Prepared>(&report)) {
    spare.timer.cancel();
    spare.prepared = *prepared;
    handlers_.on_change({static_cast<int>(index), prepared->inventory});
  }
}

void Spares::on_link_change(size_t index, LinkState state, const Failure& why) {
  Spare& spare = spares_[index];
  if (is_dismissed_) return call_back_if_gone();
  if (state == LinkState::up && !std::exchange(spare.is_reached, true)) {
    await_progress(index);
    handlers_.prepare(host_of(index));
  }
  if (!is_over(state) || spare.has_refused) return;
  spare.prepared.reset();
  spare.timer.set(std::clamp<Duration>(context_.plan.timeouts.host / 4, 1s, 30s),
                  [this, index] { dial(index); });
  handlers_.on_change(
      {static_cast<int>(index), std::nullopt, why.reason.empty() ? "its agent has exited" : why.reason});
}

void Spares::dismiss(const std::function<bool(int)>& has_other_orders) {
  if (std::exchange(is_dismissed_, true)) return;
  for (size_t i = 0; i < spares_.size(); ++i) {
    Spare& spare = spares_[i];
    spare.timer.cancel();
    if (!spare.link || has_other_orders(host_of(i))) continue;
    spare.link->state() == LinkState::up ? spare.link->send(Quit{}) : spare.link->hang_up();
  }
}

void Spares::when_gone(Callback then) {
  when_gone_ = std::move(then);
  last_wait_.set(kAfterQuit + removal_time(context_.plan), when_gone_);
  call_back_if_gone();
}

void Spares::call_back_if_gone() {
  const auto is_gone = [](const Spare& spare) { return !spare.link || is_over(spare.link->state()); };
  if (when_gone_ && std::ranges::all_of(spares_, is_gone)) std::exchange(when_gone_, nullptr)();
}

}  // namespace tpurun
