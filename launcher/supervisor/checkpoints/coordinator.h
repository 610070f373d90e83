// Checkpoints through one attempt: restoring one before it, and making each save a new one.
//
// Each host tells how its folder stands. When those views together look like a whole save, each host copies
// its folder as it is by then, and says what it has copied. That is judged again, since the job has gone on.
// It only counts once its list is stored, which is after all copies are.
#pragma once

#include "launcher/supervisor/checkpoints/bucket_copy.h"
#include "launcher/supervisor/checkpoints/choosing.h"
#include "launcher/supervisor/policies/policy.h"

namespace tpurun::supervision {

class CheckpointCoordinator {
 public:
  /// It is pending until every host's folder is the checkpoint.
  Findings restore(Job& job, Clerk& clerk);
  /// Returns whether the end of the attempt must wait for it.
  bool advance(Job& job, Clerk& clerk);

  /// When the newest trusted checkpoint was saved, which may be before this attempt.
  std::optional<Time> saved_at() const { return saved_at_; }
  void describe(const Job& job, Summary& summary) const;
  /// A save that needs a shared disk, on hosts that have none.
  std::optional<Fault> find_split_save(const Job& job) const;

 private:
  enum class Stage : uint8_t {
    unbegun,
    downloading,
    gathering,
    placing,
    noting_restored,
    starting,
    watching,
    keeping,
    noting,
    last_look,
    gathering_back,
    placing_back,
    noting_last,
    over
  };

  static int seat_of(const Job& job, int host) { return job.plan.hosts[static_cast<size_t>(host)].seat; }
  /// The chief's clock, as the hosts' records have it.
  Time wall_time(const Job& job) const { return job.now + clock_offset_; }

  // restoring.cpp
  Findings begin_restore(Job& job, Clerk& clerk);
  Checkpoint as_restored(const Job& job, Checkpoint chosen, int64_t generation) const;
  void order_gathering(Job& job, Clerk& clerk, Stage stage, bool tolerates_loss);
  /// Returns whether the bucket may have what the hosts lack.
  bool order_downloading(Job& job, Clerk& clerk);
  void order_placing(Job& job, Clerk& clerk, Stage stage);
  Findings conclude_gathering(Job& job, Clerk& clerk);
  Findings try_next_candidate(Job& job, Clerk& clerk, int host, const std::string& trouble);
  void tell_what_is_restored(const Job& job, Clerk& clerk) const;
  Findings start_watching(Job& job, Clerk& clerk);

  // steps.cpp
  void order(Job& job, Clerk& clerk, int host, const Order& order);
  void begin_step(Stage stage);
  /// Whether every host that got an order has answered, is lost, or has stopped getting on.
  bool is_step_over(const Job& job, Clerk& clerk, Duration patience) const;
  /// What the hosts that did not carry the order out have to say.
  std::optional<std::pair<int, CheckpointDone>> first_failure(const Job& job) const;
  std::vector<StoreAddress> targets_of(const Job& job, size_t disk) const;
  /// Stores the list of `newest_`.
  void note_newest(Job& job, Clerk& clerk, Stage stage);

  // coordinator.cpp
  /// One for each disk; nothing if a host has none, or if hosts that share a disk see different saves.
  std::optional<std::vector<FolderView>> join_views(const Job& job,
                                                    const std::vector<const FolderView*>& views) const;
  const Checkpoint& last_trusted() const;
  Checkpoint judged(const Job& job, const std::vector<FolderView>& views) const;
  void take_news(Job& job);
  bool is_copy_due(const Job& job, Clerk& clerk) const;
  void begin_keeping(Job& job, Clerk& clerk);
  void conclude_keeping(Job& job, Clerk& clerk);
  void adopt(const Job& job, Checkpoint next);
  void warn_if_unsafe(const Job& job, Clerk& clerk);
  void supply_spare(const Job& job, Clerk& clerk) const;
  void leave(Job& job, Clerk& clerk);
  void take_step(Job& job, Clerk& clerk);

  Stage stage_ = Stage::unbegun;
  std::vector<int> disks_, stores_;  ///< The first host on each.
  std::vector<int> disk_of_;         ///< For each host, the first on its disk.
  Duration clock_offset_{};
  int step_ = 0;
  std::vector<int> awaited_;

  BucketCopy bucket_;
  bool has_downloaded_ = false;  ///< For `restored_`.
  Choices choices_;
  size_t tried_ = 0;  ///< Of its candidates.
  Checkpoint restored_, newest_;
  std::vector<Checkpoint> older_;  ///< Those that the stores keep beside it, the newest first.
  std::optional<Time> saved_at_;
  bool has_saved_ = false, is_noted_ = true;
  std::optional<CheckpointKept> news_;  ///< Until the hosts have stored its list.

  // The folder as the hosts have last told of it.
  std::optional<Checkpoint> seen_;
  Change change_ = Change::none;
  Strings rotated_;
  Time changed_at_{}, told_at_ = -kNever;
  std::optional<Time> unsaved_since_;

  Time copy_began_{}, copy_ended_{};
  bool is_copy_owed_ = false;  ///< What was restored has not been copied in this attempt.
  int tries_ = 0;              ///< To copy `seen_`.
  bool has_looked_last_ = false;
};

}  // namespace tpurun::supervision
