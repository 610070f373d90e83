#include "base/problem.h"

#include <array>

#include "base/text.h"

namespace tpurun {
namespace {

#define TPURUN_NAME(name) #name,
constexpr std::array kNames{TPURUN_PROBLEMS(TPURUN_NAME)};

}  // namespace

std::string problem_name(Problem problem) {
  const auto index = static_cast<size_t>(problem);
  return index > 0 && index < kNames.size() ? replace_all(kNames.at(index), "_", "-") : "";
}

Problem problem_named(std::string_view name) {
  const auto* found = std::ranges::find(kNames, replace_all(std::string(name), "-", "_"));
  return found != kNames.end() ? static_cast<Problem>(found - kNames.begin()) : Problem::none;
}

}  // namespace tpurun
