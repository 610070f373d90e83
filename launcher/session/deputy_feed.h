// tpurun's part in a run that may go on without it: keeping the chief's deputy up to date, and handing
// over.
#pragma once

#include <deque>

#include "launcher/deputy/journal.h"
#include "launcher/session/run_record.h"
#include "launcher/transport/link.h"
#include "resolver/plan/layout.h"

namespace tpurun {

/// It does nothing for a plan that stops on a disconnect.
class DeputyFeed {
 public:
  DeputyFeed(const Plan& plan, RunRecord& record, std::deque<Link>& links)
      : plan_(plan), record_(record), links_(links) {}

  void begin();
  /// Before it is acted on, so that the deputy is never behind the hosts for long.
  void record(const deputy::JournalEntry& entry);
  void note(int host, const Prepared& prepared);
  /// Once the workers have been started: the hosts learn where the deputy is, and with --detach it takes
  /// over.
  void arrange(const Layout& layout);
  /// The job has its verdict, so tpurun sees it to the end.
  void cancel() { has_deputy_ = false; }
  /// For a tpurun that has lost all hosts. Returns whether they go on without it.
  bool yield_to_deputy();
  bool has_handed_over() const { return has_handed_over_; }

 private:
  void hand_over();

  const Plan& plan_;
  RunRecord& record_;
  std::deque<Link>& links_;
  std::vector<deputy::JournalEntry> unsent_;
  std::vector<SpoolCursor> spools_;
  int port_ = 0;
  bool is_arranged_ = false, has_deputy_ = false, has_handed_over_ = false;
};

}  // namespace tpurun
