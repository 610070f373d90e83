// The agent's part in buckets and data. It lasts for the run, and all its work is done off the loop.
#pragma once

#include "base/poller.h"
#include "launcher/agent/checkpoints/folder.h"
#include "launcher/agent/work_queue.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

class Errands {
 public:
  Errands(std::string agent_path, std::function<void(const Report&)> report)
      : agent_path_(std::move(agent_path)), report_(std::move(report)) {}

  /// `folder` is the attempt's, if there is one.
  void take(const Errand& errand, const CheckpointFolder& folder = {});
  /// Cuts the supervisor's errands short.
  void end_attempt();
  void watch(Poller& poller);
  bool is_busy() const { return working_.is_busy(); }
  /// Cuts all of them short, and gives up the lease. Returns whether that is done.
  bool finish();

  struct Tools;

 private:
  void note(const Errand& errand);
  void take_renewed_keys();
  void keep_lease(bool releases);

  std::string agent_path_;
  std::function<void(const Report&)> report_;
  std::shared_ptr<Tools> tools_;  ///< Made for the first errand.
  WorkQueue working_, leasing_;
  std::string run_id_, host_;
  bool has_borrowed_ = false, is_finishing_ = false;
  Fd keys_listener_;
  uint64_t moves_told_ = 0;
  Time next_word_{}, next_renewal_{};
};

}  // namespace tpurun::agent
