// Checkpoints through one attempt: restoring the newest before it, and making each whole save a new one.
//
// Each host says when its folder has come to rest. When all have and the save looks whole, each checks that
// nothing has changed since, copies its files into its store, and passes them on. So the files of a
// checkpoint were all there at one moment. It only counts once its list is stored, which is after all copies
// are.
#pragma once

#include <map>

#include "launcher/supervisor/checkpoints/judging.h"
#include "launcher/supervisor/policies/policy.h"

namespace tpurun::supervision {

class CheckpointKeeper {
 public:
  /// It is pending until every host's folder is the checkpoint.
  Findings restore(Job& job, Clerk& clerk);
  /// Returns whether the end of the attempt must wait for it.
  bool advance(Job& job, Clerk& clerk);

  /// When the newest safe checkpoint was saved, which may be before this attempt.
  std::optional<Time> saved_at() const { return saved_at_; }

 private:
  enum class Stage : uint8_t {
    unbegun,
    restoring,
    noting_restored,
    starting,
    watching,
    keeping,
    noting,
    last_look,
    leaving,
    over
  };
  using Version = std::tuple<int, std::string, int64_t, int64_t>;

  /// A save that counts as whole, and is not safe yet.
  struct Save {
    std::vector<Writes> shape;
    std::set<Version> written;
    Time at{};
  };

  static Version version_of(const SavedFile& file) {
    return {file.seat, file.name, file.size, file.modified};
  }
  static int seat_of(const Job& job, int host) { return job.plan.hosts[static_cast<size_t>(host)].seat; }

  // restoring.cpp
  void begin_restore(Job& job, Clerk& clerk);
  void order_restore(Job& job, Clerk& clerk);
  Findings conclude_restore(Job& job, Clerk& clerk);

  // keeper.cpp
  void order(Job& job, Clerk& clerk, int host, const Order& order);
  void begin_step(Stage stage);
  /// Whether every host that got an order has answered, is lost, or has stopped getting on.
  bool is_step_over(const Job& job, Clerk& clerk, Duration patience) const;
  /// What the hosts that did not carry the order out have to say.
  std::optional<std::pair<int, CheckpointDone>> first_failure(const Job& job) const;
  std::vector<Depot> targets_of(const Job& job, size_t disk) const;
  void note_safe(Job& job, Clerk& clerk, Stage stage);
  void conclude_keeping(Job& job, Clerk& clerk);
  void begin_keeping(Job& job, Clerk& clerk);
  void take_step(Job& job, Clerk& clerk);

  // saves.cpp
  SavedFiles merged_files(Job& job);
  SaveSigns signs_of(const Job& job) const;
  void look_for_save(Job& job, Clerk& clerk);
  bool counts(const Job& job, Clerk& clerk, const SaveSigns& signs, const SavedFiles& written) const;
  void warn_if_unsafe(const Job& job, Clerk& clerk) const;

  Stage stage_ = Stage::unbegun;
  std::vector<int> disks_;  ///< The first host on each.
  std::vector<Checkpoint> candidates_;
  int step_ = 0;
  std::vector<int> awaited_;

  SavedFiles restored_;
  Checkpoint safe_;
  std::optional<Time> saved_at_;
  std::optional<CheckpointSafe> news_;  ///< Until the hosts have stored its list.
  std::set<Version> judged_;            ///< The files as they were at the last whole save.
  std::set<Version> deleted_;           ///< Another host has removed the folder that they are in.
  std::map<std::pair<int, std::string>, int64_t> counted_;  ///< The writes up to that save.
  std::vector<Writes> shape_;
  Time judged_at_{};
  std::optional<Time> unsafe_since_;
  std::optional<Save> whole_, being_kept_;
  // These hold while the folders stay as they are.
  SavedFiles files_;
  SaveSigns signs_;
  bool is_settled_ = true;  ///< Waiting would change nothing.
  bool is_ready_ = false;   ///< `files_` are those of `whole_`, and have not been ordered to be kept.
  bool has_looked_last_ = false;
};

}  // namespace tpurun::supervision
