#include "base/line_pattern.h"

#include <algorithm>
#include <array>
#include <vector>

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

/// The length of the token at the start of `rest`: an escape, a bracket expression, a count or one character.
size_t token_length(std::string_view rest) {
  if (rest[0] == '\\') return std::min<size_t>(rest.size(), 2);
  if (rest[0] == '{') return std::min(rest.find('}'), rest.size() - 1) + 1;
  if (rest[0] != '[') return 1;
  size_t i = rest.starts_with("[^") ? 3 : 2;  // A ] right at the beginning stands for itself.
  for (; i < rest.size() && rest[i] != ']'; ++i) {
    const bool opens_class = rest[i] == '[' && i + 1 < rest.size() && contains(":.=", rest.substr(i + 1, 1));
    if (opens_class) i = std::min(rest.find(']', i + 2), rest.size() - 1);
  }
  return std::min(i + 1, rest.size());
}

/// regcomp writes every repeat out, and its memory grows with the square of the result.
bool has_too_many_repeats(std::string_view pattern) {
  constexpr int64_t kMostAdded = 2000;
  struct Group {
    int64_t size = 0, last = 0;
  };
  std::vector<Group> open(1);
  int64_t added = 0;
  while (!pattern.empty() && added <= kMostAdded) {
    const std::string_view token = pattern.substr(0, token_length(pattern));
    pattern.remove_prefix(token.size());
    int64_t size = 1;
    if (token == "(") {
      open.emplace_back();
      continue;
    }
    if (token == ")" && open.size() > 1) {
      size += open.back().size;
      open.pop_back();
    }
    int64_t copies = token == "+" ? 1 : 0;
    for (const std::string_view bound :
         split(token.starts_with('{') ? token.substr(1, token.size() - 2) : "", ','))
      copies = std::clamp(parse_integer(bound).value_or(0), copies, kMostAdded + 1);
    Group& group = open.back();
    const bool is_repeat = contains("{+*?", token.substr(0, 1));
    added += group.last * copies;
    group.size += is_repeat ? group.last * copies : size;
    group.last = is_repeat ? group.last * (copies + 1) : size;
  }
  return added > kMostAdded;
}

}  // namespace

LinePattern::LinePattern(std::string pattern) : text_(std::move(pattern)) {
  if (has_too_many_repeats(with_posix_digits(text_))) {
    error_ = "its repeats add up to over 2,000 characters; write * or + in place of a large count";
    return;
  }
  const int result = regcomp(&compiled_, with_posix_digits(text_).c_str(), REG_EXTENDED | REG_NOSUB);
  if (result == 0) return;
  std::array<char, 128> message{};
  regerror(result, &compiled_, message.data(), message.size());
  error_ = lower(message.data()) + "; put a backslash before a bracket that is meant as text";
}

LinePattern::~LinePattern() {
  if (error_.empty()) regfree(&compiled_);
}

bool LinePattern::matches(std::string_view line) const {
  return contains(line, text_) ||
         (error_.empty() && regexec(&compiled_, std::string(line).c_str(), 0, nullptr, 0) == 0);
}

}  // namespace tpurun
