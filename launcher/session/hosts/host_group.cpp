#include "launcher/session/hosts/host_group.h"

#include <stdexcept>

#include "base/interruption.h"
#include "launcher/sync/sender.h"

namespace tpurun {

HostGroup::HostGroup(Fleet& fleet, const Plan& plan, LinkKind kind, Handlers handlers)
    : fleet_(fleet),
      context_(std::make_shared<Fleet::Context>(Fleet::Context{plan})),
      kind_(kind),
      handlers_(std::move(handlers)) {
  const Fleet::Turn turn(fleet_);
  for (size_t i = 0; i < plan.hosts.size() + (kind.with_spares ? plan.spares.size() : 0); ++i) {
    hosts_.emplace_back(fleet_.loop());
    dial(i);
  }
}

HostGroup::HostGroup(Fleet& fleet, const Plan& plan, LinkKind kind) : HostGroup(fleet, plan, kind, {}) {
  await_logins([](size_t) { return true; });
}

HostGroup::~HostGroup() {
  const Fleet::Turn turn(fleet_);
  for (size_t i = 0; i < size(); ++i) release(i);
  hosts_.clear();
  context_.reset();
}

Link& HostGroup::link(size_t host) {
  std::optional<Link>& link = hosts_[host].agent->link;
  if (!link) throw std::logic_error("the host has not been dialled");
  return *link;
}

void HostGroup::release(size_t host) {
  abandon(host);
  if (hosts_[host].agent) std::erase(hosts_[host].agent->users, std::pair(this, host));
}

void HostGroup::dial(size_t host) {
  release(host);
  Member& member = hosts_[host];
  member.timer.cancel();
  member.agent = fleet_.reach(context_, host, kind_);
  member.agent->users.emplace_back(this, host);
  if (link(host).state() != LinkState::up) return;
  member.agent->last_change = {.reason = "over the link that it had"};
  member.timer.set(0ms, [this, host] { on_change(host); });
}

void HostGroup::hang_up(size_t host) noexcept {
  hosts_[host].timer.cancel();
  if (std::optional<Link>& link = hosts_[host].agent->link) link->hang_up();
}

void HostGroup::stop_redialling() {
  for (size_t i = std::exchange(kind_.redials_from, SIZE_MAX); i < size(); ++i) hosts_[i].timer.cancel();
}

void HostGroup::on_change(size_t host) {
  Member& member = hosts_[host];
  const LinkState state = link(host).state();
  const Failure why = member.agent->last_change;
  const bool redials = host >= kind_.redials_from;
  member.timer.cancel();
  if (redials && state != LinkState::quiet) member.trouble.reset();
  if (is_over(state) && !member.trouble)
    member.trouble = {why.kind, why.reason.empty() ? "its agent has exited" : why.reason, why.hint};
  if (is_over(state) && redials)
    member.timer.set(
        member.agent->was_reached ? 500ms : std::clamp<Duration>(context_->plan.timeouts.host / 4, 1s, 15s),
        [this, host] { dial(host); });
  if (!is_usable(host)) abandon(host);
  handlers_.on_change(host, state, why);
  fleet_.loop().stop();
}

void HostGroup::hear(size_t host, const Report& report) {
  Member& member = hosts_[host];
  const auto* refused = std::get_if<Refused>(&report);
  if (refused != nullptr && !member.trouble) member.trouble = *refused;
  handlers_.on_report(host, report);
  if (member.under_way == 0 || (report.index() != wanted_ && refused == nullptr)) return;
  --member.under_way;
  if (refused == nullptr) take_(host, report);
  if (member.under_way == 0) fleet_.loop().stop();
}

/// The answers may still come, and must not be taken for those to a later question.
void HostGroup::abandon(size_t host) {
  Member& member = hosts_[host];
  if (member.under_way > 0) member.agent->unwanted[wanted_] += std::exchange(member.under_way, 0);
}

bool HostGroup::is_usable(size_t host) {
  const LinkState state = link(host).state();
  return state == LinkState::up || (state == LinkState::quiet && !skips_silent);
}

bool HostGroup::await_logins(const std::function<bool(size_t)>& is_wanted, Duration timeout) {
  const Fleet::Turn turn(fleet_);
  for (size_t i = kind_.redials_from; i < size(); ++i) {
    if (!is_wanted(i) || link(i).state() != LinkState::lost) continue;
    dial(i);
    hosts_[i].trouble.reset();
  }
  const Time end = monotonic_now() + timeout;
  // A link has its own deadline for coming up. One that is dialled again meanwhile is not waited for.
  size_t next = 0;
  fleet_.await([&] {
    while (next < size() &&
           (!is_wanted(next) || hosts_[next].trouble || link(next).state() != LinkState::dialing))
      ++next;
    return next == size() || monotonic_now() >= end || noted_stop_signal() != 0;
  });
  pause_for(0ms);
  return next == size();
}

void HostGroup::exchange(const OrderFor& order_for, size_t wanted, const Take& take,
                         std::optional<Duration> limit, bool counts_bytes) {
  const Duration timeout = limit.value_or(context_->plan.timeouts.stall.value_or(kNever));
  const Fleet::Turn turn(fleet_);
  const auto refill = [&](size_t host) {
    for (std::optional<Order> order; is_usable(host) && (order = order_for(host)); ++hosts_[host].under_way)
      link(host).send(*order);
  };
  wanted_ = wanted;
  take_ = [&](size_t host, const Report& answer) {
    take(host, answer);
    refill(host);
  };
  const Time began = monotonic_now();
  const auto is_settled = [&](size_t host) {
    const Time since = counts_bytes ? std::max(began, link(host).moved_at()) : began;
    if (hosts_[host].under_way == 0 || monotonic_now() < since + timeout) return hosts_[host].under_way == 0;
    abandon(host);
    const Refused late{Problem::stall, "it gave no answer within " + format_duration(timeout),
                       "try `activate` at a prompt on that host"};
    const Refused silent{Problem::stall,
                         "nothing came for " + format_duration(timeout) + " (`timeouts.stall`)"};
    if (!hosts_[host].trouble) hosts_[host].trouble = counts_bytes ? silent : late;
    return true;
  };
  // However it ends, no later answer may reach `take`.
  const AtScopeEnd at_end([this] {
    for (size_t i = 0; i < size(); ++i) abandon(i);
  });
  for (size_t i = 0; i < size(); ++i) refill(i);
  size_t next = 0;
  fleet_.await([&] {
    while (next < size() && is_settled(next)) ++next;
    return next == size() || noted_stop_signal() != 0;
  });
  pause_for(0ms);
}

void HostGroup::set_listener(std::function<void(size_t, const Report&)> listener) {
  const Fleet::Turn turn(fleet_);
  handlers_.on_report = std::move(listener);
}

bool HostGroup::reached(size_t host) {
  const Fleet::Turn turn(fleet_);
  return is_usable(host);
}

std::optional<Refused> HostGroup::trouble(size_t host) {
  const Fleet::Turn turn(fleet_);
  return hosts_[host].trouble;
}

std::string HostGroup::describe_trouble(size_t host) {
  const Refused why = trouble(host).value_or(Refused{.reason = "it does not answer"});
  return context_->plan.hosts[host].name + ": " + why.reason +
         (why.hint.empty() ? "" : "\n  help: " + why.hint);
}

std::string push_tree(Fleet& fleet, HostGroup& host, const Plan& plan, const sync::SourceTree* tree,
                      const std::string& run_id, const Say& say) {
  const Fleet::Turn turn(fleet);
  const Prepare prepare{
      .workdir = plan.workdir, .run_id = run_id, .syncs = tree != nullptr, .ticket = plan.queue.ticket};
  const auto sender = tree != nullptr ? std::make_shared<sync::Sender>(plan, *tree, run_id) : nullptr;
  if (sender) {
    sender->connect([&host](int, const Order& order) { host.link(0).send(order); }, say);
    host.set_listener([sender](size_t, const Report& report) { sender->hear(0, report); });
    host.link(0).send(prepare);
  }
  const std::optional<Prepared> prepared =
      host.ask<Prepared>([&](size_t) { return sender ? sender->begin(0) : prepare; }, {}, true)[0];
  if (prepared) return prepared->workdir;
  throw std::runtime_error(host.describe_trouble(0));
}

}  // namespace tpurun
