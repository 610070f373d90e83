#include "launcher/session/hosts/queueing.h"

#include <fmt/core.h>
#include <unistd.h>
#include <map>

#include "base/interruption.h"
#include "base/owner_lock.h"
#include "launcher/run/roster.h"

namespace tpurun {
namespace {

Plan with_spares_as_hosts(Plan plan) {
  if (plan.queue.hosts == 0) std::ranges::move(plan.spares, std::back_inserter(plan.hosts));
  return plan;
}

}  // namespace

Queueing::Queueing(const Plan& plan, AgentImages agents, std::string place)
    : place_(std::move(place)),
      held_(hold_file(place_)),
      links_(with_spares_as_hosts(plan), agents,
             {[this](size_t host, const Report& report) {
                const auto* seen = std::get_if<QueueSeen>(&report);
                if (seen == nullptr) return;
                guests_[host].is_asked = false;
                add_own_waiters(host, guests_[host].seen.emplace(*seen).ahead);
                settle();
              },
              [this](size_t host, bool is_up) {
                // A link that has worked is waited for, since it may only be this machine that has slept.
                guests_[host] = {is_up, !is_up && !guests_[host].is_up, false, guests_[host].is_chosen};
                is_up ? ask(host) : settle();
              }}),
      guests_(links_.plan().hosts.size()),
      needed_(plan.queue.hosts > 0 ? std::min(static_cast<size_t>(plan.queue.hosts), guests_.size())
                                   : guests_.size()) {}

Queueing::~Queueing() {
  links_.stop();
  unlink(place_.c_str());
}

void Queueing::ask(size_t host) {
  Guest& guest = guests_[host];
  if (!guest.is_up || std::exchange(guest.is_asked, true)) return;
  links_.send(host, HoldTickets{ticket_of(place_), followers_, !taken_, guest.is_chosen});
}

/// An earlier run of this machine counts at once, though it may not have logged in yet.
void Queueing::add_own_waiters(size_t host, Strings& ahead) const {
  const std::string name = place_name(links_.plan().hosts[host]);
  for (const Waiter& waiter : earlier_) {
    if (std::ranges::binary_search(waiter.hosts, name)) ahead.push_back(waiter.ticket);
  }
  std::ranges::sort(ahead);
}

void Queueing::tick() {
  earlier_ = taken_ ? std::vector<Waiter>{} : waiters_before(place_);
  followers_ = tickets_beside(place_);
  std::erase_if(followers_, [own = ticket_of(place_)](const std::string& ticket) { return ticket <= own; });
  for (size_t i = 0; i < guests_.size(); ++i) ask(i);
  ticker_.set(taken_ ? 200ms : 100ms, [this] { tick(); });
}

/// A host that is out of reach counts as free only if the run cannot do without it. The attempt then says
/// what is wrong.
void Queueing::choose() {
  const auto is_free = [](const Guest& guest) { return guest.seen && guest.seen->ahead.empty(); };
  const auto free = static_cast<size_t>(std::ranges::count_if(guests_, is_free));
  const auto reachable = static_cast<size_t>(std::ranges::count(guests_, false, &Guest::is_out_of_reach));
  if (free < std::min(needed_, reachable)) {
    const auto busy = std::ranges::find_if(
        guests_, [](const Guest& guest) { return guest.seen && !guest.seen->ahead.empty(); });
    if (busy == guests_.end()) return;
    const std::scoped_lock lock(mutex_);
    news_ = fmt::format("queued behind {} on {}", run_of(busy->seen.value_or(QueueSeen{}).ahead.back()),
                        links_.plan().hosts[static_cast<size_t>(busy - guests_.begin())].name);
    return;
  }
  size_t chosen = 0;
  for (Guest& guest : guests_) chosen += (guest.is_chosen = chosen < needed_ && is_free(guest)) ? 1U : 0U;
  for (Guest& guest : guests_)
    chosen += chosen < needed_ && guest.is_out_of_reach && !std::exchange(guest.is_chosen, true) ? 1U : 0U;
  is_taking_ = true;
  for (size_t i = 0; i < guests_.size(); ++i) {
    if (guests_[i].is_chosen) guests_[i].seen.reset();
    ask(i);
  }
}

void Queueing::settle() {
  if (taken_) return;
  if (!is_taking_) choose();
  if (!is_taking_) return;
  Strings names;
  std::string trouble;
  bool is_complete = true;
  for (size_t i = 0; i < guests_.size(); ++i) {
    const Guest& guest = guests_[i];
    if (!guest.is_chosen) continue;
    names.push_back(links_.plan().hosts[i].name);
    const QueueSeen seen = guest.seen.value_or(QueueSeen{});
    if (!seen.trouble.empty())
      trouble = fmt::format("{} is used without its queue, since {}", names.back(), seen.trouble);
    is_taking_ = is_taking_ && (seen.is_taken || seen.ahead.empty());
    is_complete = is_complete && (seen.is_taken || guest.is_out_of_reach || !seen.trouble.empty());
  }
  for (Guest& guest : guests_) guest.is_chosen = guest.is_chosen && is_taking_;
  if (!is_taking_ || !is_complete) return;
  unlink(place_.c_str());
  const std::scoped_lock lock(mutex_);
  taken_ = std::move(names);
  news_ = trouble;
}

std::optional<Strings> Queueing::await_hosts(const std::function<void(const std::string&)>& say) {
  const Time deadline = monotonic_now() + links_.plan().queue.wait;
  std::string said;
  if (const Strings line = tickets_beside(place_); !line.empty() && line[0] < ticket_of(place_))
    say(said = "queued behind " + run_of(std::ranges::lower_bound(line, ticket_of(place_))[-1]));
  await_front(place_, deadline);
  links_.loop().post([this] { tick(); });
  links_.start();
  for (; monotonic_now() < deadline; pause_for(10ms)) {
    const std::scoped_lock lock(mutex_);
    if (!news_.empty() && std::exchange(said, news_) != news_) say(news_);
    if (taken_) return taken_;
  }
  return std::nullopt;
}

void keep_hosts(Plan& plan, const Strings& names) {
  if (plan.queue.hosts == 0) return;
  const std::vector<Host> listed = std::exchange(plan.hosts, {});
  std::map<int, int> new_index;
  for (size_t i = 0; i < listed.size(); ++i) {
    if (std::ranges::count(names, listed[i].name) == 0) continue;
    new_index[static_cast<int>(i)] = static_cast<int>(plan.hosts.size());
    plan.hosts.push_back(listed[i]);
  }
  if (plan.hosts.empty())
    throw std::system_error(ENXIO, std::generic_category(),
                            "the hosts that the run has queued for are no longer listed");
  plan.spares.clear();
  std::erase_if(plan.tpu.vms, [&](const Vm& vm) { return std::ranges::count(names, vm.host) == 0; });
  run::move_services(plan.services, new_index);
}

}  // namespace tpurun
