#include "launcher/session/attempt/replica_feed.h"

namespace tpurun {

void ReplicaFeed::begin() {
  const Journal& journal = record_.journal;
  if (has_replica())
    hosts_.link(0).send(StartReplica{detached::encode_plan(plan_), journal.run.id, journal.run.started,
                                     journal.state.origin});
}

void ReplicaFeed::record(const detached::ReplicatedEvent& entry) {
  if (!has_replica()) return;
  unsent_.push_back(entry);
  // Only these are always small enough to share a frame.
  const auto* report = entry.event ? std::get_if<FromAgent>(&*entry.event) : nullptr;
  if (report != nullptr && std::holds_alternative<Activity>(report->report) && unsent_.size() < 64) return;
  hosts_.link(0).send(Replicate{detached::encode_events(std::exchange(unsent_, {}))});
}

ReplicaFeed::HostFacts ReplicaFeed::facts_of(const std::string& name, const Prepared& prepared) {
  PeerAddress address{mapped(prepared.addresses, &HostAddress::address), prepared.voter_port,
                      prepared.network};
  return {prepared.spool, {name, std::move(address), prepared.replica_port, prepared.inventory.server}};
}

void ReplicaFeed::note(size_t host, const Report& report) {
  if (const auto* prepared = std::get_if<Prepared>(&report))
    facts_[host] = facts_of(plan_.hosts[host].name, *prepared);
  const auto* tried = std::get_if<ReplicaTried>(&report);
  if (tried == nullptr || trials_awaited_ == 0) return;
  if (!tried->trouble.empty()) trial_trouble_ = plan_.hosts[host].name + ": " + tried->trouble;
  if (--trials_awaited_ > 0 || layout_ == nullptr) return;
  if (!trial_trouble_.empty()) return refuse_to_detach(trial_trouble_);
  if (!stand_by(true)) return refuse_to_detach("cannot write in " + record_.directory.path());
  hand_over();
}

std::map<size_t, ReplicaFeed::HostFacts> ReplicaFeed::list_ready() const {
  std::map<size_t, HostFacts> ready;
  for (size_t i = 0; i < facts_.size(); ++i) ready[i] = facts_[i];
  for (size_t i = facts_.size(); i < hosts_.size(); ++i) {
    if (const std::optional<Prepared>& spare = spares_.prepared(i))
      ready[i] = facts_of(plan_.host_or_spare(i).name, *spare);
  }
  return ready;
}

void ReplicaFeed::tell_address(bool is_trial) {
  for (size_t i = 0; i < facts_.size(); ++i)
    hosts_.link(i).send(ReplicaAddress{static_cast<int>(i),
                                       {layout_->hosts[i].master_address},
                                       facts_[0].address.replica_port,
                                       detached::replica_key(plan_, 0),
                                       facts_[i].spool,
                                       is_trial});
}

void ReplicaFeed::name_voters(bool is_confirmed) {
  Journal& journal = record_.journal;
  const run::Ledger ledger{
      {{plan_.attempt, run::seats_of(plan_), journal.state.origin}}, journal.state.history, is_confirmed};
  JoinVoters order{detached::encode_whole_plan(listed_), encode_ledger(ledger), journal.run.id};
  order.started = journal.run.started;
  order.now = record_.now();
  voters_.clear();
  for (const auto& [host, facts] : list_ready()) {
    voters_.push_back(host);
    journal.voters.push_back({plan_.host_or_spare(host), facts.spool});
    order.voters.push_back(facts.address);
  }
  for (order.self = 0; order.self < voters_.size(); ++order.self) {
    order.spool = journal.voters[order.self].spool;
    hosts_.link(voters_[order.self]).send(order);
  }
}

/// From now on the run goes on if tpurun falls silent.
bool ReplicaFeed::stand_by(bool is_confirmed) {
  Journal& journal = record_.journal;
  journal.spools.clear();
  for (const HostFacts& host : facts_) journal.spools.push_back({host.spool});
  journal.events_read = 0;
  journal.gaps.clear();
  journal.voters.clear();
  journal.round = 0;
  journal.state.phase = run::Phase::replicated;
  if (plan_.has_voters()) name_voters(is_confirmed);
  is_standing_by_ = record_.commit();
  if (is_standing_by_) {
    tell_address(false);
    return true;
  }
  const std::string reason = error_text(errno);
  journal.state.phase = run::Phase::supervised;
  for (const size_t host : std::exchange(voters_, {})) hosts_.link(host).send(JoinVoters{});
  record_.say(
      Notice::warning(Problem::not_detached, "the job cannot go on without tpurun, which cannot write in " +
                                                 record_.directory.path() + ": " + reason));
  return false;
}

void ReplicaFeed::arrange(const Layout& layout) {
  const bool is_first = layout_ == nullptr;
  layout_ = &layout;
  if (is_first && plan_.has_voters()) {
    const std::map<size_t, HostFacts> ready = list_ready();
    const auto addresses = mapped(values_of(ready), &HostFacts::address);
    for (size_t place = 0; const auto& entry : ready) {
      if (ready.size() > 1)
        hosts_.link(entry.first)
            .send(copying_for(addresses, place++, record_.journal.run.id, plan_.peer_key));
    }
  }
  if (is_first && plan_.may_detach() && stand_by(plan_.detach) && plan_.detach) hand_over();
  if (record_.directory.ownership.is_asked(RunRequest::detach) && trials_awaited_ == 0 && !has_handed_over_)
    try_to_detach();
}

void ReplicaFeed::try_to_detach() {
  if (!has_replica())
    return refuse_to_detach("its hosts are only had from " + plan_.provider().name +
                            " while this tpurun lives");
  if (plan_.stdin_rank) return refuse_to_detach("the job reads tpurun's stdin");
  trials_awaited_ = facts_.size();
  trial_trouble_.clear();
  tell_address(true);
}

void ReplicaFeed::refuse_to_detach(const std::string& why) {
  record_.say("the job stays attached: " + why);
  record_.directory.ownership.answer(RunRequest::detach, why);
}

void ReplicaFeed::cancel() {
  is_standing_by_ = false;
  layout_ = nullptr;
  for (const size_t host : std::exchange(voters_, {})) hosts_.link(host).send(JoinVoters{});
}

void ReplicaFeed::hand_over() {
  has_handed_over_ = true;
  was_asked_ = !plan_.detach && record_.directory.ownership.is_asked(RunRequest::detach);
  hosts_.stop_redialling();
  for (size_t host = 0; host < hosts_.size(); ++host)
    hosts_.link(host).send(host < facts_.size() || has(voters_, host) ? Order(HandOver{}) : Exit{});
}

bool ReplicaFeed::yield_to_replica() {
  if (!is_standing_by_ || has_handed_over_) return false;
  record_.say(
      "tpurun was away or cut off for longer than `timeouts.host`; the run goes on detached "
      "(`on_disconnect`)");
  hand_over();
  return true;
}

}  // namespace tpurun
