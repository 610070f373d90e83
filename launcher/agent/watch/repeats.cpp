#include "launcher/agent/watch/repeats.h"

#include <array>
#include <cctype>

#include "base/text.h"

namespace tpurun::agent {
namespace {

/// Enough for a traceback that is printed again and again by each of several processes.
constexpr size_t kMostKnown = 1024;

constexpr std::array<std::string_view, 7> kCounters{"step",  "epoch", "iter", "iteration",
                                                    "batch", "round", "shard"};
constexpr std::array<std::string_view, 10> kTimeUnits{"ms",      "s",   "sec",  "secs",   "second",
                                                      "seconds", "min", "mins", "minute", "minutes"};
constexpr std::array<std::string_view, 10> kTroubleWords{"refused",     "failed", "error",  "timeout",
                                                         "timed",       "unable", "cannot", "unavailable",
                                                         "unreachable", "waiting"};
constexpr std::array<std::string_view, 5> kRetryWords{"retry", "retrying", "reconnecting", "backoff",
                                                      "redialing"};

bool is_letter(char c) { return std::isalpha(static_cast<unsigned char>(c)) != 0; }
bool is_number(std::string_view token) { return !token.empty() && is_digit(token[0]); }

/// Words, numbers with their inner punctuation, and single other characters. Blanks, dots and the characters
/// of a turning spinner are left out. Any other spinner comes round again after a few frames.
std::vector<std::string_view> tokens_of(std::string_view text) {
  std::vector<std::string_view> tokens;
  while (!text.empty()) {
    size_t length = 1;
    const auto is_inner = [&](size_t i) {
      return contains(".:,", text.substr(i, 1)) && i + 1 < text.size() && is_digit(text[i + 1]);
    };
    while (is_letter(text[0]) && length < text.size() && is_letter(text[length])) ++length;
    while (is_digit(text[0]) && length < text.size() && (is_digit(text[length]) || is_inner(length)))
      ++length;
    if (!contains(" \t|/-\\.", text.substr(0, 1))) tokens.push_back(text.substr(0, length));
    text.remove_prefix(length);
  }
  return tokens;
}

bool is_time(std::string_view number, std::string_view next, std::string_view after_next, Time wall_clock) {
  // As in 12:00:03 or 00:41, but not in an address such as 10.0.0.1:80.
  if (const size_t colon = number.find(':'); colon != std::string_view::npos)
    return colon <= 2 || number.size() > colon + 5;
  // But "63 minutes of audio" is an amount of work.
  if ((has(kTimeUnits, next) && after_next != "of") || (next == "m" && is_number(after_next))) return true;
  const int64_t whole = number_in(number.substr(0, number.find('.')));
  const auto is_now = [&](int64_t milliseconds) {
    return std::chrono::abs(Duration(milliseconds) - wall_clock) < 10min;
  };
  return whole < INT64_MAX / 1000 && (is_now(whole) || is_now(whole * 1000));
}

bool says_retry(const std::vector<std::string_view>& tokens) {
  // As in `failed: 0`, such a word may be a figure's name too.
  bool has_trouble = false;
  for (size_t i = 0; i < tokens.size(); ++i) {
    const bool is_figure = i + 2 < tokens.size() && contains(":=", tokens[i + 1]) && is_number(tokens[i + 2]);
    const bool is_counted = i > 0 && is_number(tokens[i - 1]) && tokens[i - 1].size() < 4 &&
                            i + 1 < tokens.size() && tokens[i + 1] == ",";
    has_trouble = has_trouble || (has(kTroubleWords, tokens[i]) && !is_figure && !is_counted);
  }
  for (size_t i = 0; i < tokens.size(); ++i) {
    const std::string_view next = i + 1 < tokens.size() ? tokens[i + 1] : "";
    const std::string_view value = i + 2 < tokens.size() ? tokens[i + 2] : "";
    // `retry_count`, `retry=0` and `retry: 0` are only figures that a healthy line may have.
    const bool is_figure = next == "_" || next == "=" || (next == ":" && is_number(value));
    if (has(kRetryWords, tokens[i]) && (!is_figure || has_trouble)) return true;
    if (has_trouble && (tokens[i] == "try" || tokens[i] == "attempt") &&
        (is_number(next) || is_number(value)))
      return true;
    if ((tokens[i] == "try" || tokens[i] == "trying") && next == "again") return true;
    if (tokens[i] == "backing" && next == "off") return true;
  }
  return false;
}

}  // namespace

std::string plain_text(std::string_view line) {
  std::string text;
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] != '\x1b') {
      text += line[i];
      continue;
    }
    while (i + 1 < line.size() && !is_letter(line[i])) ++i;
  }
  return text;
}

Repeats::News Repeats::judge(std::string_view line, Time wall_clock) {
  const std::string text = lower(plain_text(line));
  const std::vector<std::string_view> tokens = tokens_of(text);
  const auto at = [&](size_t i) { return i < tokens.size() ? tokens[i] : std::string_view(); };
  std::string essence;
  std::string shape;
  std::map<std::string, std::string> counters;
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (is_number(tokens[i]) && is_time(tokens[i], at(i + 1), at(i + 2), wall_clock)) {
      i += has(kTimeUnits, at(i + 1)) || at(i + 1) == "m" ? 1U : 0U;
      continue;
    }
    essence.append(tokens[i]).push_back(' ');
    if (!is_number(tokens[i])) shape += tokens[i];
    const std::string_view value = at(i + 1) == ":" || at(i + 1) == "=" ? at(i + 2) : at(i + 1);
    if (has(kCounters, tokens[i]) && is_number(value)) counters.emplace(tokens[i], value);
  }
  // Steps are often counted from the beginning again in each epoch, so a known line may still be a new step.
  bool has_advanced = false;
  for (const auto& [name, value] : counters)
    has_advanced = std::exchange(counters_[name], value) != value || has_advanced;
  if (says_retry(tokens)) return has_advanced ? News::progress : News::retry;
  if (trim(text).empty()) return News::none;
  const bool is_new = essences_.remember(essence);
  const bool has_counted = counts_up(text);
  if (shapes_.remember(shape) || has_advanced || (is_new && has_counted)) return News::progress;
  return is_new ? News::figures : News::repeat;
}

bool Repeats::counts_up(std::string_view text) {
  for (size_t slash = text.find('/', 1); slash < text.size() - 1; slash = text.find('/', slash + 1)) {
    const size_t begin = text.find_last_not_of("0123456789", slash - 1) + 1;
    const std::optional<int64_t> numerator = parse_integer(text.substr(begin, slash - begin));
    const bool is_date = text.find_first_not_of("0123456789", slash + 1) == text.find('/', slash + 1) &&
                         text.find('/', slash + 1) != std::string_view::npos;
    if (!numerator || !is_digit(text[slash + 1]) || is_date) continue;
    const int64_t step = *numerator - std::exchange(numerator_, *numerator);
    return std::exchange(step_, step) == step && step > 0;
  }
  return false;
}

bool Repeats::Memory::remember(const std::string& text) {
  const size_t hash = std::hash<std::string>{}(text);
  if (!known.insert(hash).second) return false;
  oldest_first.push_back(hash);
  if (oldest_first.size() > kMostKnown) {
    known.erase(oldest_first.front());
    oldest_first.pop_front();
  }
  return true;
}

}  // namespace tpurun::agent
