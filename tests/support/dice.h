// Seeded choices that are the same on every machine.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <string_view>

namespace tpurun {

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}
  int between(int low, int high) {
    return low + static_cast<int>(engine_() % static_cast<uint64_t>(high - low + 1));
  }
  size_t below(size_t count) { return engine_() % count; }
  bool one_in(int n) { return between(1, n) == 1; }
  std::string text(size_t longest, std::string_view letters) {
    std::string result(below(longest + 1), ' ');
    for (char& c : result) c = letters[below(letters.size())];
    return result;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace tpurun
