#include "launcher/agent/watch/output_watch.h"

#include <tuple>

namespace tpurun::agent {
namespace {

constexpr Duration kBetweenLooks = 250ms;
/// Looking may take this small a part of one core, and of a slow disk's time.
constexpr int kPeriodOverCpu = 400, kPeriodOverWait = 10;
constexpr size_t kMostTold = 1000;
/// A new file is told soon, unless the list is long. One that only grows is told rarely.
constexpr Duration kPausePerFile = 25ms, kPauseForChanges = 30s;

struct Look {
  WrittenFiles files;
  Duration pause{};
};

Look look_at(const JobFiles& files) {
  const Time began = monotonic_now();
  const auto cpu_before = thread_cpu_time();
  Look look{files.look_at_outputs()};
  look.pause =
      std::max({kBetweenLooks, (monotonic_now() - began) * kPeriodOverWait,
                std::chrono::duration_cast<Duration>((thread_cpu_time() - cpu_before) * kPeriodOverCpu)});
  return look;
}

}  // namespace

void OutputWatch::watch(Poller& poller, const JobFiles& files) {
  if (!files.has_outputs() || disk_.is_busy()) return;
  // A look just after a kill clears whatever is written later.
  if (!poller.due(files.last_kill() >= last_look_ ? files.last_kill() + 1ms : next_look_)) return;
  last_look_ = poller.now();
  disk_.run([files] { return look_at(files); },
            [this](Look look) {
              next_look_ = monotonic_now() + look.pause;
              tell(std::move(look.files));
            });
}

void OutputWatch::tell(WrittenFiles files) {
  files.resize(std::min(files.size(), kMostTold));
  uint64_t names = 0;
  uint64_t contents = 0;
  for (const WrittenFile& file : files) {
    names += std::hash<std::string>()(file.name) + static_cast<uint64_t>(file.condition);
    contents += fingerprint(file);
  }
  const Duration pause = names != names_told_ ? kPausePerFile * std::ssize(files) : kPauseForChanges;
  const Time now = monotonic_now();
  if ((names == names_told_ && contents == contents_told_) || now < told_at_ + pause) return;
  std::tie(names_told_, contents_told_, told_at_) = std::tie(names, contents, now);
  report_(Wrote{std::move(files)});
}

}  // namespace tpurun::agent
