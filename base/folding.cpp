#include "base/folding.h"

namespace tpurun {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr size_t kMostDigits = 9;

std::string padded(int64_t number, size_t width) {
  const std::string digits = std::to_string(number);
  return std::string(width - std::min(width, digits.size()), '0') + digits;
}

}  // namespace

std::string fold_names(const Strings& names) {
  Strings parts;
  for (size_t first = 0, end = 1; first < names.size(); first = end++) {
    const std::string& name = names[first];
    const size_t after = name.find_last_of(kDigits) + 1;
    const size_t at = after == 0 ? 0 : name.find_last_not_of(kDigits, after - 1) + 1;
    const int64_t number = parse_integer(name.substr(at, after - at)).value_or(0);
    const auto digits = [&](size_t i) {
      return padded(number + static_cast<int64_t>(i - first), after - at);
    };
    const auto with = [&](const std::string& middle) {
      return name.substr(0, at) + middle + name.substr(after);
    };
    while (after > at && after - at <= kMostDigits && end < names.size() && names[end] == with(digits(end)))
      ++end;
    parts.push_back(
        end == first + 1
            ? name
            : with(std::string("{").append(digits(first)).append("..").append(digits(end - 1)).append("}")));
  }
  return join(parts, ",");
}

std::optional<std::string> unfold_names(std::string_view folded, size_t most_bytes) {
  std::string names;
  for (const std::string_view part : split(folded, ',')) {
    const size_t open = part.find('{');
    const size_t dots = part.find("..", open);
    const size_t close = part.find('}', dots);
    if (close == std::string_view::npos) {
      names.append(part).append(",");
      continue;
    }
    const std::string_view first = part.substr(open + 1, dots - open - 1);
    const int64_t last = parse_integer(part.substr(dots + 2, close - dots - 2)).value_or(0);
    for (int64_t i = parse_integer(first).value_or(0); i <= last && names.size() <= most_bytes + 1; ++i)
      names.append(part.substr(0, open))
          .append(padded(i, first.size()))
          .append(part.substr(close + 1))
          .append(",");
  }
  if (!names.empty()) names.pop_back();
  return names.size() <= most_bytes ? std::optional(names) : std::nullopt;
}

}  // namespace tpurun
