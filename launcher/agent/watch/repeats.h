// Whether a task's output is progress, or only repeats itself.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <unordered_set>

#include "base/time.h"

namespace tpurun::agent {

class Repeats {
 public:
  /// From the least to the most that a line says.
  enum class News : uint8_t {
    none,
    repeat,   ///< It is an earlier line, but for a spinner or the time.
    retry,    ///< It says that something is being tried again.
    figures,  ///< It differs from an earlier line, but only in its numbers, and none of them counts steps.
    progress,
  };

  /// `line` has no line end. `wall_clock` tells a time stamp from any other large number.
  News judge(std::string_view line, Time wall_clock);

  bool has_counted_steps() const { return !counters_.empty(); }

 private:
  struct Memory {
    /// Whether it was new.
    bool remember(const std::string& text);

    std::unordered_set<size_t> known;
    std::deque<size_t> oldest_first;
  };

  /// Whether the line has a fraction, such as 19/40, that has grown by the same step again.
  bool counts_up(std::string_view text);

  int64_t numerator_ = 0, step_ = 0;
  Memory essences_, shapes_;                     ///< A shape is an essence without its numbers.
  std::map<std::string, std::string> counters_;  ///< The number that last followed `step` and its like.
};

/// Without a terminal's escape sequences.
std::string plain_text(std::string_view line);

}  // namespace tpurun::agent
