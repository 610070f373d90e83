#include "launcher/transport/link.h"

#include <fmt/core.h>

#include "base/process.h"
#include "launcher/protocol/codec.h"
#include "launcher/protocol/container.h"

namespace tpurun {
namespace {

constexpr size_t kAcknowledgeEvery = size_t{128} * 1024;
constexpr Duration kRedialPause = 200ms;

/// On its way through sh the environment would lose exported functions, such as `module`.
Order with_own_environment(Prepare order, const Plan& plan) {
  order.environment = current_environment();
  const std::string token = std::string(kTokenVariable) + "=";
  if (plan.provider().may_take_hosts)
    std::erase_if(order.environment, [&](const std::string& entry) { return entry.starts_with(token); });
  return order;
}

/// All links tick together, since waking up costs more than a heartbeat does.
Duration until_next_tick(Duration interval) { return interval - monotonic_now() % interval; }

}  // namespace

Link::Link(DialContext& context, const Host& host, std::string agent_name, Handlers handlers)
    : plan_(context.plan),
      handlers_(std::move(handlers)),
      leases_(leases_of(context.plan)),
      dialer_(context, host, std::move(agent_name)),
      ticker_(context.loop),
      redial_pause_(context.loop) {
  dialer_.on_reached = [this](auto shell, auto first_frames) { on_reached(std::move(shell), first_frames); };
  dialer_.on_progress = handlers_.on_progress;
  dialer_.on_failed = [this](const Failure& failure) { on_dial_failed(failure); };
}

void Link::send(const Order& order) {
  if (is_over(state_)) return;
  const auto* prepare = std::get_if<Prepare>(&order);
  channel_.post(prepare != nullptr && dialer_.is_local() && !dialer_.is_contained()
                    ? encode(with_own_environment(*prepare, plan_))
                    : encode(order));
  flush();
}

void Link::hang_up() {
  if (!is_over(state_)) state_ = LinkState::closed;
  dialer_.cancel();
  ticker_.cancel();
  redial_pause_.cancel();
  if (shell_) std::exchange(shell_, nullptr)->close();
}

void Link::acknowledge() {
  if (channel_.bytes_to_acknowledge() < kAcknowledgeEvery || !handlers_.has_room()) return;
  channel_.beat();
  flush();
}

void Link::flush() {
  const std::string_view bytes = channel_.unsent();
  if (shell_) shell_->send(bytes);
  channel_.mark_sent(bytes.size());  // Without a shell, the next one gets what matters again.
}

void Link::change(LinkState state, const Failure& failure) {
  if (state == state_ || is_over(state_)) return;
  state_ = state;
  if (is_over(state)) hang_up();
  handlers_.on_change(state, failure);
}

void Link::on_reached(std::shared_ptr<Shell> shell, std::string_view first_frames) {
  if (shell_) shell_->close();
  shell_ = std::move(shell);
  shell_->on_data = [this](std::string_view bytes) { on_data(bytes); };
  shell_->on_end = [this](const Failure&) { on_closed(); };
  closed_at_.reset();
  redial_problem_.clear();
  redial_pause_.cancel();
  channel_.restart();
  if (state_ == LinkState::dialing && dialer_.is_seed()) send(OfferAgent{});
  flush();
  last_tick_ = monotonic_now();
  ticker_.set(until_next_tick(leases_.heartbeat), [this] { tick(); });
  change(LinkState::up,
         {.reason = dialer_.transport_name(),
          .hint = dialer_.has_prompted() ? "its login needs a prompt, so a connection that drops cannot be "
                                           "redialled; ssh-agent or a ControlMaster would mend that"
                                         : ""});
  on_data(first_frames);
}

void Link::on_dial_failed(const Failure& failure) {
  if (state_ == LinkState::dialing) return change(LinkState::failed, failure);
  if (failure.kind == Problem::agent_gone && !shell_) return change(LinkState::lost, failure);
  redial_problem_ = failure.reason;
  redial_pause_.set(kRedialPause, [this] {
    if (state_ == LinkState::quiet && !dialer_.busy()) dialer_.redial();
  });
  // The old connection may only be slow to deliver the agent's last words.
  if (failure.kind == Problem::agent_gone && !closed_at_) closed_at_ = monotonic_now();
}

void Link::on_data(std::string_view bytes) {
  last_heard_ = monotonic_now();
  channel_.feed(bytes);
  try {
    while (const auto message = is_over(state_) ? std::nullopt : channel_.next()) {
      moved_at_ = last_heard_;
      const Report report = decode_report(*message);
      if (const auto* offered = std::get_if<AgentOffered>(&report); offered != nullptr && dialer_.is_seed())
        dialer_.on_offer(offered->address);
      has_gone_ = has_gone_ || std::holds_alternative<Gone>(report);
      handlers_.on_report(report);
    }
  } catch (const ProtocolError& error) {
    return change(LinkState::lost,
                  {Problem::protocol, fmt::format("its link carried nonsense: {}", error.what()),
                   "a start-up file there may leave a program printing in the background"});
  }
  if (channel_.is_midway()) moved_at_ = last_heard_;
  change(LinkState::up);
  acknowledge();
}

void Link::on_closed() {
  shell_.reset();
  if (has_gone_) return change(LinkState::closed);
  if (dialer_.has_one_life())
    return change(LinkState::lost, {Problem::agent_gone, "its agent is gone: it was killed"});
  closed_at_ = monotonic_now();
  change(LinkState::quiet, {.reason = "the connection closed"});
  if (!is_over(state_) && !dialer_.busy()) dialer_.redial();
}

void Link::tick() {
  const Duration interval = leases_.heartbeat;
  const Time now = monotonic_now();
  // Time in which tpurun itself did not run is not the host's silence.
  if (const Duration late = now - std::exchange(last_tick_, now) - interval; late > interval)
    last_heard_ += late;
  ticker_.set(until_next_tick(interval), [this] { tick(); });
  channel_.beat(handlers_.has_room());
  flush();

  const std::string then = redial_problem_.empty() ? "" : "; then: " + redial_problem_;
  if (closed_at_ && now > *closed_at_ + kRedialLease) {
    return change(LinkState::lost,
                  {Problem::host_lost, "the connection closed and could not be made again" + then});
  }
  if (now >
      last_heard_ + leases_.silence() + (has_gone_ && dialer_.is_contained() ? kContainerRemoval : 0ms)) {
    return change(LinkState::lost, {Problem::host_lost,
                                    fmt::format("it has been silent for {} (`timeouts.host`)",
                                                format_duration(leases_.host_timeout)),
                                    "", Failure::Next::give_up, true});
  }
  // After its last word, the link stays open until the agent's container has been removed.
  if (state_ == LinkState::up && !has_gone_ && now > last_heard_ + 2 * interval) {
    change(LinkState::quiet, {.reason = "it has fallen silent"});
    if (!is_over(state_) && !dialer_.busy() && !dialer_.has_one_life()) dialer_.redial();
  }
}

}  // namespace tpurun
