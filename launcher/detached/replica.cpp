#include "launcher/detached/replica.h"

#include "launcher/detached/replication.h"
#include "launcher/detached/spool.h"
#include "launcher/protocol/fields.h"
#include "launcher/protocol/preparation.h"

#include "resolver/frameworks/environment.h"

namespace tpurun::detached {

namespace {

constexpr Duration kResultTimeout = 2s;
constexpr size_t kReserveBytes = size_t{1} << 20;

}  // namespace

Replica::Replica(const StartReplica& order, Ownership& spool)
    : spool_(spool),
      plan_(decode_plan(order.plan)),
      run_{order.run_id, plan_.name, order.started},
      supervisor_(plan_, order.run_id),
      run_origin_(order.origin),
      peers_(plan_.hosts.size()),
      begins_(order.begins),
      unfetched_(order.unfetched) {
  if (begins_) origin_ = monotonic_now();
  if (begins_) folded_hosts_ = folded_hosts(plan_);
  run_.attempts = plan_.attempt + 1;
  run_.git = plan_.git;
  run_.command = plan_.command;
  note_hosts(run_, plan_);
}

void Replica::follow(const Replicate& journal) {
  for (const auto& [at, event] : decode_events(journal.entries)) {
    origin_ = monotonic_now() - at;
    if (event) {
      if (const auto* report = std::get_if<FromAgent>(&*event))
        ++peers_.at(static_cast<size_t>(report->host)).reports_heard;
      supervisor_.observe(*event, at);
      continue;
    }
    for (const Action& action : supervisor_.decide(at)) {
      // An agent that knows of the replica has had every Start, so those are only counted.
      if (const auto* launch = std::get_if<Launch>(&action))
        peers_.at(static_cast<size_t>(launch->host)).orders.add(Start{});
      if (const auto* send = std::get_if<Send>(&action))
        peers_.at(static_cast<size_t>(send->host)).orders.add(send->order);
    }
  }
  for (Peer& peer : peers_) peer.orders.forget_before(monotonic_now() - leases_.backlog());
}

void Replica::listen(const ReplicaAddress& order) {
  settings_ = order;
  listener_.emplace(order.port, order.key, [this](const peer::ConnectionPtr& caller, std::string_view hello) {
    admit(caller, fields::decode<PeerHello>(hello));
  });
}

void Replica::take_over() {
  for (Peer& peer : peers_) peer.link.lease = {leases_, monotonic_now()};
  reserve_ = reserve_room(settings_.spool, kReserveBytes);
  events_.emplace(settings_.spool, plan_).set_origin(run_origin_);
  for (size_t host = 0; host < peers_.size() && !begins_; ++host)
    observe(LinkChanged{static_cast<int>(host), LinkState::quiet, Problem::none, "", "", true});
}

void Replica::observe(const Event& event) {
  if (events_) events_->record(now(), event);
  supervisor_.observe(event, now());
  has_news_ = true;
}

void Replica::change(size_t host, LinkState state, const std::string& reason) {
  Peer& peer = peers_[host];
  if (is_over(peer.state) || peer.state == state) return;
  peer.state = state;
  const bool was_heard = peer.link.lease.was_heard();
  observe(LinkChanged{static_cast<int>(host), state, Problem::host_lost, reason, "",
                      state == LinkState::up && !was_heard, was_heard});
}

void Replica::send(size_t host, const Order& order) {
  Peer& peer = peers_[host];
  Order complete = order;
  if (auto* prepare = std::get_if<Prepare>(&complete)) add_unfetched(*prepare, unfetched_);
  peer.link.lease.was_heard() ? peer.link.post(encode(complete)) : peer.orders.add(complete);
}

void Replica::launch(const Launch& action) {
  Start order = action.order;
  const auto host = static_cast<size_t>(action.host);
  order.variables = task_variables(plan_, supervisor_.layout(), host, number(order.task), folded_hosts_);
  send(host, order);
}

void Replica::decide() {
  has_news_ = false;
  for (const Action& action : supervisor_.decide(now())) {
    if (events_) events_->record(now(), action);
    if (const auto* sent = std::get_if<Send>(&action)) send(static_cast<size_t>(sent->host), sent->order);
    if (const auto* launched = std::get_if<Launch>(&action)) launch(*launched);
    if (const auto* hang_up = std::get_if<HangUp>(&action))
      peers_[static_cast<size_t>(hang_up->host)].state = LinkState::lost;
    if (std::holds_alternative<AskFate>(action)) observe(HostFate{});  // Only tpurun has the credentials.
    run_.length = run_origin_ + now();
    if (const auto* live = std::get_if<LiveStatus>(&action))
      spool_.answer(live->request(), describe_live_status(run_, *live, supervisor_.summary()));
  }
  if (events_) events_->flush();
  if (const std::optional<Ending> ending = supervisor_.ending()) keep_result(*ending);
}

void Replica::keep_result(const Ending& ending) {
  ended_at_ = monotonic_now();
  result_ = {encode_ending(ending)};
  reserve_.reset();
  commit_file(settings_.spool + kResult, result_.bytes);
  for (size_t host = 0; host < peers_.size(); ++host) {
    const bool keeps = host > 0 && host < kResultCopies && peers_[host].state == LinkState::closed &&
                       result_.bytes.size() < Channel::kLargestMessage - 64;
    keeps ? peers_[host].link.post(encode(Order(result_))) : peers_[host].link.detach();
  }
}

Time Replica::confirmed_at() const {
  Time latest = peers_.size() > 1 ? Time{} : kNever;
  for (const Peer& peer : peers_ | std::views::drop(1))
    latest = std::max(latest, peer.state == LinkState::closed ? kNever : peer.link.confirmed_at());
  return latest;
}

bool Replica::is_done() const {
  const auto is_attached = [](const Peer& peer) { return peer.link.attached(); };
  return ended_at_ && (monotonic_now() >= *ended_at_ + kResultTimeout || none_of(peers_, is_attached));
}

void Replica::admit(const peer::ConnectionPtr& caller, const PeerHello& hello) {
  if (!events_ || hello.host >= peers_.size() || is_over(peers_[hello.host].state)) return;
  Peer& peer = peers_[hello.host];
  if (!peer.link.lease.was_heard()) {
    peer.link.post(encode(Order(ReplicaHeard{peer.reports_heard})));
    const bool has_all = peer.orders.resume_after(hello.orders_obeyed,
                                                  [&](const Order& order) { peer.link.post(encode(order)); });
    change(hello.host, has_all ? LinkState::up : LinkState::lost,
           has_all ? "from the chief" : "it had been cut off from tpurun for too long");
  }
  peer.link.attach(caller, [this, host = hello.host](std::string_view message) {
    const Report report = decode_report(message);
    observe(FromAgent{static_cast<int>(host), report});
    if (std::holds_alternative<Bye>(report)) change(host, LinkState::closed);
  });
}

void Replica::watch_peer(Poller& poller, size_t host) {
  Peer& peer = peers_[host];
  // An agent that has said its last word exits as soon as its link closes.
  if (peer.state == LinkState::closed && host > 0 && host < kResultCopies) return;
  if (is_over(peer.state)) return peer.link.detach();
  peer.link.hang_up_if_silent(poller);
  const run::Lease& lease = peer.link.lease;
  poller.due(lease.hang_up_at());
  if (!poller.due(lease.end())) return change(host, lease.state(poller.now()), "it has fallen silent");
  change(host, LinkState::lost,
         lease.was_heard()
             ? "it has been silent for " + format_duration(leases_.host_timeout) + " (`timeouts.host`)"
             : "it did not reach the chief on port " + std::to_string(settings_.port) +
                   (begins_ ? "" : " when the run was detached"));
}

void Replica::watch(Poller& poller) {
  if (!events_) return listener_ ? listener_->watch(poller) : void();
  if (!ended_at_) supervise(poller);
  if (ended_at_) poller.due(*ended_at_ + kResultTimeout);
  for (Peer& peer : peers_) peer.link.watch(poller, leases_.heartbeat);
  if (listener_ && !ended_at_) listener_->watch(poller);
}

void Replica::supervise(Poller& poller) {
  for (size_t host = 0; host < peers_.size(); ++host) watch_peer(poller, host);
  const auto is_due = [&] { return poller.due(origin_ + supervisor_.deadline().value_or(kNever)); };
  for (bool first = true; !ended_at_ && (has_news_ || (is_due() && first)); first = false) decide();
}

}  // namespace tpurun::detached
