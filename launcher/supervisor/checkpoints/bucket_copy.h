// `checkpoints.to` through one attempt. Each host uploads its share of a checkpoint, and the chief then
// writes the list that makes it count. Meanwhile the job goes on, and only the newest of its saves is the
// next to go.
#pragma once

#include "launcher/supervisor/checkpoints/judging.h"
#include "launcher/supervisor/errand_round.h"
#include "launcher/supervisor/policies/policy.h"

namespace tpurun::supervision {

/// Whether the checkpoint can go to a bucket, and would add to the lists that are there, the newest first.
bool is_worth_uploading(const Checkpoint& checkpoint, const std::vector<Checkpoint>& there);
/// One file for each content that none of those lists has.
SavedFiles contents_beyond(const Checkpoint& checkpoint, const std::vector<Checkpoint>& there);
/// Without the logs that have never been read.
Checkpoint as_uploaded(Checkpoint checkpoint);

/// It does nothing for a plan that names no bucket.
class BucketCopy {
 public:
  // Before the workers start.

  /// It is pending until the chief has the lease, and knows what is there.
  Findings open(Job& job, Clerk& clerk);
  const Inventory& inventory() const { return inventory_; }
  /// Why the attempt goes on without knowing what is there.
  const std::optional<Fault>& outage() const { return outage_; }
  /// Has each of the `disks` get its seat's files, where no host has them. Returns whether the bucket has
  /// any.
  bool begin_download(Job& job, Clerk& clerk, Checkpoint& checkpoint, const std::vector<int>& disks);
  Findings await_download(const Job& job, Clerk& clerk);

  // From then on.

  void offer(const Job& job, const Checkpoint& checkpoint);
  /// `is_last` says that no further checkpoint will come. Returns whether the attempt's end must wait.
  bool advance(Job& job, Clerk& clerk, bool is_last);
  bool has_newest() const { return has_newest_; }

 private:
  enum class Stage : uint8_t { unbegun, opening, idle, uploading, committing };

  void begin_upload(Job& job, Clerk& clerk);
  void conclude_step(Job& job, Clerk& clerk);
  void note_failure(const Job& job, Clerk& clerk, const Finding& trouble);

  Stage stage_ = Stage::unbegun;
  ErrandRound round_;
  Inventory inventory_;
  std::optional<Fault> outage_;
  std::optional<Checkpoint> owed_;
  Checkpoint sending_;
  bool is_save_owed_ = false, has_newest_ = true, has_tried_last_ = false;
  int failures_ = 0, committer_ = 0;
  Time ended_at_ = -kNever;
};

}  // namespace tpurun::supervision
