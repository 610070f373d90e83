// What happens in a simulated run, and what must then be true.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "base/text.h"
#include "launcher/supervisor/verdict.h"

namespace tpurun::simulation {

enum class Story : uint8_t {
  healthy,
  mesh_hang,
  worker_fault,
  host_crash,
  partition,
  login_refused,
  interrupt,
  whole_run,
  endless,
  handover,
  chaos
};
inline constexpr std::array kStoryNames{"healthy",
                                        "mesh hang",
                                        "a worker fails",
                                        "a host crashes",
                                        "a partition",
                                        "a login is refused",
                                        "an interrupt at every step",
                                        "a whole run, with hooks, restarts and detaching",
                                        "a worker never ends",
                                        "the hand-over: the hosts restart a job, and tpurun takes it back",
                                        "all at once"};

struct Told {
  Story story{};
  int runs = 0;
  int replacements = 0;  ///< Of the supervisor, by one made from its journal.
  std::vector<Outcome> outcomes;
  Strings broken;  ///< The rules that did not hold.
};

class World;

/// Sets a world up for a story, and returns the rank or host that must be named.
size_t arrange(World& world, Story story);

class Teller {
 public:
  explicit Teller(Story story) : told{story} {}

  /// Runs one attempt, and checks what holds in its story. Nothing if it never ends.
  std::optional<Ending> tell_once(World& world, Story story);
  /// The same run again and again, with a signal one step later each time.
  void interrupt_at_every_step(uint64_t seed);
  void check(bool holds, const char* rule);

  Told told;

 private:
  /// Checks what holds in every story.
  std::optional<Ending> run(World& world);

  Finding cause_;
};

/// The controller, with modelled hooks, fetching and detaching around simulated attempts.
void tell_whole_run(Teller& teller, uint64_t seed);
/// A detached run's voters and its watcher, with partitions, reboots and failed writes at any step.
void tell_handover(Teller& teller, uint64_t seed);

/// The seed decides everything, the story too.
Told tell(uint64_t seed);

}  // namespace tpurun::simulation
