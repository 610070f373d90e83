// Whether what the job has written in its checkpoint folder is a whole save. No program says so, so this goes
// by the files that libraries write last, and by what the job's earlier saves looked like.
#pragma once

#include "launcher/protocol/checkpoint.h"

namespace tpurun::supervision {

/// Worst first.
enum class Wholeness : uint8_t {
  torn,
  odd,      ///< Files seem to be missing. It only counts once the job has plainly gone on without them.
  likely,   ///< It counts after a good rest, or when the job has ended.
  certain,  ///< It counts after a short rest.
};

struct SaveSigns {
  std::vector<Writes> writes;  ///< Since the last whole save, and not empty.
  std::vector<Writes> shape;   ///< Of that one.
  std::string marker;          ///< The user's.
  int ranks = 1, hosts = 1;
};

Wholeness judge_save(const SaveSigns& signs);
/// What the next save is compared with, once this one has counted.
std::vector<Writes> shape_after(const SaveSigns& signs);
/// How many saves the writes span, going by the slot that was written most often.
int64_t count_saves(const std::vector<Writes>& writes);

}  // namespace tpurun::supervision
