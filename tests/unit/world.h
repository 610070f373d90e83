// Modelled hosts, links and workers around the real supervisor. One seed decides everything.
#pragma once

#include <functional>
#include <map>

#include "launcher/supervisor/supervisor.h"
#include "tests/unit/support.h"

namespace tpurun::simulation {

/// What a worker does once it has worked for its time.
enum class Fate : uint8_t {
  exits,
  leaves_idle_leftover,
  leaves_working_leftover,
  hangs_in_shutdown,
  waits_for_mesh,
  sleeps_then_exits,
  // The faults.
  fails,
  is_killed,
  raises_and_hangs,
  leaves_early,
  deadlocks,
};

enum class OnTerm : uint8_t { dies, exits_0, ignores, survives_kill };

struct Worker {
  int host = 0;
  Fate fate = Fate::exits;
  Duration works_for{};
  OnTerm on_term = OnTerm::dies;

  bool alive = false, exited = false, stopped = false;
  bool at_work = false;  ///< Stopping it now would cut work off.
  bool failed = false, cut_off = false;
};

struct Machine {
  Duration latency{};
  bool refuses_login = false;
  std::optional<Time> cut_at;
  Duration cut_for{};  ///< kNever for a crash.

  bool prepared = false, gone = false, quit = false;
};

class World {
 public:
  explicit World(uint64_t seed) : dice(seed) {}

  /// Runs until the supervisor is done, or has nothing left to wake it. Returns whether it is done.
  bool run();

  Dice dice;
  Plan plan;
  std::vector<Machine> machines;
  std::vector<Worker> workers;
  bool coupled = false;  ///< The others fail with an echo when one has gone.
  std::optional<Time> interrupt_at;

  Time now{};
  Summary summary;
  bool launched_too_early = false;

 private:
  using Step = std::function<void()>;
  void at(Time time, Step step) { agenda_.emplace(time, std::move(step)); }
  Time arrival(int host) const;
  void report(int host, const Report& message);
  void link(int host, LinkState state, Time time);
  void dial(int host);
  void carry_out(const Action& action);
  void obey(int host, const Order& order);
  void answer(int host, Ask::For what);

  Worker& worker(TaskId rank) { return workers[static_cast<size_t>(rank)]; }
  void start(TaskId rank);
  void meet_fate(TaskId rank);
  void show(TaskId rank, const ProcessView& process);
  void exit(TaskId rank, Status status, bool empty = true, const std::string& tail = {});
  void echo_all_but(TaskId rank);
  void stop(TaskId rank, bool kill);

  std::optional<Supervisor> supervisor_;
  std::multimap<Time, Step> agenda_;
  std::vector<Event> inbox_;
  bool done_ = false;
};

}  // namespace tpurun::simulation
