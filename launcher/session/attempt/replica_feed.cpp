#include "launcher/session/attempt/replica_feed.h"

#include <utility>

namespace tpurun {

void ReplicaFeed::begin() {
  const RunState& state = record_.state;
  if (has_replica())
    links_[0].send(StartReplica{detached::encode_plan(plan_), state.run.id, state.run.started, state.origin});
}

void ReplicaFeed::record(const detached::ReplicatedEvent& entry) {
  if (!has_replica()) return;
  unsent_.push_back(entry);
  // Only these are always small enough to share a frame.
  const auto* report = entry.event ? std::get_if<FromAgent>(&*entry.event) : nullptr;
  if (report != nullptr && std::holds_alternative<Activity>(report->report) && unsent_.size() < 64) return;
  links_[0].send(Replicate{detached::encode_events(std::exchange(unsent_, {}))});
}

ReplicaFeed::HostFacts ReplicaFeed::facts_of(const std::string& name, const Prepared& prepared) {
  PeerAddress address{.port = prepared.voter_port, .network = prepared.network};
  for (const HostAddress& each : prepared.addresses) address.addresses.push_back(each.address);
  return {prepared.spool, {name, std::move(address), prepared.replica_port, prepared.inventory.server}};
}

void ReplicaFeed::note(int host, const Report& report) {
  const auto index = static_cast<size_t>(host);
  if (const auto* prepared = std::get_if<Prepared>(&report))
    hosts_[index] = facts_of(plan_.hosts[index].name, *prepared);
  const auto* tried = std::get_if<ReplicaTried>(&report);
  if (tried == nullptr || trials_awaited_ == 0) return;
  if (!tried->trouble.empty()) trial_trouble_ = plan_.hosts[index].name + ": " + tried->trouble;
  if (--trials_awaited_ > 0 || layout_ == nullptr) return;
  if (!trial_trouble_.empty()) return refuse_to_detach(trial_trouble_);
  if (!settle(true)) return refuse_to_detach("cannot write in " + record_.directory.path());
  was_asked_ = true;
  hand_over();
}

void ReplicaFeed::send(size_t host, const Order& order) {
  host < links_.size() ? links_[host].send(order) : spares_.send(static_cast<int>(host), order);
}

void ReplicaFeed::tell_address(bool is_trial) {
  for (size_t i = 0; i < links_.size(); ++i)
    links_[i].send(ReplicaAddress{static_cast<int>(i),
                                  {layout_->hosts[i].master_address},
                                  hosts_[0].member.replica_port,
                                  detached::replica_key(plan_, 0),
                                  hosts_[i].spool,
                                  is_trial});
}

/// The voters are the job's hosts, and the spares that stand by at this moment.
void ReplicaFeed::commission(bool is_confirmed) {
  RunState& state = record_.state;
  std::vector<HostFacts> facts;
  voters_.clear();
  for (size_t i = 0; i < plan_.hosts.size() + plan_.spares.size(); ++i) {
    const std::optional<Prepared>& spare =
        i < hosts_.size() ? std::nullopt : spares_.prepared(static_cast<int>(i));
    if (i >= hosts_.size() && !spare) continue;
    facts.push_back(spare ? facts_of(plan_.host_or_spare(i).name, *spare) : hosts_[i]);
    voters_.push_back(i);
    state.voters.push_back({plan_.host_or_spare(i), facts.back().spool});
  }
  const run::Ledger ledger{
      {{plan_.attempt, run::seats_of(plan_), state.origin}}, state.history(), is_confirmed};
  JoinVoters order{detached::encode_whole_plan(listed_), encode_ledger(ledger), state.run.id};
  order.started = state.run.started;
  order.now = record_.now();
  for (const HostFacts& each : facts) order.members.push_back(each.member);
  for (order.self = 0; order.self < facts.size(); ++order.self) {
    order.spool = facts[order.self].spool;
    send(voters_[order.self], order);
  }
}

/// From now on the run goes on if tpurun falls silent.
bool ReplicaFeed::settle(bool is_confirmed) {
  RunState& state = record_.state;
  state.spools.clear();
  for (const HostFacts& host : hosts_) state.spools.push_back({host.spool});
  state.events_read = 0;
  state.gaps.clear();
  state.voters.clear();
  state.round = 0;
  state.is_handed_over = false;
  if (plan_.has_voters()) commission(is_confirmed);
  if (!save_detachment(record_.directory.path(), state)) {
    const int reason = errno;
    for (const size_t host : std::exchange(voters_, {})) send(host, JoinVoters{});
    record_.say({Notice::Level::warning,
                 {.kind = Problem::not_detached,
                  .message = "the job cannot go on without tpurun, which cannot write in " +
                             record_.directory.path() + ": " + error_text(reason)}});
    return false;
  }
  tell_address(false);
  return is_standing_by_ = true;
}

void ReplicaFeed::arrange(const Layout& layout) {
  if (std::exchange(layout_, &layout) != nullptr || !plan_.may_detach()) return;
  if (settle(plan_.detach) && plan_.detach) hand_over();
}

void ReplicaFeed::try_to_detach() {
  if (!has_replica())
    return refuse_to_detach("a job that is started through srun cannot go on without tpurun");
  if (plan_.stdin_rank) return refuse_to_detach("the job reads tpurun's stdin");
  if (layout_ == nullptr || trials_awaited_ > 0 || has_handed_over_) return;
  trials_awaited_ = links_.size();
  trial_trouble_.clear();
  tell_address(true);
}

void ReplicaFeed::refuse_to_detach(const std::string& why) {
  record_.say("the job stays attached: " + why);
  replace_file(record_.directory.path() + run_file::kNotDetached, why);
}

void ReplicaFeed::cancel() {
  is_standing_by_ = false;
  layout_ = nullptr;
  for (const size_t host : std::exchange(voters_, {})) send(host, JoinVoters{});
}

void ReplicaFeed::hand_over() {
  has_handed_over_ = record_.state.is_handed_over = true;
  save_detachment(record_.directory.path(), record_.state);
  for (Link& link : links_) link.send(HandOver{});
  spares_.dismiss([this](int host) { return std::ranges::count(voters_, static_cast<size_t>(host)) > 0; });
  for (const size_t host : voters_) {
    if (host >= links_.size()) send(host, HandOver{});
  }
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
