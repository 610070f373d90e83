// Watching the checkpoint folder while the job runs: what it writes there and how often, and when it stops.
// Whether that was a whole save is for the supervisor to judge. Every call blocks.
#pragma once

#include <map>

#include "launcher/agent/checkpoints/folder.h"
#include "launcher/agent/watch/declared_files.h"

namespace tpurun::agent {

class SaveWatch {
 public:
  struct Look {
    std::optional<FolderChanging> changing;
    std::optional<FolderStill> still;
    SavedFiles listing;  ///< With `still`, all that the folder holds.
    /// The next look is due then, or after the shorter time once `bell` has rung.
    Duration pause{}, shortest_pause{};
  };

  explicit SaveWatch(CheckpointFolder folder);

  /// It is readable when something has happened in the folder. Other hosts' writes do not ring it.
  int bell() const { return inotify_.get(); }
  /// What the folder held before the workers started.
  const SavedFiles& placed() const { return placed_; }
  /// With `is_last` it always gives a FolderStill.
  Look look(const Interruptions& interruptions, bool is_last);

 private:
  /// Returns whether any was about the checkpoint's files.
  bool read_events();
  FolderListing list();
  void note_guess(const std::string& name);
  /// Returns whether there was one.
  bool forget_guess(const std::string& name);
  void count_unheard_writes(const SavedFiles& files, const Writers& writers);
  Writers look_at_processes();
  FolderStill describe(const FolderListing& listing, const Interruptions& interruptions);
  WrittenFile as_written(const SavedFile& file) const;

  CheckpointFolder folder_;
  Fd inotify_;
  std::map<int, std::string> watched_;  ///< The folders' names.
  std::set<std::string> unwatched_;     ///< The folders that had no watch before the latest look.
  SavedFiles placed_, last_seen_, last_still_;
  std::map<std::string, int64_t> writes_;  ///< By slot.
  std::set<std::string> heard_of_;         ///< The names with an event since their last version was seen.
  /// The files that were counted without an event and have not been opened since, each with its watch.
  std::map<std::string, int> guesses_;
  OutputLedger ledger_{monotonic_now()};
  std::map<pid_t, Time> seen_alive_;
  std::set<pid_t> pythons_;
  Time changed_at_{}, is_unsure_until_{};
  uint64_t version_ = 0;
  bool is_changing_ = false;
};

}  // namespace tpurun::agent
