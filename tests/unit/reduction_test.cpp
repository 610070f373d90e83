#include "runtime/collectives/reduction.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/collectives/call.h"
#include "runtime/collectives/half.h"
#include "tests/unit/support.h"

namespace tpurun::collectives {
namespace {

template <class Element>
Element reduced(tpurun_type type, tpurun_op op, std::vector<Element> values) {
  std::vector<const std::byte*> inputs;
  inputs.reserve(values.size());
  for (const Element& value : values) inputs.push_back(reinterpret_cast<const std::byte*>(&value));
  reducer_for(type, op)(reinterpret_cast<std::byte*>(values.data()), inputs, 1,
                        static_cast<int>(values.size()));
  return values[0];
}

}  // namespace

TEST_CASE("every float16 converts exactly, and halfway cases go to the even one") {
  int wrong = 0;
  for (uint16_t bits = 0; bits < 0x7c00; ++bits) {
    const int exponent = bits >> 10;
    const float unit = std::ldexp(1.0F, std::max(exponent, 1) - 25);
    const float value = static_cast<float>((bits & 1023) + (exponent > 0 ? 1024 : 0)) * unit;
    const float halfway = value + (unit / 2);
    const bool right = from_float16(bits) == value && to_float16(-value) == (bits | 0x8000) &&
                       to_float16(halfway) == bits + (bits & 1) &&
                       to_float16(std::nextafter(halfway, 0.0F)) == bits &&
                       to_float16(std::nextafter(halfway, INFINITY)) == bits + 1;
    wrong += right ? 0 : 1;
  }
  CHECK(wrong == 0);
  CHECK(from_float16(0xfc00) == -INFINITY);
  CHECK(to_float16(1e30F) == 0x7c00);
  CHECK(std::isnan(from_float16(to_float16(NAN))));
}

TEST_CASE("narrow types are combined wide and rounded once") {
  const uint16_t one = to_bfloat16(1);
  CHECK(from_bfloat16(reduced<uint16_t>(TPURUN_BFLOAT16, TPURUN_SUM, {to_bfloat16(256), one, one})) == 258);
  CHECK(reduced<uint16_t>(TPURUN_FLOAT16, TPURUN_AVERAGE, {0x7bff, 0x7bff, 0x7bff}) == 0x7bff);
  CHECK(reduced<int8_t>(TPURUN_INT8, TPURUN_AVERAGE, {-128, -128, -127}) == -127);
  CHECK(reduced<int64_t>(TPURUN_INT64, TPURUN_AVERAGE, {INT64_MAX, INT64_MAX}) == INT64_MAX);
  CHECK(reduced<uint8_t>(TPURUN_UINT8, TPURUN_SUM, {200, 100}) == 44);
  for (const tpurun_op op : {TPURUN_MIN, TPURUN_MAX}) {
    CHECK(std::isnan(reduced<float>(TPURUN_FLOAT32, op, {NAN, 1})));
    CHECK(std::isnan(reduced<double>(TPURUN_FLOAT64, op, {1, NAN, 2})));
  }
}

TEST_CASE("every instruction set gives the same bits, whatever the input's") {
  Dice dice(5);
  for (int trial = 0; trial < 240; ++trial) {
    const auto type = static_cast<tpurun_type>(trial % 8);
    const auto op = static_cast<tpurun_op>(trial % 5);
    const size_t count = dice.below(2500);
    std::vector<std::vector<std::byte>> data(2 + dice.below(3),
                                             std::vector<std::byte>(count * kElementBytes.at(type)));
    std::vector<const std::byte*> inputs;
    for (auto& bytes : data) {
      std::ranges::generate(bytes,
                            [&] { return static_cast<std::byte>(dice.one_in(3) ? 0xff : dice.below(256)); });
      inputs.push_back(bytes.data());
    }
    std::set<std::vector<std::byte>> results;
    for (int set = 0; set <= static_cast<int>(best_instructions()); ++set) {
      std::vector<std::byte> out(data[0].size());
      reducer_for(type, op, static_cast<Instructions>(set))(out.data(), inputs, count, 3);
      results.insert(out);
    }
    REQUIRE_MESSAGE(results.size() == 1, "trial ", trial);
  }
}

}  // namespace tpurun::collectives
