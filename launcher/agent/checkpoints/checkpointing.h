// The agent's part in keeping checkpoints. All the work is done by errands.
#pragma once

#include <atomic>

#include "launcher/agent/checkpoints/save_watch.h"
#include "launcher/agent/errands.h"
#include "launcher/checkpoint/depot.h"

namespace tpurun::agent {

class Checkpointing {
 public:
  /// Throws std::system_error.
  Checkpointing(const Prepare& order, CheckpointFolder folder, Duration patience,
                std::function<void(const Report&)> report);

  int depot_port() const { return server_.port(); }
  void take(const Restore& order);
  void take(const WatchSaves& order);
  void take(const KeepSave& order);
  void take(const NoteCheckpoint& order);
  void watch(Poller& poller, const Interruptions& interruptions);

  /// What an errand needs.
  struct Tools {
    CheckpointFolder folder;
    RunKey key;
    std::string network;
    Duration patience{};
    std::atomic<uint64_t> moves = 0;
    std::atomic<bool> is_cancelled = false;
  };

 private:
  void run(Errands& errands, int step, std::function<CheckpointDone(Tools&)> work);
  void look(const Interruptions& interruptions);

  std::shared_ptr<Tools> tools_ = std::make_shared<Tools>();
  std::function<void(const Report&)> report_;
  checkpoint::DepotServer server_;
  Errands copying_, looking_;
  std::shared_ptr<SaveWatch> saves_;
  uint64_t version_ = 0;
  SavedFiles listing_;  ///< Of that version.
  Time next_look_{}, soonest_look_{}, next_word_{};
  uint64_t moves_told_ = 0;
  bool owes_last_look_ = false;
};

/// Answers tpurun, which keeps a copy for `checkpoints.here`. Blocks.
Peeked ask_store(const AskStore& order);

}  // namespace tpurun::agent
