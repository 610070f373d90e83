#include "tests/simulation/stories.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "launcher/protocol/requests.h"
#include "launcher/supervisor/restart.h"
#include "tests/simulation/world.h"

namespace tpurun::simulation {
namespace {

constexpr int kMostHosts = 16;

/// Healthy workers, on hosts whose clocks and links differ. A link may be cut for a while.
void populate(World& world) {
  Dice& dice = world.dice;
  const int hosts = dice.between(1, dice.one_in(4) ? kMostHosts : 4);
  for (int host = 0; host < hosts; ++host) {
    Machine& machine =
        world.machines.emplace_back(Machine{Duration(dice.between(0, dice.one_in(4) ? 600 : 5))});
    machine.clock_error_permille = dice.between(-5, 5);
    if (dice.one_in(5)) {
      machine.cut_at = Duration(dice.between(500, 100'000));
      machine.cut_for = Duration(dice.between(1, 55'000));
    }
    const int slots = dice.between(hosts == 1 ? 2 : 1, 3);
    world.plan.hosts.push_back({.name = "h" + std::to_string(host), .slots = {.count = slots}});
    for (int i = 0; i < slots; ++i)
      world.workers.push_back(
          {host, Fate::exits, Duration(dice.between(0, 100'000)), static_cast<OnTerm>(dice.below(4))});
  }
  if (world.meeting_dice.one_in(2)) world.meeting = static_cast<Meeting>(world.meeting_dice.between(1, 3));
  if (dice.one_in(3)) world.replace_at_step = dice.between(0, 8 * hosts + 20);
}

void vary_fates(World& world, bool with_faults) {
  constexpr std::array kHealthy{Fate::exits, Fate::leaves_idle_leftover, Fate::leaves_working_leftover,
                                Fate::hangs_in_shutdown, Fate::sleeps_then_exits};
  Dice& dice = world.dice;
  for (Worker& worker : world.workers) {
    const bool is_any = with_faults && dice.one_in(static_cast<int>(world.workers.size()));
    worker.fate = is_any ? static_cast<Fate>(dice.between(0, static_cast<int>(Fate::deadlocks)))
                         : kHealthy.at(dice.below(kHealthy.size()));
    worker.skips_meeting = is_any && world.meeting_dice.one_in(3);
  }
}

/// Makes one worker fail while all the others are at work, and returns its rank.
size_t plant_fault(World& world) {
  const size_t rank = world.dice.below(world.workers.size());
  const auto fate = static_cast<Fate>(
      world.dice.between(static_cast<int>(Fate::fails), static_cast<int>(Fate::leaves_early)));
  for (Worker& worker : world.workers) worker.works_for += 400s;
  world.workers[rank].fate = fate;
  world.workers[rank].skips_meeting = world.meeting_dice.one_in(2);
  world.workers[rank].works_for = Duration(world.dice.between(60'000, 120'000));
  world.coupled = fate == Fate::leaves_early || world.dice.one_in(2);
  return rank;
}

/// Crashes one host, or cuts several off together for longer than `timeouts.host`, while all are at work.
void plant_loss(World& world, size_t host, bool is_partition) {
  Dice& dice = world.dice;
  const Time when(dice.between(160'000, 290'000));
  const Duration length = is_partition ? Duration(dice.between(65'000, 500'000)) : kNever;
  for (Worker& worker : world.workers) worker.works_for += 400s;
  for (size_t i = 0; i < world.machines.size(); ++i) {
    if (i != host && (!is_partition || !dice.one_in(3))) continue;
    world.machines[i].cut_at = when;
    world.machines[i].cut_for = length;
  }
  world.coupled = dice.one_in(2);
}

Interrupt any_interrupt(Dice& dice, int step) {
  constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP, run_request::kStop};
  return {step, kSignals.at(dice.below(kSignals.size())), dice.one_in(4)};
}

void plant_chaos(World& world, size_t host) {
  Dice& dice = world.dice;
  vary_fates(world, true);
  world.coupled = dice.one_in(2);
  if (dice.one_in(4)) {
    world.machines[host].cut_at = Duration(dice.between(500, 200'000));
    world.machines[host].cut_for = dice.one_in(2) ? kNever : Duration(dice.between(65'000, 200'000));
  }
  if (dice.one_in(4)) world.interrupt = any_interrupt(dice, dice.between(0, 60));
  if (dice.one_in(8)) world.plan.timeouts.job = Duration(dice.between(1, 300'000));
}

/// Returns the rank or host that must be named.
size_t arrange(World& world, Story story) {
  Dice& dice = world.dice;
  populate(world);
  const size_t host = dice.below(world.machines.size());
  if (story == Story::worker_fault) return plant_fault(world);
  if (story == Story::healthy) vary_fates(world, false);
  if (story == Story::mesh_hang) {
    for (Worker& worker : world.workers) worker.fate = dice.one_in(2) ? Fate::exits : Fate::sleeps_then_exits;
    world.workers[dice.below(world.workers.size())].fate = Fate::waits_for_mesh;
  }
  if (story == Story::host_crash || story == Story::partition)
    plant_loss(world, host, story == Story::partition);
  if (story == Story::chaos) plant_chaos(world, host);
  world.machines[host].refuses_login = story == Story::login_refused;
  return host;
}

class Teller {
 public:
  explicit Teller(Story story) : told{story} {}

  /// Also checks what holds in every story.
  const Verdict& run(World& world) {
    const bool returned = world.run();
    const Verdict& verdict = world.summary.verdict;
    cause_ = verdict.cause.value_or(Finding{});
    ++told.runs;
    told.replacements += world.was_replaced ? 1 : 0;
    told.outcomes.push_back(verdict.outcome);
    check(returned, "it returns");
    check(!world.launched_too_early, "no worker starts before every host is ready");
    check(!world.met_too_early, "no worker leaves a meeting before all have come");
    check(!world.replacement_differs, "a supervisor made from the journal is in the same state");
    check(verdict.cause.has_value() == (verdict.exit_code != 0), "every failure has a cause");
    for (const Worker& worker : world.workers) {
      const Machine& machine = world.machines[static_cast<size_t>(worker.host)];
      check(verdict.exit_code != 0 || !worker.failed, "a failure never becomes 0");
      check(verdict.exit_code != 0 || !worker.cut_off, "work that is cut off is no success");
      // An agent that tpurun could not reach stops its workers when its lease runs out.
      check(!worker.alive || worker.on_term == OnTerm::survives_kill || (!machine.quit && machine.cut_at),
            "nothing is left");
    }
    return verdict;
  }

  void check(bool holds, const char* rule) {
    if (!holds) told.broken.push_back(fmt::format("{}; the cause was `{}`", rule, cause_.message));
  }

  void tell_once(World& world, Story story) {
    const size_t culprit = arrange(world, story);
    const int exit_code = run(world).exit_code;
    if (story == Story::healthy || story == Story::mesh_hang)
      check(exit_code == 0, "a job that finishes gives 0");
    if (story == Story::worker_fault) {
      check(cause_.rank == static_cast<int>(culprit), "the rank that failed first is named");
      check(exit_code == status_of(world.workers[culprit].fate), "its status is the job's");
    }
    if (story == Story::host_crash || story == Story::partition) {
      const auto named =
          std::ranges::find(world.plan.hosts, cause_.host, &Host::name) - world.plan.hosts.begin();
      check(exit_code == exit_status::kHostLost, "a lost host gives 75");
      check(cause_.kind == "away" || (named < std::ssize(world.machines) &&
                                      world.machines[static_cast<size_t>(named)].cut_for > 60s),
            "a host that was lost is named");
    }
    if (story == Story::login_refused)
      check(exit_code == exit_status::kNotStarted && cause_.host == world.plan.hosts[culprit].name,
            "the host that refused is named, with 125");
  }

  /// The same run again and again, with the signal one step later each time.
  void interrupt_at_every_step(uint64_t seed) {
    for (int step = 0;; ++step) {
      World world(seed);
      arrange(world, Story::healthy);
      world.interrupt = any_interrupt(world.dice, step);
      const int signal = world.interrupt->signal == run_request::kStop ? SIGTERM : world.interrupt->signal;
      const int exit_code = run(world).exit_code;
      if (world.steps < step) return;
      check(exit_code == 128 + signal || exit_code == 0,
            "an interrupt gives its status, unless the work was over");
    }
  }

  void restart(uint64_t seed) {
    Dice dice(seed);
    const Restart policy{.most = dice.between(1, 3)};
    constexpr std::array kAttempts{Story::healthy, Story::worker_fault, Story::host_crash, Story::partition,
                                   Story::chaos};
    std::vector<Verdict> verdicts;
    while (true) {
      World world(dice.below(SIZE_MAX));
      tell_once(world, kAttempts.at(dice.below(kAttempts.size())));
      const Outcome outcome = verdicts.emplace_back(world.summary.verdict).outcome;
      const RestartChoice choice = choose_restart(policy, verdicts);
      if (!choice.restarts)
        return check(outcome != Outcome::host_lost || std::ssize(verdicts) > policy.most,
                     "a lost host is restarted");
      check(std::ssize(verdicts) <= policy.most, "restarts are bounded");
      check(outcome != Outcome::succeeded && outcome != Outcome::interrupted, "only a failure is restarted");
      check(world.now + std::max(choice.pause, world.summary.unsafe_for) >= world.last_worker_gone(),
            "two attempts never overlap");
    }
  }

  Told told;

 private:
  Finding cause_;
};

}  // namespace

Told tell(uint64_t seed) {
  // A seed of that story is dozens of runs, so it gets fewer.
  auto story = static_cast<Story>(seed % kStoryNames.size());
  if (story == Story::interrupt && seed / kStoryNames.size() % 32 != 0) story = Story::chaos;
  Teller teller(story);
  World world(seed);
  story == Story::interrupt  ? teller.interrupt_at_every_step(seed)
  : story == Story::restarts ? teller.restart(seed)
                             : teller.tell_once(world, story);
  return teller.told;
}

}  // namespace tpurun::simulation
