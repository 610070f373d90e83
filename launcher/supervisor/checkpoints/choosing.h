// What an attempt starts from. That is the folder as the last attempt has left it, as on a shared disk,
// unless there is reason to doubt its last save and a checkpoint to prefer.
#pragma once

#include "launcher/supervisor/checkpoints/judging.h"

namespace tpurun::supervision {

struct Choices {
  /// The best first. The next is only tried if the files of one cannot be had. There is at least one.
  std::vector<Checkpoint> candidates;
  Checkpoint as_left;               ///< With a person's edits, as the candidates are.
  std::string doubt;                ///< Against that.
  std::vector<Checkpoint> trusted;  ///< Those of the same lineage that the stores have, the newest first.
  int64_t last_generation = 0;      ///< The highest that any host knows of.
  SavedFiles orphans;               ///< Under `--fresh`, the files that only a store has.
  /// The bucket's newest, if the hosts have one of another training. Only a person knows which is meant.
  std::optional<Checkpoint> rival;
};

struct Survivors {
  std::vector<std::pair<int, const Inventory*>> hosts;  ///< One on each disk, with its seat.
  std::vector<const Inventory*> others;  ///< Spares, and hosts that share a disk with one of those.
  const Inventory* bucket = nullptr;
};

struct Wish {
  std::string run_id, marker;
  bool is_fresh = false, is_first_attempt = false, steps_back = false;
};

Choices choose_checkpoint(const Survivors& survivors, const Wish& wish);
/// The newest of `trusted` that is of an earlier save than `current`; null if there is none.
const Checkpoint* find_checkpoint_before(const std::vector<Checkpoint>& trusted, const Checkpoint& current);
/// Which of `older`, the newest first, are worth their room beside `newest`.
std::vector<Checkpoint> worth_keeping(const Checkpoint& newest, std::vector<Checkpoint> older);

}  // namespace tpurun::supervision
