// Modelled hosts, links and workers around the real supervisor. One seed decides everything.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "launcher/detached/replication.h"
#include "launcher/supervisor/supervisor.h"
#include "tests/simulation/fates.h"
#include "tests/support/dice.h"

namespace tpurun::simulation {

using Processes = std::vector<ProcessView>;

/// Where the workers meet before they begin to work.
enum class Meeting : uint8_t { none, barrier, mpi_barrier, group };

enum class OnTerm : uint8_t { dies, exits_0, ignores, survives_kill };

struct Worker {
  int host = 0;
  Fate fate = Fate::exits;
  Duration works_for{};
  OnTerm on_term = OnTerm::dies;
  bool skips_meeting = false;

  bool alive = false, exited = false, stopped = false;
  bool at_work = false;  ///< Stopping it now would cut work off.
  bool is_stuck = false, waits_for_mesh = false;
  bool failed = false, cut_off = false;
  bool has_come = false, is_waiting = false;  ///< To the meeting, and in it.
};

struct Machine {
  Duration latency{};
  int clock_error_permille = 0;  ///< What it times by its own clock is this much longer.
  bool refuses_login = false;
  std::optional<Time> cut_at;
  Duration cut_for{};  ///< kNever for a crash.

  bool prepared = false, gone = false, quit = false;
};

struct Interrupt {
  int step = 0;
  int signal = 0;  ///< 0 for `tpurun stop`.
  bool is_repeated = false;
};

class World {
 public:
  explicit World(uint64_t seed) : dice(seed), meeting_dice(~seed) {}

  /// Runs until the supervisor is done, or has nothing left to wake it. Returns whether it is done.
  bool run();
  /// When the last agent that tpurun could not reach will have stopped its workers.
  Time last_worker_gone() const;
  /// Google has taken the hosts away, and their workers with them.
  bool was_preempted() const {
    return !plan.tpu.slices.empty() && cloud && cloud->kind == Problem::preempted;
  }
  bool may_be_declared() const {
    return plan.finish.when == Finish::When::chief || !plan.finish.line.empty() || !plan.finish.file.empty();
  }

  Dice dice, meeting_dice;
  Meeting meeting = Meeting::none;
  Plan plan;
  std::vector<Machine> machines;
  std::vector<Worker> workers;
  bool coupled = false;  ///< The others fail with an echo when one has gone.
  std::optional<Interrupt> interrupt;
  std::optional<int> replace_at_step;
  bool saves = true;  ///< The chief writes a model, which is the declared output if there is one.
  std::optional<Time> service_dies_at;
  std::optional<HostFate> cloud;  ///< Nothing if Google never answers.

  Time now{};
  std::optional<Ending> ending;
  bool has_saved = false, is_declared = false, service_failed = false;
  int steps = 0;  ///< The supervisor's decisions.
  bool launched_too_early = false, was_replaced = false, replacement_differs = false, met_too_early = false;

 private:
  using Step = std::function<void()>;
  void at(Time time, Step step) { agenda_.emplace(time, std::move(step)); }
  Time arrival(int host) const;
  void report(int host, const Report& message);
  void link(int host, LinkState state, Time time);
  void step();
  void replace_supervisor();
  void dial(int host);
  void carry_out(const Action& action);
  void obey(int host, const Order& order);
  void answer(int host, Ask::For what);

  Worker& worker(TaskId rank) { return workers[static_cast<size_t>(rank)]; }
  void start(TaskId rank);
  void work(TaskId rank);
  void show(TaskId rank, Processes processes, Activity activity = {});
  void exit(TaskId rank, Exited exited, bool empty = true);
  void serve(TaskId service);
  void stop_service(TaskId service, Status status, bool is_stopped);
  void echo_all_but(TaskId rank);
  void stop(TaskId rank, bool kill);
  void fail_as_echo(TaskId rank, const std::string& error);

  // fates.cpp
  void meet_fate(TaskId task);
  void finish_and_exit(TaskId task);
  void finish_otherwise(TaskId task);
  void go_wrong(TaskId task);
  void go_wrong_later(TaskId task);
  void never_end(TaskId task);
  /// The worker is idle for a while, with work before it.
  void after_pause(TaskId task, std::function<void()> step);
  void fail(TaskId task);
  void leave_traces();

  // meetings.cpp
  void come_to_meeting(TaskId rank);
  void leave_meeting(TaskId rank);
  void hear(const Reply& reply);
  /// Its call on the group has lost a peer.
  void block_in_group(TaskId rank);

  std::unique_ptr<Supervisor> supervisor_;
  Time supervisor_time_{};
  std::multimap<Time, Step> agenda_;
  std::vector<Event> inbox_;
  std::vector<detached::ReplicatedEvent> journal_;
  std::string orders_sent_;
  Duration clock_lag_{};           ///< Of a supervisor that has taken over.
  std::optional<TaskId> service_;  ///< While it runs, on the chief.
  bool done_ = false;
};

}  // namespace tpurun::simulation
