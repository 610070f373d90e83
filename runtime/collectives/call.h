// What a rank has called. Every message carries it, so ranks that disagree find out at once.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "runtime/include/tpurun.h"

namespace tpurun::collectives {

enum class Kind : uint8_t {
  barrier,
  all_reduce,
  reduce,
  broadcast,
  all_gather,
  reduce_scatter,
  all_to_all,
  all_to_all_uneven,
  message
};

inline constexpr std::array<size_t, 8> kElementBytes{4, 8, 2, 2, 1, 4, 8, 1};

struct Call {
  Kind kind = Kind::barrier;
  uint8_t type = 0, op = 0;
  int32_t root = 0;  ///< Of a message, its tag.
  uint64_t count = 0;
  uint64_t number = 0;  ///< From 1, among the group's collectives or one pair's messages.

  bool operator==(const Call&) const = default;
  size_t element_bytes() const { return kElementBytes[type]; }
  size_t bytes() const { return count * element_bytes(); }
};

/// "all_reduce #3".
std::string name_of(const Call& call);
/// "all_reduce #3 (sum of 4 float32)".
std::string describe(const Call& call);

}  // namespace tpurun::collectives
