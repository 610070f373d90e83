#pragma once

#include <regex.h>

#include <string>
#include <string_view>

namespace tpurun {

/// What a user looks for in a line: a POSIX extended regular expression, with \d for a digit.
/// A line that holds the pattern as plain text matches too.
class LinePattern {
 public:
  explicit LinePattern(std::string pattern);
  ~LinePattern();
  LinePattern(const LinePattern&) = delete;
  LinePattern& operator=(const LinePattern&) = delete;

  /// What is wrong with the pattern, and what to do; empty if it is valid.
  const std::string& error() const { return error_; }
  bool matches(std::string_view line) const;

 private:
  std::string text_, error_;
  regex_t compiled_{};
};

}  // namespace tpurun
