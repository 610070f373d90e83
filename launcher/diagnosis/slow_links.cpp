#include "launcher/diagnosis/fitness.h"

#include <fmt/core.h>

namespace tpurun {

std::vector<std::vector<PairMeasured>> pair_hosts(const std::vector<size_t>& hosts) {
  std::vector<std::vector<PairMeasured>> rounds(6);
  const size_t count = hosts.size();
  for (size_t i = 0; i < (count > 2 ? count : count / 2); ++i) {
    // A ring of odd length takes a third round to close.
    const size_t round = i + 1 == count && count % 2 == 1 ? 2 : i % 2;
    rounds[round].push_back({hosts[i], hosts[(i + 1) % count]});
    rounds[round + 3].push_back({hosts[(i + 1) % count], hosts[i]});
  }
  std::erase_if(rounds, [](const auto& round) { return round.empty(); });
  return rounds;
}

std::vector<HostSpeed> speeds_of(size_t hosts, const std::vector<PairMeasured>& measured) {
  std::vector<HostSpeed> speeds(hosts);
  for (const auto& [from, to, rate, trip] : measured) {
    speeds[from].sends = std::max(speeds[from].sends, rate);
    speeds[to].receives = std::max(speeds[to].receives, rate);
    int64_t& best = speeds[from].round_trip_microseconds;
    best = best == 0 ? trip : std::min(best, trip);
  }
  return speeds;
}

std::string format_rate(int64_t bytes_per_second) {
  const double megabits = static_cast<double>(bytes_per_second) * 8 / 1e6;
  return megabits < 1000 ? fmt::format("{:.0f} Mbit/s", megabits)
                         : fmt::format("{:.1f} Gbit/s", megabits / 1000);
}

HostProblems find_slow_links(const std::vector<HostSpeed>& speeds) {
  constexpr int64_t kTimesWorse = 3, kNoticeableMicroseconds = 1000;
  const auto usual = [&](int64_t HostSpeed::* figure) {
    std::vector<int64_t> all;
    for (const HostSpeed& speed : speeds) {
      if (speed.*figure > 0) all.push_back(speed.*figure);
    }
    std::ranges::sort(all);
    return all.empty() ? 0 : all[all.size() / 2];
  };
  const HostSpeed median{usual(&HostSpeed::sends), usual(&HostSpeed::receives),
                         usual(&HostSpeed::round_trip_microseconds)};
  HostProblems problems;
  for (size_t host = 0; host < speeds.size(); ++host) {
    const HostSpeed& own = speeds[host];
    Strings faults;
    for (const auto& [verb, figure] :
         {std::pair("sends", &HostSpeed::sends), {"receives", &HostSpeed::receives}}) {
      if (own.*figure > 0 && own.*figure * kTimesWorse < median.*figure)
        faults.push_back(fmt::format("it {} {}, and most hosts {}", verb, format_rate(own.*figure),
                                     format_rate(median.*figure)));
    }
    if (own.round_trip_microseconds >
        (median.round_trip_microseconds * kTimesWorse) + kNoticeableMicroseconds)
      faults.push_back(fmt::format("a round trip takes {} us, and from most hosts {} us",
                                   own.round_trip_microseconds, median.round_trip_microseconds));
    if (!faults.empty())
      problems.push_back({host, Problem::slow_link, "its link is slow: " + join(faults, "; "),
                          "every collective goes at the pace of the slowest link; check its cable and "
                          "interface, or leave it out with --exclude",
                          false});
  }
  return problems;
}

}  // namespace tpurun
