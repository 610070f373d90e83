#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/lifetime.h"
#include "base/lists.h"

namespace tpurun {

using Strings = std::vector<std::string>;

std::string_view trim(std::string_view text);
inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
std::string lower(std::string_view text);
std::string upper(std::string_view text);

/// What follows the last slash.
inline std::string leaf_of(std::string_view path) { return std::string(path.substr(path.rfind('/') + 1)); }

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}
inline bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return any_of(parts, [&](std::string_view part) { return contains(text, part); });
}
inline std::string_view last_bytes(std::string_view text, size_t most) {
  return text.substr(text.size() - std::min(text.size(), most));
}
std::string replace_all(std::string text, std::string_view from, std::string_view to);

/// With a space for each control character.
std::string printable(std::string text);
/// Compares in a time that does not depend on where they differ.
bool is_same_secret(std::string_view a, std::string_view b);

/// Every piece between separators, empty ones too.
std::vector<std::string_view> split(std::string_view text, char separator);
/// The pieces between runs of white space.
std::vector<std::string_view> words(std::string_view text);
inline Strings strings_of(const std::vector<std::string_view>& views) { return {views.begin(), views.end()}; }
std::string join(const Strings& parts, std::string_view separator);
/// "a, b, c and 5 more".
std::string join_some(const Strings& parts, size_t most = 4);

/// The whole of `text` as a number.
std::optional<int64_t> parse_integer(std::string_view text, int base = 10);
/// The same, where anything else may count as `otherwise`.
template <class Number = int64_t>
Number number_in(std::string_view text, int64_t otherwise = 0) {
  return static_cast<Number>(parse_integer(text).value_or(otherwise));
}

using Ranges = std::vector<std::pair<int64_t, int64_t>>;
inline bool is_within(int64_t number, const Ranges& ranges) {
  return std::ranges::any_of(ranges,
                             [&](auto range) { return range.first <= number && number <= range.second; });
}
/// Reads "0-2,5".
std::optional<Ranges> parse_ranges(std::string_view text);
/// "0-2,5".
std::string format_ranges(std::vector<int> numbers);
/// "rank 3" or "ranks 0-2,5".
std::string name_ranks(const std::vector<int>& ranks);
/// "1.5 GiB".
std::string format_bytes(int64_t bytes);
/// Reads "4096", "10MB" or "1.5 GiB".
std::optional<int64_t> parse_bytes(std::string_view text);
/// "1 host" or "4 hosts".
std::string counted(size_t count, std::string_view noun);

/// `text` as one word of a POSIX shell.
std::string shell_quote(std::string_view text);
inline std::string shell_words(const Strings& words) { return join(mapped(words, shell_quote), " "); }
/// "SIGSEGV".
std::string signal_name(int signal);
std::string error_text(int error_number);
/// Unpredictable lower-case letters and digits.
std::string random_word(size_t length);
/// The variable's value; empty when it is unset.
std::string environment_value(const char* name);

}  // namespace tpurun
