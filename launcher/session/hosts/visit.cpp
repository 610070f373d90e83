#include "launcher/session/hosts/visit.h"

#include <fmt/core.h>

#include <utility>

#include "base/interruption.h"
#include "launcher/protocol/container.h"

namespace tpurun {
namespace {

constexpr Duration kSignalPoll = 50ms;

}  // namespace

Visit::Visit(const Plan& plan, AgentImages agent, To where, bool carries_bulk)
    : context_{loop_, plan, agent, where == To::workplace, carries_bulk},
      hosts_(plan.hosts.size(), {.is_awaited = true}),
      awaited_(hosts_.size()) {
  const std::string agents = random_word(16);
  for (size_t i = 0; i < hosts_.size(); ++i) {
    Guest& host = hosts_[i];
    const auto hear = [this, &host, i](Report report) {
      if (const auto* refused = std::get_if<Refused>(&report); refused != nullptr && !host.trouble)
        host.trouble = *refused;
      if (!leaving_) on_report(i, report);
      if (const auto* read = std::get_if<FilesRead>(&report); read != nullptr && on_streamed_)
        return on_streamed_(i, *read);
      if (leaving_ || (report.index() != wanted_ && !std::holds_alternative<Refused>(report))) return;
      host.reply = std::move(report);
      settle(host);
    };
    const auto on_change = [this, &host](LinkState state, const Failure& why) {
      if (is_over(state) && !host.trouble)
        host.trouble = {why.kind, why.reason.empty() ? "its agent has exited" : why.reason, why.hint};
      if (std::exchange(host.state, state) == LinkState::dialing || is_over(state)) settle(host);
    };
    links_.emplace_back(context_, plan.hosts[i], fmt::format("{}-{}", agents, i),
                        Link::Handlers{hear, on_change, [] { return true; }});
  }
  for (Link& link : links_) link.open();
  await(kNever, true);  // A link has its own deadline for coming up.
  pause_for(0ms);
}

Visit::~Visit() {
  leaving_ = true;
  on_streamed_ = nullptr;
  awaited_ = 0;
  for (size_t i = 0; i < hosts_.size(); ++i) {
    hosts_[i].is_awaited = reached(i);
    awaited_ += reached(i) ? 1U : 0U;
    links_[i].send(Quit{});
  }
  await(kAfterQuit + (context_.enters_container ? removal_time(context_.plan) : 0ms), false);
}

void Visit::settle(Guest& host) {
  if (std::exchange(host.is_awaited, false) && --awaited_ == 0) loop_.stop();
}

void Visit::await(Duration timeout, bool interruptible) {
  Timer timer(loop_);
  const Time deadline = monotonic_now() + timeout;
  while (awaited_ > 0 && monotonic_now() < deadline && (!interruptible || noted_stop_signal() == 0)) {
    timer.set(kSignalPoll, [this] { loop_.stop(); });
    loop_.run();
  }
}

void Visit::stream(const OrderFor& order_for, size_t window,
                   const std::function<void(size_t host, const FilesRead&)>& take, Duration timeout) {
  std::vector<size_t> under_way(hosts_.size());
  const auto refill = [&](size_t host) {
    for (std::optional<Order> order; under_way[host] < window && (order = order_for(host)); ++under_way[host])
      links_[host].send(*order);
    if (under_way[host] == 0) settle(hosts_[host]);
  };
  on_streamed_ = [&](size_t host, const FilesRead& answer) {
    if (under_way[host] == 0) return;
    --under_way[host];
    take(host, answer);
    refill(host);
  };
  awaited_ = 0;
  for (size_t i = 0; i < hosts_.size(); ++i) {
    hosts_[i].is_awaited = reached(i);
    awaited_ += reached(i) ? 1U : 0U;
    if (reached(i)) refill(i);
  }
  for (const Time began = monotonic_now(); awaited_ > 0 && noted_stop_signal() == 0;
       await(kSignalPoll, true)) {
    for (size_t i = 0; i < hosts_.size(); ++i) {
      if (!hosts_[i].is_awaited || monotonic_now() < std::max(began, links_[i].moved_at()) + timeout)
        continue;
      hosts_[i].trouble = {Problem::stall,
                           "nothing came for " + format_duration(timeout) + " (`timeouts.stall`)"};
      under_way[i] = 0;
      settle(hosts_[i]);
    }
  }
  on_streamed_ = nullptr;
  pause_for(0ms);
}

std::optional<Report> Visit::await_moving(size_t host, size_t wanted, Duration timeout) {
  wanted_ = wanted;
  hosts_[host].is_awaited = reached(host);
  awaited_ = reached(host) ? 1 : 0;
  for (const Time began = monotonic_now();
       awaited_ > 0 && monotonic_now() < std::max(began, links_[host].moved_at()) + timeout; pause_for(0ms))
    await(kSignalPoll, true);
  return std::exchange(hosts_[host].reply, std::nullopt);
}

std::vector<std::optional<Report>> Visit::gather(const OrderFor& order_for, size_t wanted, Duration timeout) {
  wanted_ = wanted;
  awaited_ = 0;
  for (size_t i = 0; i < hosts_.size(); ++i) {
    hosts_[i].reply.reset();
    hosts_[i].is_awaited = false;
    const std::optional<Order> order = reached(i) ? order_for(i) : std::nullopt;
    if (!order) continue;
    hosts_[i].is_awaited = true;
    ++awaited_;
    links_[i].send(*order);
  }
  await(timeout, true);
  pause_for(0ms);
  std::vector<std::optional<Report>> replies;
  for (Guest& host : hosts_) {
    if (host.is_awaited && !host.trouble)
      host.trouble = {Problem::stall, "it gave no answer within " + format_duration(timeout),
                      "try `activate` at a prompt on that host"};
    replies.push_back(std::move(host.reply));
  }
  return replies;
}

}  // namespace tpurun
