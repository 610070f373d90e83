#include "launcher/session/deputy_feed.h"

#include <utility>

namespace tpurun {

void DeputyFeed::begin() {
  if (!plan_.may_detach()) return;
  const RunState& state = record_.state;
  spools_.resize(plan_.hosts.size());
  links_[0].send(AppointDeputy{deputy::encode_plan(plan_), state.run.id, state.run.started, state.origin});
}

void DeputyFeed::record(const deputy::JournalEntry& entry) {
  if (!plan_.may_detach()) return;
  unsent_.push_back(entry);
  // Only these are always small enough to share a frame.
  const auto* report = entry.event ? std::get_if<FromAgent>(&*entry.event) : nullptr;
  if (report != nullptr && std::holds_alternative<Activity>(report->report) && unsent_.size() < 64) return;
  links_[0].send(Journal{deputy::encode_journal(std::exchange(unsent_, {}))});
}

void DeputyFeed::note(int host, const Prepared& prepared) {
  if (!plan_.may_detach()) return;
  spools_[static_cast<size_t>(host)].folder = prepared.spool;
  if (host == 0) port_ = prepared.deputy_port;
}

void DeputyFeed::arrange(const Layout& layout) {
  if (!plan_.may_detach() || std::exchange(is_arranged_, true)) return;
  RunState& state = record_.state;

  state.spools = spools_;
  state.events_read = 0;
  state.gaps.clear();
  state.is_handed_over = false;
  if (!save_detachment(record_.directory.path(), state)) {
    return record_.say({Notice::Level::warning,
                        {.kind = Problem::not_detached,
                         .message = "the job cannot go on without tpurun, which cannot write in " +
                                    record_.directory.path() + ": " + error_text(errno)}});
  }
  const RunKey key = new_run_key();
  for (size_t i = 0; i < links_.size(); ++i)
    links_[i].send(
        DeputyAddress{static_cast<int>(i), layout.hosts[i].master_address, port_, key, spools_[i].folder});
  has_deputy_ = true;
  if (plan_.detach) hand_over();
}

void DeputyFeed::hand_over() {
  has_handed_over_ = record_.state.is_handed_over = true;
  save_detachment(record_.directory.path(), record_.state);
  for (Link& link : links_) link.send(HandOver{});
}

bool DeputyFeed::yield_to_deputy() {
  if (!has_deputy_ || has_handed_over_) return false;
  record_.say(
      "tpurun was away or cut off for longer than `timeouts.host`; the run goes on detached "
      "(`on_disconnect`)");
  hand_over();
  return true;
}

}  // namespace tpurun
