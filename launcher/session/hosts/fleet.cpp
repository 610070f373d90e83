#include "launcher/session/hosts/fleet.h"

#include <fmt/core.h>

#include "launcher/protocol/container.h"
#include "launcher/session/hosts/host_group.h"
#include "launcher/transport/gateway.h"

namespace tpurun {
namespace {

/// A caller who takes many turns in a row keeps the loop between them.
constexpr Duration kIdleBeforeServing = 10ms;
constexpr Duration kBetweenChecks = 50ms;

}  // namespace

Fleet::Turn::Turn(Fleet& fleet) : fleet_(fleet) {
  if (fleet.turns_++ > 0 || fleet.mutex_.try_lock()) return;
  fleet.is_wanted_ = true;
  fleet.loop_.post([&loop = fleet.loop_] { loop.stop(); });
  fleet.mutex_.lock();
  fleet.is_wanted_ = false;
}

Fleet::Turn::~Turn() {
  if (--fleet_.turns_ == 0) fleet_.mutex_.unlock();
}

void Fleet::serve() {
  std::unique_lock lock(mutex_);
  while (!closed_.wait_for(lock, kIdleBeforeServing, [this] { return is_closed_; })) {
    try {
      if (!is_wanted_) loop_.run();
    } catch (const std::system_error&) {
      continue;  // This machine is short of something. The link that needed it runs into its deadline.
    }
  }
}

Fleet::~Fleet() {
  try {
    dismiss();
  } catch (const std::exception&) {
    errno = 0;  // An agent whose link closes exits by itself.
  }
  {
    const Turn turn(*this);
    is_closed_ = true;
    agents_.clear();
  }
  closed_.notify_all();
  thread_.join();
}

void Fleet::await(const std::function<bool()>& is_done) {
  const Turn turn(*this);
  for (Timer timer(loop_); !is_done(); loop_.run()) timer.set(kBetweenChecks, [this] { loop_.stop(); });
}

std::shared_ptr<Fleet::Agent> Fleet::reach(const std::shared_ptr<Context>& context, size_t host,
                                           const LinkKind& kind) {
  const Plan& plan = context->plan;
  const Host& wanted = plan.host_or_spare(host);
  const Login& login = wanted.login;
  std::shared_ptr<Agent>& agent = agents_[fmt::format(
      "{} {} {} {} {} {} {} {} {} {}", plan.transport.job, wanted.name, wanted.address, login.username,
      login.port.value_or(0), login.cloud.host_key_alias, kind.to_workplace && !plan.container.image.empty(),
      kind.carries_bulk, kind.is_aside, leases_of(plan).heartbeat.count())];
  // A new login tells sooner than a silent link whether the host is there.
  if (const Agent* known = agent.get(); known != nullptr && known->link) {
    const LinkState state = known->link->state();
    if (state == LinkState::up || (!is_over(state) && !known->users.empty())) return agent;
  }

  agent = std::make_shared<Agent>();
  Agent* own = agent.get();
  own->context = context;
  const auto hear = [own](const Report& report) {
    if (size_t& unwanted = own->unwanted[report.index()]; unwanted > 0) return void(--unwanted);
    for (const auto& [group, place] : own->users) group->hear(place, report);
  };
  const auto on_change = [this, own](LinkState state, const Failure& why) {
    own->was_reached = own->was_reached || state == LinkState::up;
    own->last_change = why;
    for (const auto& [group, place] : own->users) group->on_change(place);
    if (own->users.empty()) loop_.stop();
  };
  const auto has_room = [own] { return own->users.empty() || own->users.back().first->handlers_.has_room(); };
  const auto on_progress = [own](const std::string& step, const std::string& progress) {
    for (const auto& [group, place] : own->users) group->handlers_.on_progress(place, step, progress);
  };
  std::optional<DialContext>& dial = context->dial;
  DialContext& shared =
      dial ? *dial : dial.emplace(DialContext{loop_, plan, images_, kind.to_workplace, kind.carries_bulk});
  if (plan.transport.kind == Transport::Kind::pods && !shared.gateway) {
    std::weak_ptr<Gateway>& known = gateways_[plan.transport.pods.group];
    known = shared.gateway = known.expired() ? std::make_shared<Gateway>(loop_, images_) : known.lock();
  }
  own->link.emplace(shared, wanted, random_word(16), Link::Handlers{hear, on_change, has_room, on_progress})
      .open();
  return agent;
}

void Fleet::dismiss(const Exit& order) {
  const Turn turn(*this);
  std::vector<Link*> links;
  Duration timeout = kAfterQuit;
  for (const auto& [key, agent] : agents_) {
    std::optional<Link>& link = agent->link;
    if (!agent->users.empty() || !link) continue;
    link->state() == LinkState::up ? link->send(order) : link->hang_up();
    links.push_back(&*link);
    if (const std::optional<DialContext>& dial = agent->context->dial; dial && dial->enters_container)
      timeout = kAfterQuit + removal_time(agent->context->plan);
  }
  const Time end = monotonic_now() + timeout;
  await([&] { return monotonic_now() >= end || all_of(links, is_over, &Link::state); });
  std::erase_if(agents_, [](const auto& entry) { return entry.second->users.empty(); });
}

}  // namespace tpurun
