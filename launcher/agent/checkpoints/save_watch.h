// Watching the checkpoint folder while the job runs: what it writes there, in which order, and what it keeps
// open. Whether that is a whole save is for the supervisor to judge. Every call blocks.
#pragma once

#include <deque>

#include "launcher/agent/checkpoints/folder_events.h"
#include "launcher/agent/watch/declared_files.h"

namespace tpurun::agent {

/// What the agent's loop has heard from the job's processes.
struct JobNews {
  Time now{};
  Interruptions interruptions;
  std::vector<SaveCalls> calls;
};

class SaveWatch {
 public:
  /// How the job's processes have the files open that lie under a path.
  using FindOpen = std::function<std::map<std::string, Opening>(const std::string& folder)>;

  /// Throws std::system_error.
  SaveWatch(CheckpointFolder folder, const WatchSaves& order, Time now, FindOpen find_open = find_open_below);

  int bell() const { return events_.bell(); }
  /// Gives a view if there is news, once the folder has rested for a moment or has failed to.
  std::optional<FolderView> look(const JobNews& news);
  /// When to look again, even if the bell has not rung.
  Time next_look() const;
  /// Whether the latest look found nothing but logs growing.
  bool was_idle() const { return was_idle_; }
  /// Looks at once.
  FolderView view(const JobNews& news);
  /// The same once the workers have gone. From then on, whatever changes is a person's edit.
  FolderView leave(const JobNews& news);
  /// Whether anything but a log has changed since the latest look.
  bool has_changed() { return read_events() || is_stale_; }
  bool has_open_save() const;
  /// The store keeps that much room free for the job.
  void expect_saves_of(int64_t bytes) { save_bytes_ = bytes; }

  /// The seat's files of earlier attempts that are still as they were.
  SavedFiles inherited() const;
  /// It changes whenever the file is written, however coarse the disk's clock is.
  int64_t serial_of(const std::string& name) const;

 private:
  struct Entry {
    int64_t serial = 0, opened_turn = 0;
    bool is_open = false, is_log = false;
    std::optional<Opening> opening;  ///< While a process of the job is seen to have it open.
    bool is_guess = false;           ///< Its write has been counted without an event.
    int reopenings = 0;              ///< Since that guess, by others than readers that have closed it again.
    bool is_heard = false;           ///< An event has told of it since the last listing.
    bool was_log = false, was_renamed = false;
    Time created_at{}, opened_at{}, changed_at{}, closed_after{}, closed_before{};
    std::optional<SavedFile> seen_open;  ///< As it last was while it was open.
    int64_t closed_size = -1;
    std::string ends;  ///< Its first and last bytes when it was closed.

    bool is_counted() const { return is_guess && reopenings == 0; }
  };

  bool read_events();
  void on_event(const FolderEvents::Event& event);
  void on_gone(const FolderEvents::Event& event);
  void note_open(Entry& entry) const;
  void count_write(const std::string& name);
  void refresh(const JobNews& news);
  void find_unheard_writes(const SavedFiles& changed);
  void note_openings();
  void note_closed(const SavedFile& file);
  bool is_log_while_open(const SavedFile& file, const Entry& entry) const;
  bool was_cut_short(const SavedFile& file, const Interruptions& interruptions) const;
  FolderView describe(const JobNews& news, bool is_last);
  void record(const FolderView& view) const;
  void stay_alive();

  CheckpointFolder folder_;
  FolderEvents events_;
  FindOpen find_open_;
  int64_t generation_, save_bytes_;
  int seat_;
  FolderListing placed_, seen_;
  std::map<std::string, Entry> entries_;         ///< By name.
  std::map<std::string, Writes> writes_;         ///< By slot.
  std::map<std::string, int64_t> placed_sizes_;  ///< The smallest of each slot.
  std::set<std::string> save_leaves_;            ///< The last parts of the slots that saves have had.
  std::set<std::string> closed_;                 ///< The names whose sizes are still to be noted.
  std::deque<std::string> removed_folders_;
  std::vector<SaveCalls> calls_;
  int64_t turn_ = 0;
  Time began_, now_, looked_at_, listed_at_, scanned_at_ = -kNever, alive_at_, told_at_, changed_at_;
  std::optional<Time> news_since_;
  bool is_stale_ = false, has_log_news_ = false, was_idle_ = false, has_left_ = false, owes_scan_ = false;
};

}  // namespace tpurun::agent
