// Seeded jobs that save, each held against the same job on a shared disk.
//   savers SEEDS [FIRST_SEED]      A single seed tells its whole story.
#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <mutex>
#include <thread>

#include "tests/savers/night.h"

namespace tpurun::savers {
namespace {

/// More than the cores, since closing an inotify descriptor waits for the kernel.
constexpr int kThreads = 8;

int play_all(int64_t seeds, int64_t first) {
  const std::string root = fmt::format("/dev/shm/tpurun-savers-{}", getpid());
  std::atomic<int64_t> next = first;
  std::mutex mutex;
  Tally sum;
  int64_t failures = 0;
  const auto play = [&] {
    for (int64_t seed = next++; seed < first + seeds; seed = next++) {
      const std::string folder = fmt::format("{}/{}", root, seed);
      Tally tally;
      const Strings broken = play_night(static_cast<uint64_t>(seed), folder, tally, seeds == 1);
      std::filesystem::remove_all(folder);
      const std::scoped_lock lock(mutex);
      for (const auto field : {&Tally::restarts, &Tally::as_good, &Tally::one_behind, &Tally::from_copy,
                               &Tally::before_copy, &Tally::rescued, &Tally::as_torn})
        sum.*field += tally.*field;
      if (!broken.empty() && ++failures <= 30) fmt::print(stderr, "savers 1 {} broke: {}\n", seed, broken[0]);
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int i = 0; i < kThreads; ++i) threads.emplace_back(play);
  }
  std::filesystem::remove_all(root);
  fmt::print(
      "\n{} savers had {} restarts, and {} broke a rule.\n\n| the yardstick | tpurun | restarts |\n| --- | "
      "--- | --- |\n"
      "| resumes | resumes as late, or later | {} |\n| resumes | is one save behind | {} |\n"
      "| finds a torn save | resumes | {} |\n| finds a torn save | finds it too | {} |\n"
      "| loses no disk | has lost or damaged one, and has a copy | {} |\n| loses no disk | has no copy yet, "
      "or no room for one | {} |\n",
      seeds, sum.restarts, failures, sum.as_good, sum.one_behind, sum.rescued, sum.as_torn, sum.from_copy,
      sum.before_copy);
  const bool is_varied =
      seeds < 1000 || (sum.rescued > 0 && sum.from_copy > 0 && sum.as_good > 10 * sum.one_behind);
  return failures == 0 && is_varied ? 0 : 1;
}

}  // namespace
}  // namespace tpurun::savers

int main(int argc, char** argv) {
  try {
    const auto number = [&](int i, int64_t usual) {
      return tpurun::parse_integer(i < argc ? argv[i] : "").value_or(usual);
    };
    return tpurun::savers::play_all(number(1, 2000), number(2, 0));
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
