#include "base/timestamp.h"

#include <cstring>
#include <ctime>

namespace tpurun {

std::optional<Time> parse_timestamp(const std::string& text) {
  tm parts{};
  const char* rest = strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  if (rest == nullptr || strptime(rest + std::strspn(rest, ".0123456789"), "%z", &parts) == nullptr)
    return std::nullopt;
  const std::chrono::seconds offset(parts.tm_gmtoff);
  return std::chrono::seconds(timegm(&parts)) - offset;
}

}  // namespace tpurun
