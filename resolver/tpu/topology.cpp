#include "resolver/tpu/topology.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>

#include "base/text.h"

namespace tpurun {
namespace {

constexpr int kChipsPerHost = 4;
constexpr int64_t kMostChips = 1 << 20;

struct Generation {
  std::string_view name;
  int cores_per_chip;
  int most_chips_on_one_host;
  bool is_flat;  ///< Its chips form a plane, whose shape follows from their number.
};
constexpr std::array<Generation, 8> kGenerations{{{"v2", 2, 4, true},
                                                  {"v3", 2, 4, true},
                                                  {"v4", 2, 4, false},
                                                  {"v5p", 2, 4, false},
                                                  {"v5litepod", 1, 8, true},
                                                  {"v5e", 1, 8, true},
                                                  {"v6e", 1, 8, true},
                                                  {"tpu7x", 2, 4, false}}};

const Generation* find_generation(std::string_view name) {
  const auto* found = std::ranges::find(kGenerations, name, &Generation::name);
  return found != kGenerations.end() ? found : nullptr;
}

int64_t chips_in(const std::string& shape) {
  int64_t chips = 1;
  for (const std::string_view side : split(shape, 'x'))
    chips = std::min(chips * std::clamp<int64_t>(parse_integer(side).value_or(0), 0, kMostChips), kMostChips);
  return chips;
}

std::string chip_grid(const Generation& generation, unsigned chips, const std::string& shape) {
  if (chips_in(shape) == chips)
    return replace_all(shape, "x", ",") + (split(shape, 'x').size() == 2 ? ",1" : "");
  if (!std::has_single_bit(chips) || (!generation.is_flat && chips > kChipsPerHost)) return {};
  const unsigned width = 1U << (std::countr_zero(chips) / 2);
  return fmt::format("{},{},1", width, chips / width);
}

}  // namespace

std::optional<Topology> topology_of(const std::string& type, const std::string& shape) {
  const auto parts = split(type, '-');
  const Generation* generation = find_generation(lower(parts.front()));
  const int64_t cores = parts.size() == 2 ? parse_integer(parts[1]).value_or(0) : 0;
  if (generation == nullptr || cores <= 0 || cores >= kMostChips || cores % generation->cores_per_chip != 0)
    return std::nullopt;
  const int chips = static_cast<int>(cores) / generation->cores_per_chip;
  const bool one_host = chips <= generation->most_chips_on_one_host;
  if (!one_host && chips % kChipsPerHost != 0) return std::nullopt;
  return Topology{one_host ? 1 : chips / kChipsPerHost, chips, static_cast<int>(cores),
                  chip_grid(*generation, static_cast<unsigned>(chips), shape)};
}

int chips_of_machine(const std::string& machine_type) {
  const std::string_view last = split(machine_type, '-').back();
  const bool is_tpu =
      (machine_type.starts_with("ct") || machine_type.starts_with("tpu")) && last.ends_with('t');
  return is_tpu ? static_cast<int>(
                      std::clamp<int64_t>(parse_integer(last.substr(0, last.size() - 1)).value_or(0), 0, 64))
                : 0;
}

std::string type_of_machines(const std::string& machine_type, size_t count) {
  static const std::map<std::string_view, std::string_view> kFamilies{
      {"ct3", "v3"},          {"ct3p", "v3"},  {"ct4p", "v4"}, {"ct5l", "v5litepod"},
      {"ct5lp", "v5litepod"}, {"ct5p", "v5p"}, {"ct6e", "v6e"}};
  const std::string_view family = split(machine_type, '-').front();
  const Generation* known = find_generation(kFamilies.contains(family) ? kFamilies.at(family) : family);
  if (known == nullptr) return machine_type;
  return fmt::format("{}-{}", known->name,
                     static_cast<int>(count) * chips_of_machine(machine_type) * known->cores_per_chip);
}

std::string type_of(const std::string& generation, const std::string& shape) {
  const Generation* known = find_generation(replace_all(lower(generation), "_", ""));
  if (known == nullptr || chips_in(shape) == 0) return {};
  return fmt::format("{}-{}", known->name, chips_in(shape) * known->cores_per_chip);
}

}  // namespace tpurun
