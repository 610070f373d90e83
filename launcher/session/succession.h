// tpurun's part in a run that may go on without it: keeping the chief's stand-in up to date, and handing
// over.
#pragma once

#include <deque>

#include "launcher/detached/journal.h"
#include "launcher/session/run_record.h"
#include "launcher/transport/link.h"
#include "resolver/plan/layout.h"

namespace tpurun {

/// It does nothing for a plan that stops on a disconnect.
class Succession {
 public:
  Succession(const Plan& plan, RunRecord& record, std::deque<Link>& links)
      : plan_(plan), record_(record), links_(links) {}

  void begin();
  /// Before it is acted on, so that the stand-in is never behind the hosts for long.
  void record(const detached::JournalEntry& entry);
  void note(int host, const Prepared& prepared);
  /// Once the workers have been started: the hosts stand by, and with --detach take over.
  void arrange(const Layout& layout);
  /// The job has its verdict, so tpurun sees it to the end.
  void cancel() { stands_by_ = false; }
  /// For a tpurun that has lost all hosts. Returns whether they go on without it.
  bool yield_to_stand_in();
  bool has_handed_over() const { return has_handed_over_; }

 private:
  void hand_over();

  const Plan& plan_;
  RunRecord& record_;
  std::deque<Link>& links_;
  std::vector<detached::JournalEntry> unsent_;
  std::vector<SpoolCursor> spools_;
  int port_ = 0;
  bool is_arranged_ = false, stands_by_ = false, has_handed_over_ = false;
};

}  // namespace tpurun
