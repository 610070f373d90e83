// Where fetched files land on this machine: their drafts, their names, and the local files that they replace.
#pragma once

#include <map>
#include <set>

#include "base/file.h"
#include "launcher/protocol/written_file.h"

namespace tpurun {

class Destination : Pinned {
 public:
  Destination(std::string run_directory, const std::string& run_id);
  /// It leaves no draft outside the run's directory.
  ~Destination();

  /// Whether the file is at `target` already: on a shared disk, or from an earlier fetch.
  bool is_here(const HostFile& source, const std::string& target);
  /// Whether an earlier fetch of this run has brought the file.
  bool has_arrived(const HostFile& source, const std::string& target) const;
  /// Whether this run has fetched what is there.
  bool is_own(const std::string& target) const;
  /// The same file always has the same draft, so that a fetch can go on where another has stopped.
  std::string draft_for(const HostFile& source, const std::string& target);
  /// No other file gets that name in place of its own.
  void reserve(const std::string& target) { reserved_.insert(target); }
  /// Gives the draft its name, and returns that. Of different files with one target the first gets it, and
  /// the others have their host's name added. Throws std::system_error.
  std::string land(const HostFile& source, const std::string& draft, const std::string& target,
                   bool keeps_replaced);
  /// Whether no other file may get that name.
  bool is_taken(const std::string& target) const { return taken_.contains(target); }
  /// For a file that was meant for `target`, and is at `path` now. Both may be in a bucket.
  void note_arrival(const HostFile& source, const std::string& target, const std::string& path);
  /// Removes a file that this run has brought, unless it has been changed since.
  void withdraw(const std::string& path);
  /// Also those that earlier fetches have left.
  void remove_drafts();

  /// The local files that have been moved into `replaced_folder`.
  const Strings& replaced() const { return replaced_; }
  /// Where other runs' results have gone that were in the way.
  const Strings& moved_results() const { return moved_results_; }
  const std::string& replaced_folder() const { return replaced_folder_; }

 private:
  struct Arrival {
    uint64_t source = 0, local = 0;  ///< Fingerprints.
    std::string path;
  };

  static std::vector<Arrival> read_arrivals(const std::string& run_directory);
  std::string find_owner(const std::string& target);
  void make_way(const HostFile& source, const std::string& draft, const std::string& target,
                bool keeps_replaced);

  std::string directory_, replaced_folder_, drafts_, drafts_name_;
  Fd drafts_lock_;
  Strings outside_drafts_, replaced_, moved_results_;
  std::optional<std::map<uint64_t, std::string>> others_files_;  ///< With the directories of their runs.
  std::map<uint64_t, Arrival> arrivals_;                         ///< By their sources.
  std::map<std::string, bool> swept_;  ///< For each of those, whether it was one of a sweep.
  std::set<uint64_t> own_files_;
  std::set<std::string> taken_, reserved_;
  bool has_news_ = false;
};

}  // namespace tpurun
