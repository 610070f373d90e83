// What tpurun tells the program on a host about the container, before there is an agent to send frames to.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "base/text.h"
#include "base/time.h"
#include "resolver/plan/plan.h"

namespace tpurun {

struct ContainerWish {
  Container container;
  std::string workdir;
  bool creates_workdir = false;
};

inline Strings container_words(const ContainerWish& wish) {
  const Container& container = wish.container;
  Strings words{container.image, container.engine, container.sudo ? "sudo" : "", wish.workdir,
                wish.creates_workdir ? "create" : ""};
  words.insert(words.end(), container.arguments.begin(), container.arguments.end());
  return words;
}

inline std::optional<ContainerWish> parse_container_words(std::span<const std::string> words) {
  if (words.size() < 5) return std::nullopt;
  return ContainerWish{
      {words[0], words[1], {words.begin() + 5, words.end()}, !words[2].empty()}, words[3], !words[4].empty()};
}

inline constexpr const char* kContainerStep = "container";
/// How long an engine may take to remove a container whose processes have gone.
inline constexpr Duration kContainerRemoval = 30s;
inline Duration removal_time(const Plan& plan) {
  return plan.container.image.empty() ? 0ms : kContainerRemoval;
}

}  // namespace tpurun
