// `hooks.notify`. It runs beside the job, so that a slow webhook never holds up a restart.
#pragma once

#include <atomic>
#include <deque>
#include <future>

#include "base/child.h"
#include "launcher/session/owner/run_record.h"

namespace tpurun {

class Notifier {
 public:
  Notifier(const Plan& plan, RunRecord& record) : plan_(plan), record_(record) {}

  /// The hooks run one after another, in this order.
  void notify(const run::Notify& event);
  /// Logs what the hooks that have ended have printed. Returns whether one has failed.
  bool collect();
  /// The same, after a bounded wait for all.
  bool finish();

 private:
  using Result = std::shared_future<std::optional<Finished>>;

  const Plan& plan_;
  RunRecord& record_;
  std::deque<Result> running_;
  std::shared_ptr<std::atomic<Time>> deadline_ = std::make_shared<std::atomic<Time>>(kNever);
};

}  // namespace tpurun
