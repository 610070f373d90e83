// Everything that the agent observes of one task, turned into reports. It states facts and decides nothing.
#pragma once

#include <set>

#include "launcher/agent/watch/files.h"
#include "launcher/agent/watch/mesh_marks.h"
#include "launcher/agent/watch/output_tally.h"
#include "launcher/agent/watch/pythons.h"
#include "launcher/agent/watch/testimony.h"

namespace tpurun::agent {

/// Between two regular looks.
constexpr Duration kShortestPeriod = 500ms;

/// What the watch needs of its task.
struct WatchedTask {
  pid_t keeper = 0;
  std::function<void(Report)> report;
  /// Passes on the output that is waiting, and returns the end of all there has been.
  std::function<std::string()> tail;
  std::function<void()> drain;
};

class TaskWatch : Pinned {
 public:
  /// Why a snapshot is taken.
  enum class Purpose : uint8_t {
    routine,
    thorough,
    question,     ///< tpurun has asked for something.
    after_dumps,  ///< The stacks have just been dumped, which was work, but not the job's.
  };

  TaskWatch(const Start& order, WatchedTask task, ControlSocket control, Tracer& tracer, JobFiles& files);

  int control_fd() const { return control_.fd(); }
  void read_messages();
  void on_started(pid_t pid) { pid_ = pid; }
  void on_output(Stream stream, std::string_view bytes);
  /// Adds what is known of the reason.
  void on_exit(Exited& exited);
  /// For a process that was still there when the command exited.
  void on_leftover_exit(pid_t pid, Status status);
  void on_stop();
  /// Just before tpurun sends a process of the task a signal that may end it.
  void on_signalling(pid_t pid, int signal);

  /// When it wants a snapshot before the next regular one.
  std::optional<Time> next_sample() const { return next_sample_; }
  Wanted wanted(Purpose purpose);
  /// `blocked` says that output waits for room on the link.
  void sample(const Snapshot& snapshot, Purpose purpose, bool blocked);

  /// What the task has added to its files, for `on_growth`.
  std::vector<Growth> take_growth() { return tally_.take_growth(); }
  void on_growth(const std::optional<std::string>& text);
  /// Its stacks have been read.
  void on_paused();

  /// Whether it is a worker that has not been seen with an accelerator yet.
  bool lacks_device() const { return !order_.is_service && opened_.device.empty(); }
  bool has_had_sigterm(pid_t pid);
  /// Whether it is a Python that has failed, and now flushes its files and runs its exit handlers.
  bool is_leaving(pid_t pid);
  Done done_of_latest_program() const { return testimony_.has_latest_said_done() ? Done::yes : Done::no; }
  Pythons& pythons() { return pythons_; }
  /// Gets what a process says of its collectives.
  std::function<void(pid_t pid, std::string_view verb, std::string_view details,
                     const std::function<void()>& acknowledge)>
      on_collectives;
  /// A Python waits for a file of the checkpoint that this host was not given.
  std::function<void(const std::string& path, const std::function<void()>& acknowledge)> on_absent_file;
  /// From the latest snapshot.
  void add_to(TaskAnswer& answer);

 private:
  /// Mesh lines that wait for a snapshot to show who wrote them.
  struct MeshLines {
    int count = 0;
    bool others_follow = false;
    Time seen{};
  };

  // messages.cpp
  void on_message(const Datagram& datagram, std::string_view verb, std::string_view details);
  void on_python_start(pid_t pid, std::string_view details);
  void on_python_end(const Datagram& datagram, std::string_view details);
  void report_end(PythonEnded ended);
  void report_child(std::string_view details);
  void report_pool(pid_t pid, std::string_view details);

  void report_vanished_pythons();
  void watch_own_shell();
  void look_for_missing_hook(const Snapshot& snapshot);
  void look_again_by(Time time);
  void report_activity(const Snapshot& snapshot, bool blocked);
  void look_at_open_files(Activity& activity);
  void note_devices(const ProcessStat& process, const Strings& files);
  void reach(Milestone::Kind kind);
  void report_failing(const std::optional<std::string>& line);

  Start order_;
  WatchedTask task_;
  ControlSocket control_;
  Tracer& tracer_;
  JobFiles& files_;
  Tree tree_;
  Pythons pythons_{tree_, task_.keeper};
  Testimony testimony_;
  MeshMarks mesh_;
  LineReader lines_;
  OutputTally tally_{order_.meeting_ports};
  OomCounter oom_;

  pid_t pid_ = 0;
  std::optional<Time> exited_at_;
  Time began_ = monotonic_now(), last_sample_ = began_, chattered_at_ = -kNever;
  bool has_failed_pool_ = false;
  bool stopped_ = false, killed_ = false, reading_ = false, deaf_ = false, beat_ = false;
  int samples_ = 0, still_looks_ = 0, outputs_ = 0, mesh_lines_ = 0;
  unsigned close_looks_ = 0;
  std::optional<Time> next_sample_;
  std::optional<MeshLines> unmatched_lines_;
  Activity sent_;
  Opened opened_;
  std::string step_;
  uint64_t repeated_bytes_ = 0;
  std::set<Milestone::Kind> reached_;
};

}  // namespace tpurun::agent
