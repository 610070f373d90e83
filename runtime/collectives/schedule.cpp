#include "runtime/collectives/schedule.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

namespace tpurun::collectives {
namespace {

using Team = std::vector<int>;
using Teams = std::vector<Team>;

Teams by_host(const std::vector<int>& hosts) {
  std::map<int, Team> ranks;
  for (size_t rank = 0; rank < hosts.size(); ++rank) ranks[hosts[rank]].push_back(static_cast<int>(rank));
  Teams teams;
  for (auto& entry : ranks) teams.push_back(std::move(entry.second));
  return teams;
}

Teams split_evenly(const Team& members, size_t most) {
  Teams teams((members.size() + most - 1) / most);
  for (size_t i = 0; i < members.size(); ++i) teams[i * teams.size() / members.size()].push_back(members[i]);
  return teams;
}

size_t place_in(const Team& team, int rank) {
  return static_cast<size_t>(std::ranges::find(team, rank) - team.begin());
}

}  // namespace

size_t largest_local_piece(size_t ranks) {
  return std::clamp(std::bit_floor((size_t{2} << 20) / ranks), size_t{16} << 10, size_t{1} << 20);
}

size_t piece_for(const std::vector<int>& hosts, const Tuning& tuning) {
  const Teams teams = by_host(hosts);
  return std::min(teams.size() == 1 ? tuning.local_piece : tuning.remote_piece,
                  largest_local_piece(std::ranges::max(teams, {}, &Team::size).size()));
}

Schedule make_schedule(const std::vector<int>& hosts, int rank, bool small, bool flat, const Tuning& tuning) {
  Team members(hosts.size());
  std::iota(members.begin(), members.end(), 0);
  const size_t most = small ? tuning.small_team : tuning.large_team;
  const auto divide = [&] {
    return !flat && members.size() > most ? split_evenly(members, most) : Teams{members};
  };
  Schedule schedule;
  Teams teams = by_host(hosts);
  if (flat || teams.size() == 1 || teams.size() == hosts.size()) teams = divide();
  for (;; teams = divide()) {
    const Team& own =
        *std::ranges::find_if(teams, [&](const Team& team) { return place_in(team, rank) < team.size(); });
    const bool is_last = teams.size() == 1;
    // Between two, one exchange moves no more than two rounds of halves.
    const bool in_one_round = is_last && (own.size() == 2 || (small && own.size() <= most));
    const size_t owners = in_one_round ? 0 : small ? 1 : std::ranges::min(teams, {}, &Team::size).size();
    const size_t place = place_in(own, rank);
    schedule.levels.push_back({own, place, owners});
    if (is_last || place >= owners) break;
    members.clear();
    for (const Team& team : teams) members.push_back(team[place]);
  }
  schedule.chunk_bytes = piece_for(hosts, tuning) * std::max<size_t>(schedule.levels[0].owners, 1);
  return schedule;
}

}  // namespace tpurun::collectives
