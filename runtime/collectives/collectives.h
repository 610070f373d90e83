// One rank's side of the collectives. No call ends on any rank before all have begun it, and have agreed on
// it.
#pragma once

#include <array>
#include <span>

#include "runtime/collectives/fabric.h"
#include "runtime/collectives/reduction.h"
#include "runtime/collectives/schedule.h"

namespace tpurun::collectives {

class Collectives {
 public:
  /// `hosts` has each rank's. `fabric` is not used in a group of one.
  Collectives(Fabric& fabric, const std::vector<int>& hosts, int rank, const Tuning& tuning = {});

  // reducing.cpp
  void barrier(const Call& call);
  void all_reduce(const Call& call, std::byte* data);
  void reduce(const Call& call, std::byte* data);
  void reduce_scatter(const Call& call, std::byte* out, const std::byte* in);

  // moving.cpp
  void broadcast(const Call& call, std::byte* data);
  void all_gather(const Call& call, std::byte* out, const std::byte* in);
  /// With null counts, every block has the call's.
  void all_to_all(const Call& call, std::byte* out, const size_t* out_counts, const std::byte* in,
                  const size_t* in_counts);

 private:
  using Bytes = std::span<std::byte>;

  void all_reduce_chunk(const Call& call, std::span<const Level> levels, Bytes data);
  void receive_from_team(const Level& level, size_t bytes);
  /// Reduces what the last round has brought from the team, and `own`.
  void combine(const Call& call, bool is_final, const Level& level, const std::byte* own, Bytes out);
  /// Makes the transfers that have been listed.
  void round(const Call& call) {
    fabric_.round(call, sends_, receives_);
    sends_.clear();
    received_.swap(receives_);
    receives_.clear();
  }

  Fabric& fabric_;
  int rank_, size_;
  Tuning tuning_;
  size_t piece_;
  std::array<std::array<Schedule, 2>, 2> schedules_;  ///< By small and flat.
  Level everyone_;
  std::vector<int> by_host_;  ///< All ranks, those of a host side by side.
  std::vector<Outgoing> sends_;
  std::vector<Incoming> receives_, received_;
  std::vector<const std::byte*> inputs_;
  std::vector<std::byte> scratch_;
};

}  // namespace tpurun::collectives
