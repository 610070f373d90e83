// Element-wise reductions. Every instruction set gives the same bits.
#pragma once

#include <span>

#include <cstddef>
#include <cstdint>
#include "runtime/include/tpurun.h"

namespace tpurun::collectives {

enum class Instructions : uint8_t { baseline, avx2 };
/// The widest that this processor has.
Instructions best_instructions();

/// Combines `inputs`, of which there are at least two, in their order; `out` may be one of them. 16-bit
/// floats are combined as float and rounded once. An average is the sum over `ranks`.
using Reducer = void (*)(std::byte* out, std::span<const std::byte* const> inputs, size_t count, int ranks);
Reducer reducer_for(tpurun_type type, tpurun_op op, Instructions instructions = best_instructions());

}  // namespace tpurun::collectives
