// What tpurun tells the program on a host about the container, before there is an agent to send frames to.
#pragma once

#include <span>

#include "base/text.h"
#include "base/time.h"
#include "resolver/plan/plan.h"

namespace tpurun {

struct ContainerWish {
  Container container;
  Workdir workdir;
};

inline Strings container_words(const ContainerWish& wish) {
  const Container& container = wish.container;
  Strings words{container.image,
                container.engine,
                container.sudo ? "sudo" : "",
                wish.workdir.path,
                wish.workdir.is_made ? "create" : "",
                wish.workdir.project};
  append(words, container.arguments);
  return words;
}

inline std::optional<ContainerWish> parse_container_words(std::span<const std::string> words) {
  if (words.size() < 6) return std::nullopt;
  return ContainerWish{{words[0], words[1], {words.begin() + 6, words.end()}, !words[2].empty()},
                       {words[3], false, !words[4].empty(), words[5]}};
}

inline constexpr const char* kContainerStep = "container";
/// How long an engine may take to remove a container whose processes have gone.
inline constexpr Duration kContainerRemoval = 30s;
inline Duration removal_time(const Plan& plan) {
  return plan.container.image.empty() ? 0ms : kContainerRemoval;
}

}  // namespace tpurun
