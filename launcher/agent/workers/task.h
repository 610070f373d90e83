// One command and all its descendants: their output, their ends, and the signals sent to them.
#pragma once

#include "launcher/agent/pmi/pmi.h"
#include "launcher/agent/watch/task_watch.h"
#include "launcher/agent/workers/callers.h"
#include "launcher/agent/workers/keeper.h"
#include "launcher/agent/workers/recipients.h"
#include "launcher/agent/workers/streams.h"

namespace tpurun::agent {

class Task : Pinned {
 public:
  /// Reports Started, Output, Exited and Emptied. `keeper` runs the program.
  Task(TaskId id, const Program& program, std::function<void(Report)> report, Keeper keeper);

  /// From now on it also reports what its processes do.
  void observe(const Start& order, ControlSocket control, Tracer& tracer, JobFiles& files);
  void serve_mpi(MpiWorld& world, Fd socket);
  /// Lets it through the barrier of MPI's start-up.
  void release_mpi();
  std::function<void(const ProcessStat&, int signal)> before_signal = [](const ProcessStat&, int) {};
  void pass_on(const Reply& reply);
  TaskWatch* watcher() { return watcher_.get(); }

  void watch(Poller& poller, const std::function<bool()>& has_room);
  /// Reports whatever has happened and is still unread.
  void catch_up();

  /// A task that was only just started has no process yet that a signal could reach.
  void await_start();
  /// From now on its end is not its own doing. Returns whether there is anything left to stop.
  bool begin_stop();
  /// SIGTERM, in the order of recipients.h.
  void terminate(const ProcessStats& all);
  void kill(const ProcessStats& all);
  void renew_lease(KeeperLease lease) const;
  /// To the topmost processes that handle it, so that it passes a wrapper script and spares data loaders.
  void forward(int signal, const ProcessStats& all) const;

  TaskId id() const { return id_; }
  pid_t keeper() const { return keeper_; }
  bool empty() const { return !news_; }
  bool killing() const { return killing_ && !empty(); }
  bool has_waiting_output() const { return out_.waiting_bytes() + err_.waiting_bytes() > 0; }
  std::string tail() const;
  Duration tail_age() const { return monotonic_now() - last_output_; }

 private:
  void on_output(Stream stream, std::string_view bytes);
  void read_news();
  void on_exit(Status status);
  void drain();
  void end_process(const ProcessStat& process, int signal);
  Candidates candidates(const ProcessStats& tree, int signal) const;
  void send_next_wave(const ProcessStats& all);
  void await_wave(Poller& poller);

  TaskId id_;
  std::function<void(Report)> report_;
  std::string program_name_, path_;
  pid_t keeper_;
  Fd news_;
  OutputPipe out_, err_;
  pid_t pid_ = 0;
  int exec_error_ = 0;
  bool exited_ = false, stopped_ = false, killing_ = false;
  ProcessStats awaited_;  ///< The handlers of SIGTERM whose end begins the next wave.
  std::set<pid_t> terminated_;
  Time next_wave_check_{};
  std::string tail_;
  uint64_t log_size_ = 0;
  Time last_output_{};
  std::unique_ptr<TaskWatch> watcher_;
  std::unique_ptr<Callers> callers_;
  std::unique_ptr<PmiLine> pmi_;
};

}  // namespace tpurun::agent
