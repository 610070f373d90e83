// The promises under seeded schedules.
//   simulation SEEDS [FIRST_SEED]
#include <fmt/format.h>

#include <array>
#include <future>
#include <set>
#include <thread>

#include "tests/simulation/stories.h"

namespace tpurun::simulation {
namespace {

struct Tally {
  int64_t seeds = 0, runs = 0, replacements = 0, failures = 0;
  std::set<Outcome> outcomes;
};
using Tallies = std::array<Tally, kStoryNames.size()>;

Tallies tell_some(int64_t first, int64_t end, int64_t step) {
  Tallies tallies;
  for (int64_t seed = first; seed < end; seed += step) {
    const Told told = tell(static_cast<uint64_t>(seed));
    const auto index = static_cast<size_t>(told.story);
    Tally& tally = tallies.at(index);
    ++tally.seeds;
    tally.runs += told.runs;
    tally.replacements += told.replacements;
    tally.outcomes.insert(told.outcomes.begin(), told.outcomes.end());
    if (!told.broken.empty() && ++tally.failures <= 3)
      fmt::print(stderr, "seed {} ({}) broke: {}\n  again: simulation 1 {}\n", seed, kStoryNames.at(index),
                 told.broken[0], seed);
  }
  return tallies;
}

int tell_all(int64_t seeds, int64_t first) {
  const int64_t threads = std::max(std::thread::hardware_concurrency(), 1U);
  std::vector<std::shared_future<Tallies>> parts(static_cast<size_t>(threads));
  for (int64_t i = 0; i < threads; ++i)
    parts[static_cast<size_t>(i)] =
        std::async(std::launch::async, tell_some, first + i, first + seeds, threads);

  std::string rows;
  int64_t failures = 0;
  std::set<Outcome> outcomes;
  for (size_t story = 0; story < kStoryNames.size(); ++story) {
    Tally sum;
    for (const auto& part : parts) {
      const Tally& tally = part.get().at(story);
      sum = {sum.seeds + tally.seeds, sum.runs + tally.runs, sum.replacements + tally.replacements,
             sum.failures + tally.failures};
      outcomes.insert(tally.outcomes.begin(), tally.outcomes.end());
    }
    rows += fmt::format("| {} | {} | {} | {} | {} |\n", kStoryNames.at(story), sum.seeds, sum.runs,
                        sum.replacements, sum.failures);
    failures += sum.failures;
  }
  fmt::print(
      "\nSimulation\n\n| story | seeds | runs | supervisors replaced | seeds that broke a rule |\n| --- | "
      "--- | --- | --- | --- |\n{}",
      rows);
  const bool is_varied = seeds < 1000 || outcomes.size() >= 7;
  if (!is_varied) fmt::print(stderr, "the stories reached only {} kinds of outcome\n", outcomes.size());
  return failures == 0 && is_varied ? 0 : 1;
}

}  // namespace
}  // namespace tpurun::simulation

int main(int argc, char** argv) {
  try {
    const auto number = [&](int i, int64_t usual) {
      return tpurun::parse_integer(i < argc ? argv[i] : "").value_or(usual);
    };
    return tpurun::simulation::tell_all(number(1, 5000), number(2, 0));
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
