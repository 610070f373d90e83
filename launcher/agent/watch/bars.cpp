#include "launcher/agent/watch/lines.h"

namespace tpurun::agent {
namespace {

/// "1:02:03", "02:03" or "41s".
std::optional<Duration> parse_clock(std::string_view text) {
  if (text.ends_with('s')) text.remove_suffix(1);
  int64_t seconds = 0;
  for (const std::string_view part : split(text, ':')) {
    const std::optional<int64_t> number =
        part.size() <= 6 && seconds < INT32_MAX ? parse_integer(part) : std::nullopt;
    if (!number) return std::nullopt;
    seconds = (seconds * 60) + *number;
  }
  return std::chrono::seconds(seconds);
}

std::optional<Bar> parse_bar(const std::string& line) {
  const std::vector<std::string_view> parts = words(line);
  const auto at = [&](size_t i) { return i < parts.size() ? parts[i] : std::string_view(); };
  for (size_t i = 0; i < parts.size(); ++i) {
    const std::vector<std::string_view> count = split(parts[i], '/');
    if (count.size() != 2 || !parse_integer(count[0])) continue;
    Bar bar{std::string(parts[i].substr(0, 40))};
    const std::string_view next = at(i + 1);
    if (const size_t less = next.find('<'); next.starts_with('[') && less != std::string_view::npos) {
      bar.time_left = parse_clock(
          next.substr(less + 1, next.find_first_of(",]") - less - 1));  // 12/100 [00:03<00:20, ...
    } else if (next.starts_with("━") && !contains(at(i + 2), "/")) {
      bar.time_left = parse_clock(at(i + 2));  // 12/100 ━━━━ 20s 9ms/step
    } else if (at(i + 3) == "ETA:") {
      bar.time_left = parse_clock(at(i + 4));  // 12/100 [==>...] - ETA: 20s
    } else if (at(i + 2) == "•") {
      bar.time_left = parse_clock(at(i + 3));  // 12/100 0:00:03 • 0:00:20
    } else {
      continue;
    }
    return bar;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Bar> find_bar(std::string_view output) {
  std::string text(output);
  std::ranges::replace_if(text, [](char c) { return c == '\r' || c == '\b'; }, '\n');
  std::optional<Bar> ended;
  const std::vector<std::string_view> lines = split(text, '\n');
  for (const std::string_view line : std::views::reverse(lines)) {
    std::optional<Bar> bar = contains(line, "/") ? parse_bar(plain_text(line)) : std::nullopt;
    if (!bar) continue;
    const std::vector<std::string_view> count = split(bar->step, '/');
    if (count.front() == count.back()) {
      if (!ended) ended = Bar{bar->step};
    } else if (!ended || split(ended->step, '/').back() != count.back()) {
      return bar;
    }
  }
  return ended;
}

}  // namespace tpurun::agent
