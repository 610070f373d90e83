#include "launcher/agent/prepare/environment.h"

#include <sys/resource.h>
#include <sys/stat.h>

namespace tpurun::agent {
namespace {

constexpr std::string_view kPrefix = "TPURUN_LIMITS=";

}  // namespace

std::string limits_entry() {
  const mode_t mask = umask(0);
  umask(mask);
  Strings numbers{std::to_string(mask)};
  for (int resource = 0; resource < RLIMIT_NLIMITS; ++resource) {
    rlimit limit{};
    getrlimit(static_cast<__rlimit_resource_t>(resource), &limit);
    for (const rlim_t value : {limit.rlim_cur, limit.rlim_max})
      numbers.push_back(std::to_string(static_cast<int64_t>(value)));
  }
  return std::string(kPrefix) + join(numbers, " ");
}

void adopt_limits(Strings& environment) {
  const auto entry =
      std::ranges::find_if(environment, [](const std::string& each) { return each.starts_with(kPrefix); });
  if (entry == environment.end()) return;
  const std::vector<std::string_view> numbers = words(std::string_view(*entry).substr(kPrefix.size()));
  const auto number = [&](size_t i) { return number_in<rlim_t>(numbers[i]); };
  if (!numbers.empty()) umask(static_cast<mode_t>(number(0)));
  for (size_t i = 1; i + 1 < numbers.size(); i += 2) {
    const rlimit limit{number(i), number(i + 1)};
    setrlimit(static_cast<__rlimit_resource_t>(i / 2), &limit);
  }
  environment.erase(entry);
}

void raise_locked_memory_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_MEMLOCK, &limit);
}

}  // namespace tpurun::agent
