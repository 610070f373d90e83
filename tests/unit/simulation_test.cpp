// The four promises, under seeded schedules. TPURUN_SEEDS sets how many.
#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "tests/unit/world.h"

namespace tpurun::simulation {
namespace {

enum class Story : uint8_t { healthy, mesh_hang, worker_fault, host_crash, login_refused, interrupt, chaos };

/// Healthy workers on links that may be slow or cut for a while.
void populate(World& world, int least_workers) {
  Dice& dice = world.dice;
  while (std::cmp_less(world.workers.size(), least_workers) || !dice.one_in(3)) {
    const auto host = static_cast<int>(world.machines.size());
    Machine& machine =
        world.machines.emplace_back(Machine{Duration(dice.between(0, dice.one_in(4) ? 600 : 5))});
    if (dice.one_in(5)) {
      machine.cut_at = Duration(dice.between(500, 100'000));
      machine.cut_for = Duration(dice.between(1, 55'000));
    }
    world.plan.hosts.push_back({.name = "h" + std::to_string(host), .slots = {.count = dice.between(1, 3)}});
    for (int i = 0; i < world.plan.hosts.back().slots.count; ++i) {
      world.workers.push_back(
          {host, Fate::exits, Duration(dice.between(0, 100'000)), static_cast<OnTerm>(dice.below(4))});
    }
  }
}

/// Makes one worker fail while all the others are at work, and returns its rank.
size_t plant_fault(World& world) {
  const size_t rank = world.dice.below(world.workers.size());
  const auto fate = static_cast<Fate>(
      world.dice.between(static_cast<int>(Fate::fails), static_cast<int>(Fate::leaves_early)));
  for (Worker& worker : world.workers) worker.works_for += 200s;
  world.workers[rank].fate = fate;
  world.workers[rank].works_for = Duration(world.dice.between(60'000, 120'000));
  world.coupled = fate == Fate::leaves_early || world.dice.one_in(2);
  return rank;
}

/// Returns the rank or host that must be named.
size_t arrange(World& world, Story story) {
  Dice& dice = world.dice;
  populate(world, 2);
  const size_t host = dice.below(world.machines.size());
  if (story == Story::healthy || story == Story::chaos) {
    constexpr std::array kHealthy{Fate::exits, Fate::leaves_idle_leftover, Fate::leaves_working_leftover,
                                  Fate::hangs_in_shutdown, Fate::sleeps_then_exits};
    for (Worker& worker : world.workers) {
      worker.fate = story == Story::chaos && dice.one_in(3) ? static_cast<Fate>(dice.below(11))
                                                            : kHealthy.at(dice.below(kHealthy.size()));
    }
    world.coupled = story == Story::chaos && dice.one_in(2);
  }
  if (story == Story::mesh_hang) {
    for (Worker& worker : world.workers) worker.fate = dice.one_in(2) ? Fate::exits : Fate::sleeps_then_exits;
    world.workers[dice.below(world.workers.size())].fate = Fate::waits_for_mesh;
  }
  if (story == Story::worker_fault) return plant_fault(world);
  if (story == Story::host_crash || (story == Story::chaos && dice.one_in(4))) {
    for (Worker& worker : world.workers) worker.works_for += story == Story::host_crash ? 300s : 0s;
    world.machines[host].cut_at =
        Duration(story == Story::host_crash ? dice.between(160'000, 290'000) : dice.between(500, 200'000));
    world.machines[host].cut_for = kNever;
    world.coupled = dice.one_in(2);
  }
  world.machines[host].refuses_login = story == Story::login_refused;
  if (story == Story::interrupt) world.workers[0].works_for += 10s;
  if (story == Story::interrupt || (story == Story::chaos && dice.one_in(4))) {
    world.interrupt_at = Duration(dice.between(0, story == Story::interrupt ? 2000 : 300'000));
  }
  return host;
}

void check_promises(const World& world) {
  const Verdict& verdict = world.summary.verdict;
  CHECK(!world.launched_too_early);
  CHECK(verdict.cause.has_value() == (verdict.exit_code != 0));
  if (verdict.exit_code == 0) {
    CHECK(std::ranges::none_of(world.workers, &Worker::failed));
    CHECK(std::ranges::none_of(world.workers, &Worker::cut_off));
  }
  for (const Worker& worker : world.workers) {
    const Machine& machine = world.machines[static_cast<size_t>(worker.host)];
    // An agent that tpurun could not reach stops its workers when its lease runs out.
    const bool out_of_reach = !machine.quit && machine.cut_at;
    CHECK((!worker.alive || worker.on_term == OnTerm::survives_kill || out_of_reach));
  }
}

void check_story(const World& world, Story story, size_t culprit) {
  const Verdict& verdict = world.summary.verdict;
  if (story == Story::healthy || story == Story::mesh_hang) CHECK(verdict.exit_code == 0);
  if (story == Story::interrupt) CHECK(verdict.exit_code == 130);
  if (story == Story::worker_fault) {
    const Fate fate = world.workers[culprit].fate;
    CHECK(must(verdict.cause).rank == static_cast<int>(culprit));
    CHECK(verdict.exit_code == (fate == Fate::fails ? 7 : fate == Fate::is_killed ? 137 : 1));
  }
  if (story == Story::host_crash || story == Story::login_refused) {
    CHECK(must(verdict.cause).host == world.plan.hosts[culprit].name);
    CHECK(verdict.exit_code == (story == Story::host_crash ? 75 : 125));
  }
}

}  // namespace

TEST_CASE("the supervisor keeps its promises under any schedule") {
  std::set<Outcome> outcomes;
  const auto seeds = static_cast<uint64_t>(parse_integer(environment_value("TPURUN_SEEDS")).value_or(7000));
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    World world(seed);
    const auto story = static_cast<Story>(seed % 7);
    const size_t culprit = arrange(world, story);
    const bool returned = world.run();
    const std::string cause = world.summary.verdict.cause.value_or(Finding{}).message;
    INFO("seed ", seed, ", story ", seed % 7, ": ", cause);
    CHECK(returned);
    check_promises(world);
    check_story(world, story, culprit);
    outcomes.insert(world.summary.verdict.outcome);
  }
  CHECK(outcomes.size() >= 6);
}

}  // namespace tpurun::simulation
