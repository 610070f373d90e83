#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace tpurun {

using Duration = std::chrono::milliseconds;
/// A moment, as the time since an origin that the owner of the clock chooses.
using Time = Duration;
using namespace std::chrono_literals;

/// A timeout that is switched off: beyond any job, yet safe to add to a time.
inline constexpr Duration kNever = std::chrono::hours(24 * 365 * 100);

Time monotonic_now();
/// Since 1970. Unlike the other, it runs on while a laptop sleeps, and can be set.
Time wall_clock_now();

/// Nanoseconds since 1970, by the clock that stamps files.
int64_t file_clock_now();

std::chrono::nanoseconds thread_cpu_time();

/// A random pause whose ceiling doubles with each of the first retries.
Duration jittered_backoff(int retries, Duration first_ceiling);

/// Reads "90", "500ms", "1.5s", "1h30m" or "off".
std::optional<Duration> parse_duration(std::string_view text);

/// "0.3 s", "12 s", "1 m 12 s" or "2 h 5 m".
std::string format_duration(Duration duration);

}  // namespace tpurun
