#include "launcher/run/handover/takeback.h"

namespace tpurun::run {

VotersView view_voters(const std::vector<std::optional<VoterRecord>>& records, const Plan& plan, bool invites,
                       const LedgerCodec& codec) {
  using enum VoterRecord::Life;
  VotersView view;
  const PaxosRecord none;
  const PaxosRecord* newest = &none;
  const PaxosRecord* chosen = &none;
  std::map<VoterRecord::Life, size_t> counts;
  for (size_t i = 0; i < records.size(); ++i) {
    const std::optional<VoterRecord>& record = records[i];
    if (!record) continue;
    ++counts[record->life];
    if (record->life < down && invites) view.inviter = i;
    if (record->stored.version > newest->version) newest = &record->stored;
    if (record->stored.is_chosen && record->stored.version > chosen->version) chosen = &record->stored;
  }
  const size_t majority = (records.size() / 2) + 1;
  const size_t left = records.size() - counts[resigned];
  view.ledger = codec.decode(chosen->value);
  view.may_go_on = left >= majority && !(view.ledger && view.ledger->is_final);
  // One that has resigned has whatever was chosen, though it may not have heard that it was.
  if (!view.may_go_on && newest->version > chosen->version) view.ledger = codec.decode(newest->value);
  if (!view.may_go_on) view.inviter.reset();
  view.are_heard = counts[backed] > 0;
  const size_t usable = left - (view.inviter ? 0 : counts[down]);
  // Only tpurun can take another host from the queue.
  const bool wants_free_host =
      plan.queue.hosts > 0 && counts[backed] + counts[alone] + counts[down] < plan.fewest_hosts();
  view.are_stuck = usable - counts[alone] < majority || usable < plan.fewest_hosts() || wants_free_host;
  return view;
}

RoundView view_round(const std::vector<std::optional<SpoolRecord>>& records, size_t round,
                     const VotersView& voters) {
  const bool has_round = voters.ledger && voters.ledger->rounds.size() == round + 1;
  Seen seen{.ending = has_round ? voters.ledger->rounds.back().ending : std::nullopt,
            .was_stopped = voters.ledger && voters.ledger->was_stopped};
  bool is_any_live = false;
  bool has_lost_chief = false;
  for (const std::optional<SpoolRecord>& record : records) {
    if (!record) continue;
    if (!seen.ending) seen.ending = record->result;
    is_any_live = is_any_live || record->is_live;
    has_lost_chief = has_lost_chief || record->has_lease_expired;
  }
  if (seen.ending) {
    seen.sight = Sight::ended;
  } else if (const std::optional<SpoolRecord>& chief = records.at(0)) {
    seen.sight = chief->is_live ? Sight::running : Sight::vanished;
  } else {
    seen.sight = !has_lost_chief ? Sight::unreachable : is_any_live ? Sight::running : Sight::chief_lost;
  }
  if (!voters.may_go_on || seen.sight == Sight::running || seen.sight == Sight::unreachable) return {seen};
  // What becomes of the run is for the voters to say, for as long as they can.
  return {{voters.are_heard || voters.are_stuck ? Sight::running : Sight::unreachable, std::nullopt,
           "too few of the hosts that would restart the job can be reached"},
          voters.are_stuck};
}

}  // namespace tpurun::run
