// What happens in a simulated run, and what must then be true.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "base/text.h"
#include "launcher/supervisor/verdict.h"

namespace tpurun::simulation {

enum class Story : uint8_t {
  healthy,
  mesh_hang,
  worker_fault,
  host_crash,
  partition,
  login_refused,
  interrupt,
  restarts,
  chaos
};
inline constexpr std::array kStoryNames{"healthy",
                                        "mesh hang",
                                        "a worker fails",
                                        "a host crashes",
                                        "a partition",
                                        "a login is refused",
                                        "an interrupt at every step",
                                        "restarts",
                                        "all at once"};

struct Told {
  Story story{};
  int runs = 0;
  int replacements = 0;  ///< Of the supervisor, by one made from its journal.
  std::vector<Outcome> outcomes;
  Strings broken;  ///< The rules that did not hold.
};

/// The seed decides everything, the story too.
Told tell(uint64_t seed);

}  // namespace tpurun::simulation
