#include "base/text.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <system_error>

namespace tpurun {
namespace {
constexpr std::string_view kSpace = " \t\r\n\f\v";
}

std::string_view trim(std::string_view text) {
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string lower(std::string_view text) {
  std::string result(text);
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return result;
}

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  size_t at = text.find(from);
  if (at == std::string::npos) return text;
  std::string result;
  size_t done = 0;
  for (; at != std::string::npos; at = text.find(from, done)) {
    result.append(text, done, at - done).append(to);
    done = at + from.size();
  }
  return result.append(text, done);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (size_t end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    pieces.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  pieces.push_back(text);
  return pieces;
}

std::vector<std::string_view> words(std::string_view text) {
  std::vector<std::string_view> pieces;
  for (size_t start = text.find_first_not_of(kSpace); start != std::string_view::npos;) {
    const size_t end = text.find_first_of(kSpace, start);
    pieces.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(kSpace, end);
  }
  return pieces;
}

std::string join(const Strings& parts, std::string_view separator) {
  std::string result;
  for (size_t i = 0; i < parts.size(); ++i) result.append(i > 0 ? separator : "").append(parts[i]);
  return result;
}

std::string join_some(const Strings& parts, size_t most) {
  if (parts.size() <= most) return join(parts, ", ");
  const Strings first(parts.begin(), parts.begin() + static_cast<ptrdiff_t>(most));
  return join(first, ", ") + " and " + std::to_string(parts.size() - most) + " more";
}

std::optional<int64_t> parse_integer(std::string_view text, int base) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return value;
}

std::string format_ranges(std::vector<int> numbers) {
  std::ranges::sort(numbers);
  Strings ranges;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] <= numbers[last] + 1) ++last;
    ranges.push_back(std::to_string(numbers[first]));
    if (numbers[last] > numbers[first]) ranges.back().append("-").append(std::to_string(numbers[last]));
  }
  return join(ranges, ",");
}

std::string name_ranks(const std::vector<int>& ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + format_ranges(ranks);
}

std::string counted(size_t count, std::string_view noun) {
  return std::to_string(count) + " " + std::string(noun) + (count == 1 ? "" : "s");
}

std::string shell_quote(std::string_view text) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@";
  if (!text.empty() && text.find_first_not_of(kPlain) == std::string_view::npos) return std::string(text);
  return "'" + replace_all(std::string(text), "'", R"('\'')") + "'";
}

std::string signal_name(int signal) {
  // glibc only has sigabbrev_np from 2.32 on. The numbers are the same on x86-64 and Arm.
  static const std::vector<std::string_view> kNames = words(
      "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP TTIN "
      "TTOU URG XCPU XFSZ VTALRM PROF WINCH POLL PWR SYS");
  return signal > 0 && signal <= std::ssize(kNames)
             ? "SIG" + std::string(kNames[static_cast<size_t>(signal) - 1])
             : "signal " + std::to_string(signal);
}

std::string error_text(int error_number) { return std::generic_category().message(error_number); }

std::string random_word(size_t length) {
  constexpr std::string_view kLetters = "abcdefghijkmnpqrstuvwxyz23456789";
  std::string word(length, '\0');
  if (getentropy(word.data(), length) != 0) throw std::system_error(errno, std::generic_category());
  for (char& c : word) c = kLetters[static_cast<unsigned char>(c) % kLetters.size()];
  return word;
}

std::string environment_value(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string upper(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return result;
}

std::optional<Ranges> parse_ranges(std::string_view text) {
  Ranges ranges;
  for (const std::string_view range : split(text, ',')) {
    const auto ends = split(range, '-');
    const auto first = parse_integer(trim(ends.front()));
    const auto last = parse_integer(trim(ends.back()));
    if (ends.size() > 2 || !first || !last || *first > *last) return std::nullopt;
    ranges.emplace_back(*first, *last);
  }
  return ranges;
}

std::string format_bytes(int64_t bytes) {
  constexpr std::array kUnits{" B", " KiB", " MiB", " GiB", " TiB"};
  size_t unit = 0;
  int64_t tenths = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); bytes /= 1024, ++unit) tenths = bytes % 1024 * 10 / 1024;
  return std::to_string(bytes) + (bytes < 10 && tenths > 0 ? "." + std::to_string(tenths) : "") +
         kUnits.at(unit);
}

std::optional<int64_t> parse_bytes(std::string_view text) {
  const std::string all = lower(trim(text));
  const std::string digits = all.substr(0, all.find_first_not_of("0123456789."));
  char* end = nullptr;
  double bytes = std::strtod(digits.c_str(), &end);
  if (digits.empty() || *end != '\0') return std::nullopt;
  std::string_view unit = trim(std::string_view(all).substr(digits.size()));
  if (const size_t power = std::string_view("kmgt").find_first_of(unit.substr(0, 1));
      power != std::string::npos) {
    unit.remove_prefix(1);
    for (size_t i = 0; i <= power; ++i) bytes *= unit == "b" ? 1000 : 1024;
    if (unit.starts_with('i')) unit.remove_prefix(1);
  }
  if ((!unit.empty() && unit != "b") || bytes > 1e18) return std::nullopt;
  return static_cast<int64_t>(bytes);
}

std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' '; }, ' ');
  return text;
}

bool is_same_secret(std::string_view a, std::string_view b) {
  int difference = a.size() == b.size() ? 0 : 1;
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) difference |= a[i] ^ b[i];
  return difference == 0;
}

}  // namespace tpurun
