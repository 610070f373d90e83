// 16-bit floats to and from float, without branches so that loops over them are vectorised.
#pragma once

#include <bit>
#include <cstdint>

namespace tpurun::collectives {

[[gnu::always_inline]] inline float from_bfloat16(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

/// To the nearest, ties to even. A NaN must be the canonical one.
[[gnu::always_inline]] inline uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

[[gnu::always_inline]] inline float from_float16(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7fffU;
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224U << 23 : 112U << 23);
  const auto subnormal =
      std::bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  return std::bit_cast<float>((magnitude < 0x400 ? subnormal : normal) | ((bits & 0x8000U) << 16));
}

/// To the nearest, ties to even.
[[gnu::always_inline]] inline uint16_t to_float16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffffU;
  const uint32_t normal = (magnitude - (112U << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  // A float's last bit is worth 2^-24 beside one half, so the addition itself rounds.
  const uint32_t subnormal =
      std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  const uint32_t finite = magnitude < (113U << 23) ? subnormal : normal;
  const uint32_t beyond = magnitude > 0x7f800000U ? 0x7e00 : 0x7c00;
  return static_cast<uint16_t>((magnitude >= (143U << 23) ? beyond : finite) | ((bits >> 16) & 0x8000U));
}

}  // namespace tpurun::collectives
