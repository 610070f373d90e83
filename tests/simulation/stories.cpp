#include "tests/simulation/stories.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "launcher/protocol/requests.h"

#include "tests/simulation/world.h"

namespace tpurun::simulation {
namespace {

constexpr int kMostHosts = 16;

/// The keys that bear on an ending, with limits that a healthy job stays within.
void draw_spec(World& world, Story story) {
  Dice& dice = world.dice;
  Plan& plan = world.plan;
  plan.finish.linger = Duration(dice.between(10'000, 60'000));
  plan.finish.limit = Duration(dice.between(900'000, 2'000'000));
  plan.timeouts.stall = Duration(dice.between(600'000, 2'000'000));
  if (dice.one_in(4)) plan.finish.when = Finish::When::all;
  // A job that is declared finished has its own ending, whatever these stories would make of it.
  const bool may_declare = story == Story::healthy || story == Story::chaos || story == Story::endless;
  if (may_declare && dice.one_in(4)) plan.finish.when = Finish::When::chief;
  if (may_declare && dice.one_in(5)) plan.finish.line = "finished";
  if (may_declare && dice.one_in(5)) plan.finish.file = "DONE";
  if (dice.one_in(3)) plan.outputs = {{"model.bin"}};
  if (dice.one_in(4)) plan.services = {{.name = "board", .hosts = {0}, .ready_line = "up"}};
  if (dice.one_in(4)) plan.tpu.slices = {{}};
  if (!dice.one_in(4)) world.cloud = HostFate{.message = "nothing is wrong"};
}

Fate any_fate(Dice& dice, Fate first, Fate last) {
  return static_cast<Fate>(dice.between(static_cast<int>(first), static_cast<int>(last)));
}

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
  const Fate last_healthy = world.plan.finish.when == Finish::When::all ? kLastExiting : kLastHealthy;
  Dice& dice = world.dice;
  for (Worker& worker : world.workers) {
    const bool is_any = with_faults && dice.one_in(static_cast<int>(world.workers.size()));
    worker.fate = any_fate(dice, Fate::exits, is_any ? Fate::leaves_endless_work : last_healthy);
    worker.skips_meeting = is_any && world.meeting_dice.one_in(3);
  }
}

/// Makes one worker fail while all the others are at work, and returns its rank.
size_t plant_fault(World& world) {
  const size_t rank = world.dice.below(world.workers.size());
  const Fate fate = any_fate(world.dice, Fate::fails, Fate::leaves_early);
  for (Worker& worker : world.workers) worker.works_for += 500s;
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
  constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP, 0};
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
  if (dice.one_in(4)) world.plan.finish.limit = Duration(dice.between(1, 100'000));
  if (dice.one_in(4)) world.plan.timeouts.stall = Duration(dice.between(1, 100'000));
  if (dice.one_in(8)) world.plan.timeouts.silence = Duration(dice.between(1, 300'000));
  if (dice.one_in(4)) world.service_dies_at = Duration(dice.between(0, 100'000));
  if (dice.one_in(8)) world.cloud = HostFate{Problem::preempted};
  world.saves = !dice.one_in(4);
}

}  // namespace

size_t arrange(World& world, Story story) {
  Dice& dice = world.dice;
  draw_spec(world, story);
  populate(world);
  const size_t host = dice.below(world.machines.size());
  if (story == Story::worker_fault) return plant_fault(world);
  if (story == Story::healthy) vary_fates(world, false);
  if (story == Story::mesh_hang) {
    for (Worker& worker : world.workers) worker.fate = dice.one_in(2) ? Fate::exits : Fate::sleeps_then_exits;
    world.workers[dice.below(world.workers.size())].fate =
        dice.one_in(2) ? Fate::waits_for_mesh : Fate::waits_for_mesh_in_pool;
    world.plan.finish.when = Finish::When::automatic;
  }
  if (story == Story::endless) {
    vary_fates(world, false);
    world.workers[dice.below(world.workers.size())].fate =
        any_fate(dice, Fate::deadlocks, Fate::leaves_endless_work);
  }
  if (story == Story::host_crash || story == Story::partition)
    plant_loss(world, host, story == Story::partition);
  if (story == Story::chaos) plant_chaos(world, host);
  world.machines[host].refuses_login = story == Story::login_refused;
  return host;
}

std::optional<Ending> Teller::run(World& world) {
  const bool returned = world.run();
  ++told.runs;
  told.replacements += world.was_replaced ? 1 : 0;
  check(returned, "it returns");
  if (!world.ending) return std::nullopt;
  const Verdict& verdict = world.ending->verdict;
  const bool is_success = verdict.exit_code() == 0;
  cause_ = verdict.cause().value_or(Finding{});
  told.outcomes.push_back(verdict.outcome());
  check(!world.launched_too_early, "no worker starts before every host is ready");
  check(!world.met_too_early, "no worker leaves a meeting before all have come");
  check(!world.replacement_differs, "a supervisor made from the journal is in the same state");
  check(verdict.cause().has_value() != is_success, "every failure has a cause");
  check(verdict.kind() != Problem::no_evidence, "a policy explains every ending");
  check(!is_success || world.plan.outputs.empty() || world.has_saved, "a success has its outputs");
  check(!is_success || !world.service_failed, "a service that dies while it is needed is a failure");

  check(!is_success || !world.was_preempted(), "a preempted job is no success");
  for (const Worker& worker : world.workers) {
    const Machine& machine = world.machines[static_cast<size_t>(worker.host)];
    check(!is_success || !worker.failed, "a failure never becomes 0");

    check(!is_success || !worker.cut_off, "work that is cut off is no success");
    // An agent that tpurun could not reach stops its workers when its lease runs out.
    check(!worker.alive || worker.on_term == OnTerm::survives_kill || (!machine.quit && machine.cut_at),
          "nothing is left");
  }
  return world.ending;
}

void Teller::check(bool holds, const char* rule) {
  if (!holds) told.broken.push_back(fmt::format("{}; the cause was `{}`", rule, cause_.message));
}

std::optional<Ending> Teller::tell_once(World& world, Story story) {
  const size_t culprit = arrange(world, story);
  std::optional<Ending> ending = run(world);
  if (!ending) return ending;
  const int exit_code = ending->verdict.exit_code();
  if (story == Story::healthy || story == Story::mesh_hang)
    check(exit_code == 0, "a job that finishes gives 0");
  if (story == Story::endless)
    check(exit_code == exit_status::kTimedOut || world.is_declared, "a job that never ends gives 124");
  if (story == Story::worker_fault) {
    check(cause_.rank == static_cast<Rank>(culprit), "the rank that failed first is named");
    check(exit_code == status_of(world.workers[culprit].fate), "its status is the job's");
  }
  if (story == Story::host_crash || story == Story::partition) {
    const auto named =
        std::ranges::find(world.plan.hosts, cause_.host, &Host::name) - world.plan.hosts.begin();
    check(exit_code == exit_status::kHostLost, "a lost host gives 75");
    check(cause_.kind == Problem::away || (named < std::ssize(world.machines) &&
                                           world.machines[static_cast<size_t>(named)].cut_for > 60s),
          "a host that was lost is named");
  }
  if (story == Story::login_refused)
    check(exit_code == exit_status::kNotStarted && cause_.host == world.plan.hosts[culprit].name,
          "the host that refused is named, with 125");
  return ending;
}

void Teller::interrupt_at_every_step(uint64_t seed) {
  for (int step = 0;; ++step) {
    World world(seed);
    arrange(world, Story::healthy);
    world.interrupt = any_interrupt(world.dice, step);
    const int signal = world.interrupt->signal == 0 ? SIGTERM : world.interrupt->signal;
    const std::optional<Ending> ending = run(world);
    if (!ending || world.steps < step) return;
    const int exit_code = ending->verdict.exit_code();
    check(exit_code == 128 + signal || exit_code == 0,
          "an interrupt gives its status, unless the work was over");
  }
}

Told tell(uint64_t seed) {
  auto story = seed % 7 == 0 ? Story::handover : static_cast<Story>(seed % kStoryNames.size());
  // A seed of this story takes dozens of times as long, so it gets fewer.
  if (story == Story::interrupt && seed / kStoryNames.size() % 32 != 0) story = Story::chaos;
  Teller teller(story);
  World world(seed);
  if (story == Story::interrupt) {
    teller.interrupt_at_every_step(seed);
  } else if (story == Story::whole_run) {
    tell_whole_run(teller, seed);
  } else if (story == Story::handover) {
    tell_handover(teller, seed);
  } else {
    teller.tell_once(world, story);
  }
  return teller.told;
}

}  // namespace tpurun::simulation
