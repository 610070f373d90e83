#include "runtime/collectives/reduction.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "runtime/collectives/half.h"

namespace tpurun::collectives {
namespace {

using Inputs = std::span<const std::byte* const>;

/// How elements are stored, and what they are combined as.
template <class StoredAs, class CombinedAs = StoredAs>
struct Plain {
  using Stored = StoredAs;
  using Wide = CombinedAs;
  static Wide widen(Stored value) { return value; }  // NOLINT(bugprone-signed-char-misuse): int8 is a number.
  static Stored narrow(Wide value) { return static_cast<Stored>(value); }
};

template <float (*Widen)(uint16_t), uint16_t (*Narrow)(float)>
struct Half {
  using Stored = uint16_t;
  using Wide = float;
  [[gnu::always_inline]] static Wide widen(Stored value) { return Widen(value); }
  [[gnu::always_inline]] static Stored narrow(Wide value) { return Narrow(value); }
};

using Float16 = Half<from_float16, to_float16>;

template <tpurun_op Op, class Wide>
[[gnu::always_inline]] inline Wide combine(Wide a, Wide b) {
  if constexpr (Op == TPURUN_SUM || Op == TPURUN_AVERAGE) return static_cast<Wide>(a + b);
  if constexpr (Op == TPURUN_PRODUCT) return static_cast<Wide>(a * b);
  const Wide chosen = (Op == TPURUN_MIN ? b < a : a < b) ? b : a;
  if constexpr (std::is_floating_point_v<Wide>) return std::isnan(b) ? b : chosen;
  return chosen;
}

template <class Number, tpurun_op Op>
[[gnu::always_inline]] inline typename Number::Stored finish(typename Number::Wide value, int ranks) {
  using Wide = typename Number::Wide;
  if constexpr (Op == TPURUN_AVERAGE) value /= static_cast<Wide>(ranks);
  // Which of two NaNs survives depends on the order of operands, which is the compiler's choice.
  if constexpr (std::is_floating_point_v<Wide>)
    value = std::isnan(value) ? std::numeric_limits<Wide>::quiet_NaN() : value;
  return Number::narrow(value);
}

template <class Number, tpurun_op Op>
[[gnu::always_inline]] inline void reduce(std::byte* out_bytes, Inputs inputs, size_t count, int ranks) {
  using Stored = typename Number::Stored;
  const auto input = [&](size_t i) { return reinterpret_cast<const Stored*>(inputs[i]); };
  auto* out = reinterpret_cast<Stored*>(out_bytes);
  const Stored* first = input(0);
  const Stored* last = input(inputs.size() - 1);
  if (inputs.size() == 2) {
    for (size_t i = 0; i < count; ++i)
      out[i] = finish<Number, Op>(combine<Op>(Number::widen(first[i]), Number::widen(last[i])), ranks);
    return;
  }
  std::array<typename Number::Wide, 1024> sums;
  for (size_t start = 0; start < count; start += sums.size()) {
    const size_t length = std::min(sums.size(), count - start);
    const Stored* second = input(1) + start;
    for (size_t i = 0; i < length; ++i)
      sums[i] = combine<Op>(Number::widen(first[start + i]), Number::widen(second[i]));
    for (size_t k = 2; k + 1 < inputs.size(); ++k) {
      const Stored* next = input(k) + start;
      for (size_t i = 0; i < length; ++i) sums[i] = combine<Op>(sums[i], Number::widen(next[i]));
    }
    for (size_t i = 0; i < length; ++i)
      out[start + i] = finish<Number, Op>(combine<Op>(sums[i], Number::widen(last[start + i])), ranks);
  }
}

#ifdef __x86_64__
/// g++ does not find the processor's own conversions by itself, and they are ten times as fast.
template <tpurun_op Op>
[[gnu::target("avx2,f16c")]] void reduce_with_f16c(std::byte* out, Inputs inputs, size_t count, int ranks) {
  constexpr size_t kLanes = 8;
  alignas(__m256) std::array<std::array<float, 512>, 2> floats;
  auto& [sums, next] = floats;
  for (size_t start = 0; start < count; start += sums.size()) {
    const size_t length = std::min(sums.size(), count - start);
    for (size_t k = 0; k < inputs.size(); ++k) {
      const uint16_t* input = reinterpret_cast<const uint16_t*>(inputs[k]) + start;
      float* widened = k == 0 ? sums.data() : next.data();
      size_t i = 0;
      for (; i + kLanes <= length; i += kLanes)
        _mm256_store_ps(widened + i,
                        _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(input + i))));
      for (; i < length; ++i) widened[i] = _cvtsh_ss(input[i]);
      for (i = 0; k > 0 && i < length; ++i) sums[i] = combine<Op>(sums[i], next[i]);
    }
    for (size_t i = 0; i < length; ++i) sums[i] = finish<Plain<float>, Op>(sums[i], ranks);
    uint16_t* output = reinterpret_cast<uint16_t*>(out) + start;
    size_t i = 0;
    for (; i + kLanes <= length; i += kLanes)
      _mm_storeu_si128(reinterpret_cast<__m128i*>(output + i),
                       _mm256_cvtps_ph(_mm256_load_ps(&sums[i]), _MM_FROUND_TO_NEAREST_INT));
    for (; i < length; ++i) output[i] = to_float16(sums[i]);
  }
}
#endif

template <class Number, tpurun_op Op>
struct Variants {
  static void baseline(std::byte* out, Inputs inputs, size_t count, int ranks) {
    reduce<Number, Op>(out, inputs, count, ranks);
  }
#ifdef __x86_64__
  // AVX-512 is no faster, since the caches set the pace.
  [[gnu::target("avx2")]] static void avx2(std::byte* out, Inputs inputs, size_t count, int ranks) {
    if constexpr (std::is_same_v<Number, Float16>) {
      reduce_with_f16c<Op>(out, inputs, count, ranks);
    } else {
      reduce<Number, Op>(out, inputs, count, ranks);
    }
  }
  static constexpr std::array<Reducer, 2> kAll{baseline, avx2};
#else
  static constexpr std::array<Reducer, 2> kAll{baseline, baseline};
#endif
};

template <class Number, class Averaged = Number>
constexpr std::array kOperations{Variants<Number, TPURUN_SUM>::kAll, Variants<Number, TPURUN_PRODUCT>::kAll,
                                 Variants<Number, TPURUN_MIN>::kAll, Variants<Number, TPURUN_MAX>::kAll,
                                 Variants<Averaged, TPURUN_AVERAGE>::kAll};
template <class Integer, class Roomy>
constexpr std::array kIntegerOperations = kOperations<Plain<Integer>, Plain<Integer, Roomy>>;

constexpr std::array kReducers{kOperations<Plain<float>>,
                               kOperations<Plain<double>>,
                               kOperations<Float16>,
                               kOperations<Half<from_bfloat16, to_bfloat16>>,
                               kIntegerOperations<int8_t, int32_t>,
                               kIntegerOperations<int32_t, int64_t>,
                               kIntegerOperations<int64_t, __int128_t>,
                               kIntegerOperations<uint8_t, int32_t>};

}  // namespace

Instructions best_instructions() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c") ? Instructions::avx2
                                                                          : Instructions::baseline;
#else
  return Instructions::baseline;
#endif
}

Reducer reducer_for(tpurun_type type, tpurun_op op, Instructions instructions) {
  return kReducers[type][op][static_cast<size_t>(instructions)];
}

}  // namespace tpurun::collectives
