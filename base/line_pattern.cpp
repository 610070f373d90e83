#include "base/line_pattern.h"

#include <array>

#include "base/text.h"

namespace tpurun {
namespace {

std::string with_posix_digits(std::string_view pattern) {
  std::string result;
  bool in_brackets = false;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const std::string_view token = pattern.substr(i, pattern[i] == '\\' ? 2 : 1);
    i += token.size() - 1;
    if (token == "[" || token == "]") in_brackets = token == "[";
    result += token != "\\d" ? token : in_brackets ? "0-9" : "[0-9]";
  }
  return result;
}

}  // namespace

LinePattern::LinePattern(std::string pattern) : text_(std::move(pattern)) {
  const int result = regcomp(&compiled_, with_posix_digits(text_).c_str(), REG_EXTENDED | REG_NOSUB);
  if (result == 0) return;
  std::array<char, 128> message{};
  regerror(result, &compiled_, message.data(), message.size());
  error_ = message.data();
}

LinePattern::~LinePattern() {
  if (error_.empty()) regfree(&compiled_);
}

bool LinePattern::matches(std::string_view line) const {
  return contains(line, text_) ||
         (error_.empty() && regexec(&compiled_, std::string(line).c_str(), 0, nullptr, 0) == 0);
}

}  // namespace tpurun
