// The sizes of PMI-1's texts, each with its closing NUL. Both ends of the protocol must agree on them.
#pragma once

namespace tpurun::pmi {

inline constexpr int kNameBytes = 256, kKeyBytes = 64, kValueBytes = 1024, kLineBytes = 2048;

}  // namespace tpurun::pmi
