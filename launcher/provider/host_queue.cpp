#include "launcher/provider/host_queue.h"

#include <fmt/core.h>

#include "base/interruption.h"
#include "base/owner_lock.h"

namespace tpurun {

HostQueue::HostQueue(Fleet& fleet, Plan plan, std::string place)
    : fleet_(fleet),
      plan_(std::move(plan)),
      place_(std::move(place)),
      held_(hold_file(place_)),
      candidates_(plan_.hosts.size() + (plan_.queue.hosts == 0 ? plan_.spares.size() : 0)),
      needed_(plan_.queue.hosts > 0 ? std::min(static_cast<size_t>(plan_.queue.hosts), candidates_.size())
                                    : candidates_.size()) {}

HostQueue::~HostQueue() {
  const Fleet::Turn turn(fleet_);
  ticker_.reset();
  hosts_.reset();
}

void HostQueue::hear(size_t host, const Report& report) {
  const auto* seen = std::get_if<QueueSeen>(&report);
  if (seen == nullptr) return;
  candidates_[host].is_asked = false;
  Strings& ahead = candidates_[host].seen.emplace(*seen).ahead;
  // An earlier run of this machine counts at once, though it may not have logged in yet.
  for (const Waiter& waiter : earlier_) {
    if (std::ranges::binary_search(waiter.hosts, place_name(plan_.host_or_spare(host))))
      ahead.push_back(waiter.ticket);
  }
  std::ranges::sort(ahead);
  settle();
}

void HostQueue::on_change(size_t host, LinkState state) {
  Candidate& own = candidates_[host];
  const bool is_up = !is_over(state);
  if (state == LinkState::quiet) own.seen.reset();
  if (is_up && own.is_up) return;
  // A link that has worked is waited for, since it may only be this machine that has slept.
  own = {is_up, !is_up && !own.is_up, false, own.is_chosen, own.is_kept};
  is_up ? ask(host) : settle();
}

void HostQueue::ask(size_t host) {
  Candidate& own = candidates_[host];
  if (!own.is_up || own.is_asked || !hosts_) return;
  own.is_asked = true;
  hosts_->link(host).send(HoldTickets{ticket_of(place_), followers_, !taken_, own.is_chosen});
}

void HostQueue::tick() {
  earlier_ = taken_ ? std::vector<Waiter>{} : waiters_before(place_);
  followers_ = tickets_beside(place_);
  std::erase_if(followers_, [own = ticket_of(place_)](const std::string& ticket) { return ticket <= own; });
  for (size_t i = 0; i < candidates_.size(); ++i) ask(i);
  if (ticker_) ticker_->set(taken_ ? 200ms : 100ms, [this] { tick(); });
}

/// A host that is out of reach counts as free only if the run cannot do without it. The attempt then says
/// what is wrong.
void HostQueue::choose() {
  const auto free = static_cast<size_t>(std::ranges::count_if(candidates_, &Candidate::is_free));
  const auto reachable =
      static_cast<size_t>(std::ranges::count(candidates_, false, &Candidate::is_out_of_reach));
  const auto is_awaited = [](const Candidate& each) {
    return each.is_kept && !each.is_free() && !each.is_out_of_reach;
  };
  if (free < std::min(needed_, reachable) || any_of(candidates_, is_awaited)) {
    const auto busy =
        std::ranges::find_if(candidates_, [](const Candidate& each) { return each.seen && !each.is_free(); });
    if (busy != candidates_.end())
      news_ = fmt::format("queued behind {} on {}", run_of(busy->seen.value_or(QueueSeen{}).ahead.back()),
                          plan_.host_or_spare(static_cast<size_t>(busy - candidates_.begin())).name);
    return;
  }
  const auto choose_among = [this](const auto& will_do) {
    auto chosen = static_cast<size_t>(std::ranges::count(candidates_, true, &Candidate::is_chosen));
    for (Candidate& each : candidates_) {
      if (each.is_chosen || chosen == needed_ || !std::invoke(will_do, each)) continue;
      each.is_chosen = true;
      ++chosen;
    }
  };
  choose_among(&Candidate::is_free);
  choose_among(&Candidate::is_out_of_reach);
  is_taking_ = true;
  for (size_t i = 0; i < candidates_.size(); ++i) {
    if (candidates_[i].is_chosen) candidates_[i].seen.reset();
    ask(i);
  }
}

void HostQueue::settle() {
  if (taken_) return;
  if (!is_taking_) choose();
  if (!is_taking_) return;
  Strings names;
  std::string trouble;
  bool is_complete = true;
  for (size_t i = 0; i < candidates_.size(); ++i) {
    const Candidate& each = candidates_[i];
    if (!each.is_chosen) continue;
    names.push_back(plan_.host_or_spare(i).name);
    const QueueSeen seen = each.seen.value_or(QueueSeen{});
    if (!seen.trouble.empty())
      trouble = fmt::format("{} is used without its queue, since {}", names.back(), seen.trouble);
    is_taking_ = is_taking_ && (seen.is_taken || seen.ahead.empty());
    is_complete = is_complete && (seen.is_taken || each.is_out_of_reach || !seen.trouble.empty());
  }
  for (Candidate& each : candidates_) each.is_chosen = each.is_kept || (each.is_chosen && is_taking_);
  if (!is_taking_ || !is_complete) return;
  unlink(place_.c_str());
  taken_ = std::move(names);
  news_ = trouble;
  fleet_.loop().stop();
}

std::optional<Strings> HostQueue::take(const Strings& kept, Duration timeout, const Say& say) {
  const Time deadline = monotonic_now() + timeout;
  std::string said;
  const auto tell = [&](const std::string& news) {
    if (!news.empty() && news != said) say(Notice::info(said = news));
  };
  if (const Strings line = tickets_beside(place_); !hosts_ && !line.empty() && line[0] < ticket_of(place_)) {
    tell("queued behind " + run_of(std::ranges::lower_bound(line, ticket_of(place_))[-1]));
    await_front(place_, deadline);
  }
  const Fleet::Turn turn(fleet_);
  if (taken_ && (needed_ == candidates_.size() || kept.size() == needed_)) return taken_;
  taken_.reset();
  is_taking_ = false;
  for (size_t i = 0; i < candidates_.size(); ++i)
    candidates_[i].is_chosen = candidates_[i].is_kept = has(kept, plan_.host_or_spare(i).name);
  if (!hosts_) {
    hosts_.emplace(fleet_, plan_,
                   LinkKind{.is_aside = true, .with_spares = plan_.queue.hosts == 0, .redials_from = 0},
                   HostGroup::Handlers{
                       [this](size_t host, const Report& report) { hear(host, report); },
                       [this](size_t host, LinkState state, const Failure&) { on_change(host, state); }});
    ticker_.emplace(fleet_.loop());
  }
  tick();
  fleet_.await([&] {
    tell(std::exchange(news_, {}));
    return taken_ || monotonic_now() >= deadline || noted_stop_signal() != 0;
  });
  pause_for(0ms);
  return taken_;
}

}  // namespace tpurun
