#include "base/time.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "base/text.h"

namespace tpurun {

Time monotonic_now() {
  return std::chrono::duration_cast<Duration>(std::chrono::steady_clock::now().time_since_epoch());
}

Time wall_clock_now() {
  return std::chrono::duration_cast<Duration>(std::chrono::system_clock::now().time_since_epoch());
}

std::optional<Duration> parse_duration(std::string_view text) {
  static constexpr std::array<std::pair<std::string_view, double>, 5> kUnits{
      {{"ms", 1}, {"s", 1e3}, {"m", 60e3}, {"h", 3600e3}, {"d", 86400e3}}};
  std::string rest = lower(trim(text));
  if (rest == "off") return kNever;
  if (rest.empty()) return std::nullopt;
  if (rest.find_first_not_of("0123456789.") == std::string::npos) rest += 's';
  double total_ms = 0;
  while (!rest.empty()) {
    const std::string digits = rest.substr(0, rest.find_first_not_of("0123456789."));
    char* end = nullptr;
    const double count = std::strtod(digits.c_str(), &end);
    if (digits.empty() || *end != '\0') return std::nullopt;
    const std::string_view after = trim(std::string_view(rest).substr(digits.size()));
    const auto* unit = std::ranges::find_if(kUnits, [&](auto& u) { return after.starts_with(u.first); });
    if (unit == kUnits.end()) return std::nullopt;
    total_ms += count * unit->second;
    rest = std::string(trim(after.substr(unit->first.size())));
  }
  return Duration(std::llround(std::min(total_ms, static_cast<double>(kNever.count()))));
}

std::string format_duration(Duration duration) {
  if (duration >= kNever) return "off";
  const auto ms = duration.count();
  if (ms < 100) return std::to_string(ms) + " ms";
  if (const auto tenths = (ms + 50) / 100; tenths < 100 && tenths % 10 != 0) {
    return std::to_string(tenths / 10) + "." + std::to_string(tenths % 10) + " s";
  }
  const auto pair = [](auto large, const char* large_unit, auto small, const char* small_unit) {
    return std::to_string(large) + large_unit + (small != 0 ? " " + std::to_string(small) + small_unit : "");
  };
  const auto seconds = (ms + 500) / 1000;
  if (seconds < 60) return std::to_string(seconds) + " s";
  if (seconds < 3600) return pair(seconds / 60, " m", seconds % 60, " s");
  return pair(seconds / 3600, " h", seconds / 60 % 60, " m");
}

int64_t file_clock_now() {
  timespec time{};
  clock_gettime(CLOCK_REALTIME_COARSE, &time);
  return (time.tv_sec * 1'000'000'000) + time.tv_nsec;
}

std::chrono::nanoseconds thread_cpu_time() {
  timespec used{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

Duration jittered_backoff(int retries, Duration first_ceiling) {
  const auto ceiling = static_cast<size_t>(first_ceiling.count()) << std::min(retries, 4);
  return first_ceiling / 4 + Duration(std::hash<std::string>{}(random_word(8)) % ceiling);
}

}  // namespace tpurun
