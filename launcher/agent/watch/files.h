// The files that the job has written: the declared ones, and any others that show that it has saved its work.
#pragma once

#include <ctime>
#include <memory>

#include "launcher/agent/watch/declared_files.h"

namespace tpurun::agent {

/// The agent's loop collects what it learns here, and gives a copy to each background job that searches the
/// disk.
class JobFiles {
 public:
  JobFiles() = default;
  /// The arguments are those of DeclaredFiles.
  JobFiles(const Prepare& order, const std::string& home, std::optional<int64_t> lost_since,
           const std::set<std::string>& restored);

  /// A place outside the work folder where the job has written, or that its command line names.
  void add_lead(const std::string& path);
  void add_console(const std::string& path) { note(consoles_, path); }
  /// tpurun is about to signal this process, so what it has open for writing stays unfinished.
  void add_stopped_writer(pid_t pid);
  void add_kill(const Kill& kill);
  /// A writer has said that it leaves this file unfinished.
  void add_abandoned(const std::string& path) {
    add_kill({.after = monotonic_now(), .before = monotonic_now(), .path = path});
  }
  /// The same for a file that will not grow any more. It is whole again once it has been written anew.
  void add_stump(std::string_view details);
  void add_appended(const std::string& path) { note(interruptions_.appended, path); }
  /// A library's call that writes a whole save has begun or returned.
  void add_save_call(bool has_returned, std::string_view details);
  /// It has written the file to its end after all.
  void add_saved(const std::string& path);
  /// A process has come to its end, or to a wait for the mesh, in a task of that age. A file that was written
  /// just before is a sign that training is over. One that more work came after is not.
  void note_finish(int key, Duration age);
  void forget_finish(int key) { finishes_.erase(key); }
  /// When the latest kill was noticed.
  Time last_kill() const {
    return interruptions_.kills.empty() ? -kNever : interruptions_.kills.back().before;
  }

  const Interruptions& interruptions() const { return interruptions_; }
  const std::vector<SaveCalls>& save_calls() const { return save_calls_; }
  bool is_in_checkpoints(const std::string& path) const {
    return !checkpoints_.empty() && (path + "/").starts_with(checkpoints_ + "/");
  }
  bool has_finish_file() const { return has_finish_file_; }
  bool has_outputs() const { return has_outputs_; }
  const Strings& recovered() const { return declared_->recovered(); }
  // These are for background jobs.
  bool finish_file_changed() const { return declared_->has_finish_file_changed(); }
  WrittenFiles look_at_outputs() const { return declared_->look(interruptions_); }
  void describe(Answer& answer) const;

 private:
  using Paths = std::set<std::string>;

  static void note(Paths& paths, const std::string& path);
  Strings saved_files(const Writers& writers) const;

  timespec started_{};
  std::map<int, std::pair<Time, Time>> finishes_;  ///< Spans of time since 1970.
  std::shared_ptr<DeclaredFiles> declared_;
  bool has_finish_file_ = false, has_outputs_ = false;
  Paths leads_, consoles_;
  Interruptions interruptions_;
  std::string checkpoints_;
  std::vector<SaveCalls> save_calls_;
};

}  // namespace tpurun::agent
