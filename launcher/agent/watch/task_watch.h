// Everything that the agent observes of one task, turned into reports. It states facts and decides nothing.
#pragma once

#include <map>
#include <set>

#include "launcher/agent/watch/files.h"
#include "launcher/agent/watch/lines.h"
#include "launcher/agent/watch/memory.h"
#include "launcher/agent/watch/mesh_marks.h"
#include "launcher/agent/watch/pythons.h"

namespace tpurun::agent {

/// What the watch needs of its task.
struct WatchedTask {
  pid_t keeper = 0;
  std::function<void(Report)> report;
  /// Passes on the output that is waiting, and returns the end of all there has been.
  std::function<std::string()> tail;
};

class TaskWatch {
 public:
  TaskWatch(const Start& order, WatchedTask task, ControlSocket control, Snapshot& snapshot, JobFiles& files);
  TaskWatch(const TaskWatch&) = delete;
  TaskWatch& operator=(const TaskWatch&) = delete;

  int control_fd() const { return control_.fd(); }
  void read_messages();
  void on_started(pid_t pid) { pid_ = pid; }
  void on_output(Stream stream, std::string_view bytes);
  /// Adds what is known of the reason.
  void on_exit(Exited& exited);
  void on_orphan_exit(pid_t pid, Status status);
  void on_stop();

  /// From a snapshot that has just been refreshed. `blocked` says that output waits for room on the link.
  void sample(bool blocked, bool thorough);
  /// When it wants a sample before the next regular one.
  std::optional<Time> next_sample() const { return next_sample_; }

  /// Whether it is a worker that has not been seen with an accelerator yet.
  bool lacks_device() const { return !order_.is_service && opened_.device.empty(); }
  /// From a snapshot that has just been refreshed.
  void look_for_devices();

  Pythons& pythons() { return pythons_; }
  void add_status(TaskAnswer& answer);
  bool dumping_core();
  std::vector<ProcessStack> take_stacks();

 private:
  void on_message(pid_t pid, std::string_view verb, std::string_view details);
  void report_end(PythonEnded ended);
  void report_child(std::string_view details);
  void look_for_mpi();
  void update_tree();
  void look_at_open_files(Activity& activity);
  void note_devices(const ProcessStat& process, const Strings& files);
  void follow_leads(pid_t pid);
  void reach(Milestone::Kind kind);

  Start order_;
  WatchedTask task_;
  ControlSocket control_;
  Snapshot& snapshot_;
  JobFiles& files_;
  Tree tree_;
  Pythons pythons_{tree_};
  MeshMarks mesh_;
  LineReader lines_;
  OomCounter oom_;

  pid_t pid_ = 0;
  bool stopped_ = false, exited_ = false, after_exit_ = false, reading_ = false;
  bool deaf_ = false, talked_ = false, printed_ = false, beat_ = false;
  int samples_ = 0;
  unsigned close_looks_ = 0;
  std::optional<Time> next_sample_;
  Activity sent_;
  Opened opened_;
  std::string step_;
  std::set<Milestone::Kind> reached_;
  std::map<pid_t, std::string> working_leftovers_;
};

}  // namespace tpurun::agent
