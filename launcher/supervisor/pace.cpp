#include "launcher/supervisor/pace.h"

#include <tuple>

namespace tpurun::supervision {
namespace {

constexpr int64_t kSpan = 12'000'000;
/// A larger time or number is nonsense, and sums of it could overflow.
constexpr int64_t kLargest = int64_t{1} << 60;
/// The hosts' clocks are not known any better.
constexpr int64_t kNoticeable = 2000;
constexpr int64_t kFastestDrift = 5000;  // One part in so many.
constexpr int kFewestTimes = 4, kLeastPercent = 7;
constexpr size_t kMostOpen = 2048, kMostGroups = 65536;

}  // namespace

void Pace::note(const Arrivals& report, int host, Time now) {
  if (report.size < 2 || report.sent_at < 0 || report.sent_at > kLargest || groups_.size() > kMostGroups)
    return;
  // The quickest report gives the best idea of its host's clock.
  const int64_t received = now.count() * 1000;
  Clock& clock = clocks_.try_emplace(host, Clock{received - report.sent_at, received}).first->second;
  clock = {
      std::min(clock.behind + ((received - clock.measured_at) / kFastestDrift), received - report.sent_at),
      received};

  Group& group = groups_[report.group];
  group.members[report.rank] = report.task;
  for (const auto& [number, entered] : report.arrivals) {
    if (number < 0 || number > kLargest) continue;
    const int64_t at = std::clamp<int64_t>(entered, 0, report.sent_at) + clock.behind;
    Meeting& meeting = group.open[number];
    if (meeting.count > 0) meeting.second_last = std::max(meeting.second_last, std::min(meeting.last, at));
    if (meeting.count++ == 0 || at > meeting.last)
      std::tie(meeting.last, meeting.last_rank) = std::tie(at, report.rank);
    if (meeting.count < report.size) continue;
    close(group, number, meeting);
    group.open.erase(group.open.begin(), group.open.upper_bound(number));
  }
  while (group.open.size() > kMostOpen) group.open.erase(group.open.begin());
}

void Pace::close(Group& group, int64_t number, const Meeting& meeting) {
  const int64_t before = std::exchange(group.last_at, meeting.last);
  const int64_t skipped = number - std::exchange(group.last_number, number) - 1;
  if (before == 0 || meeting.last < before) return;
  if (skipped == 0) {
    // Collectives overlap, and no moment must count twice.
    const int64_t late = meeting.last - std::max(meeting.second_last, before);
    group.span += meeting.last - before;
    if (meeting.last - meeting.second_last >= kNoticeable) {
      group.late[meeting.last_rank].length += late;
      ++group.late[meeting.last_rank].times;
    }
    ++group.met;
  }
  if (group.span < kSpan || group.met < kFewestTimes) return;

  std::optional<Straggler> suspect;
  int64_t all = 0;
  for (const auto& entry : group.late) all += entry.second.length;
  for (const auto& [rank, late] : group.late) {
    const auto percent = static_cast<int>(late.length / (group.span / 100));
    if (percent >= kLeastPercent && late.times >= kFewestTimes && late.length / 2 >= all / 3)
      suspect = {rank, group.members[rank], percent};
  }
  group.straggler = suspect && group.suspect && suspect->rank == group.suspect->rank ? suspect : std::nullopt;
  group.suspect = suspect;
  group.late.clear();
  group.span = group.met = 0;
}

std::optional<Straggler> Pace::straggler() const {
  std::optional<Straggler> worst;
  for (const auto& entry : groups_) {
    const std::optional<Straggler>& own = entry.second.straggler;
    if (!own || (worst && worst->percent >= own->percent)) continue;
    // It may only be late because it has to wait in another group.
    const auto holds_it_up = [rank = own->rank](const auto& other) {
      return other.second.suspect && other.second.suspect->rank != rank &&
             other.second.members.contains(rank);
    };
    if (none_of(groups_, holds_it_up)) worst = own;
  }
  return worst;
}

}  // namespace tpurun::supervision
