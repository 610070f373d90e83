// The agent's part in keeping checkpoints. All the work is done by work_queue.
#pragma once

#include <atomic>

#include "launcher/agent/checkpoints/restoring.h"
#include "launcher/agent/watch/files.h"
#include "launcher/agent/work_queue.h"
#include "launcher/checkpoint/remote_store.h"

namespace tpurun::agent {

class Checkpointing {
 public:
  /// `job` must outlive it. Throws std::system_error.
  Checkpointing(const Prepare& order, const CheckpointFolder& folder, const JobFiles& job, Duration timeout,
                std::function<void(const Report&)> report);

  const CheckpointFolder& folder() const { return tools_->folder; }
  void take(const GatherFiles& order);
  void take(const PlaceFiles& order);
  void take(const WatchSaves& order);
  void take(const KeepSave& order);
  void take(const SendFiles& order);
  void take(const NoteCheckpoint& order);
  /// Tells a worker's hook that there are such files, if there are.
  void name_absent_files(Strings& environment) const;
  void fetch_absent(const std::string& path, const std::function<void()>& then);
  void watch(Poller& poller);
  /// Records how the workers have left the folder, unless that has been done. Returns whether it has.
  bool leave();

  /// What background work needs.
  struct Tools {
    CheckpointFolder folder;
    Copier copier{folder};
    RunKey key;
    std::string network;
    Duration timeout{};
    bool restores_own = false;
    std::shared_ptr<Restoring> restoring;
    std::optional<SaveWatch> saves;
    std::atomic<uint64_t> moves = 0;
    std::atomic<bool> is_cancelled = false;
  };

 private:
  void run(WorkQueue& work_queue, int step, std::function<CheckpointDone(Tools&)> work);
  JobNews news() const { return {monotonic_now(), job_.interruptions(), job_.save_calls()}; }
  void look();
  void look_last();

  std::shared_ptr<Tools> tools_;
  const JobFiles& job_;
  std::function<void(const Report&)> report_;

  std::shared_ptr<Restoring> restored_;  ///< While it has absent files to fetch.
  WorkQueue copying_, looking_, sharing_;
  int bell_ = -1;  ///< While the folder is watched.
  std::vector<SaveCalls> calls_told_;
  Time next_look_{}, soonest_look_{}, paid_until_{}, next_word_{};
  uint64_t moves_told_ = 0;
  bool has_left_ = false;
};

}  // namespace tpurun::agent
