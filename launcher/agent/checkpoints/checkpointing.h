// The agent's part in keeping checkpoints. All the work is done by errands.
#pragma once

#include <atomic>

#include "launcher/agent/checkpoints/restoring.h"
#include "launcher/agent/errands.h"
#include "launcher/agent/watch/files.h"
#include "launcher/checkpoint/depot.h"

namespace tpurun::agent {

class Checkpointing {
 public:
  /// `job` must outlive it. Throws std::system_error.
  Checkpointing(const Prepare& order, const CheckpointFolder& folder, const JobFiles& job, Duration patience,
                std::function<void(const Report&)> report);

  int depot_port() const { return server_.port(); }
  const CheckpointFolder& folder() const { return tools_->folder; }
  void take(const GatherFiles& order);
  void take(const PlaceFiles& order);
  void take(const WatchSaves& order);
  void take(const KeepSave& order);
  void take(const NoteCheckpoint& order);
  void watch(Poller& poller);
  /// Records how the workers have left the folder, unless that has been done. Returns whether it has.
  bool leave();

  /// What an errand needs.
  struct Tools {
    CheckpointFolder folder;
    Copier copier{folder};
    RunKey key;
    std::string network;
    Duration patience{};
    std::optional<Restoring> restoring;
    std::optional<SaveWatch> saves;
    std::atomic<uint64_t> moves = 0;
    std::atomic<bool> is_cancelled = false;
  };

 private:
  void run(Errands& errands, int step, std::function<CheckpointDone(Tools&)> work);
  JobNews news() const { return {monotonic_now(), job_.interruptions(), job_.save_calls()}; }
  void look();
  void look_last();

  std::shared_ptr<Tools> tools_;
  const JobFiles& job_;
  std::function<void(const Report&)> report_;
  checkpoint::DepotServer server_;
  Errands copying_, looking_;
  int bell_ = -1;  ///< While the folder is watched.
  std::vector<SaveCalls> calls_told_;
  Time next_look_{}, soonest_look_{}, paid_until_{}, next_word_{};
  uint64_t moves_told_ = 0;
  bool has_left_ = false;
};

}  // namespace tpurun::agent
