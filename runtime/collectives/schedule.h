// Who meets whom in an all-reduce. It follows from the layout and the size alone, so results repeat.
//
// At each level a team cuts its data into one slice for each owner, the owners reduce their slices, go on to
// the next level with them, and then hand the results back. With one owner that is a tree, which has the
// fewest messages. With all as owners it is a reduce-scatter and an all-gather, which moves the fewest bytes.
#pragma once

#include <cstddef>
#include <vector>

namespace tpurun::collectives {

/// Tests shrink these.
struct Tuning {
  size_t small_bytes = size_t{32} << 10;  ///< Up to here, messages cost more than bytes.
  /// Data goes in pieces that stay in the cache between their copy and their sum.
  size_t local_piece = size_t{128} << 10;
  size_t remote_piece =
      size_t{248} << 10;  ///< With its envelope, it fits four of the kernel's largest packets.
  size_t small_team = 8, large_team = 16;
};

struct Level {
  std::vector<int> team;
  size_t own_place = 0;
  /// The first so many of the team. With 0, all get everything and reduce it, which takes a single round.
  size_t owners = 0;
};

struct Schedule {
  std::vector<Level> levels;  ///< As far as this rank takes part.
  size_t chunk_bytes = 0;     ///< How much goes through all levels at a time.
};

/// The largest message that shared memory passes without a second copy, on a host with this many ranks.
size_t largest_local_piece(size_t ranks);
/// The size of message for this layout. `hosts` has each rank's.
size_t piece_for(const std::vector<int>& hosts, const Tuning& tuning);

/// A `flat` one has a single level, for results that may be rounded only once.
Schedule make_schedule(const std::vector<int>& hosts, int rank, bool small, bool flat, const Tuning& tuning);

}  // namespace tpurun::collectives
