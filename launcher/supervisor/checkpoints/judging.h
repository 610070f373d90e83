// Whether what the job has written in its checkpoint folder is a whole save, and how that is known. A doubt
// only ever makes an older save preferable, so a wrong guess costs one save and destroys nothing.
#pragma once

#include "launcher/protocol/checkpoint.h"

namespace tpurun::supervision {

struct Judgement {
  Basis basis = Basis::rest;
  std::string doubt;       ///< What speaks against it.
  std::string folder;      ///< The save's own, if the doubt is about that.
  bool is_broken = false;  ///< A file is lost or may be damaged, so any older checkpoint is better.
};

struct SaveSigns {
  std::string marker;    ///< The user's.
  Duration quiet_for{};  ///< Since any host's folder changed.
};

/// `before` is the last checkpoint that was trusted.
Judgement judge_save(const Checkpoint& now, const Checkpoint& before, const SaveSigns& signs);
/// Whether the job has gone on from `saved` to its next save, which shows that one to be whole.
bool has_begun_next(const Checkpoint& saved, const Checkpoint& now);

enum class Change : uint8_t { none, logs, small_things, save };
Change change_between(const Checkpoint& before, const Checkpoint& now);
/// Sets `save` and `save_bytes`. Returns whether enough has been written to be the job's progress.
bool measure_save(Checkpoint& now, const Checkpoint& before);
/// How many saves the job has begun from one to the other, which is of the same attempt.
int64_t saves_between(const Checkpoint& before, const Checkpoint& now);

}  // namespace tpurun::supervision
