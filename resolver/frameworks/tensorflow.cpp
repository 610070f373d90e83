// TensorFlow: TF_CONFIG, in which every task has a port of its own.
#include <array>
#include <nlohmann/json.hpp>

#include "base/network.h"
#include "resolver/frameworks/seat.h"

namespace tpurun {
namespace {

/// An entry takes about 24 bytes, so more of them cannot fit into one variable.
constexpr int kMostTasks = 8000;
/// Every rank gets every other's address, which a large job should pay for only if it asks.
constexpr int kMostTasksUnasked = 256;

const char* task_type(const Host& host, int local_rank) {
  constexpr std::array kTypes{"worker", "chief", "ps", "evaluator"};
  return host.role == Role::chief && local_rank > 0 ? "worker" : kTypes.at(static_cast<size_t>(host.role));
}

}  // namespace

void add_tensorflow_variables(const Seat& seat, Variables& variables) {
  const bool harmless =
      seat.layout.world_size > 1 && seat.layout.world_size <= kMostTasksUnasked && !seat.on_tpu();
  if (!seat.plan.frameworks.tensorflow && !(seat.plan.frameworks.automatic && harmless)) return;
  if (seat.layout.world_size > kMostTasks) return;
  if (seat.placement().address == kUnknown) return variables.push_back({"TF_CONFIG", kUnknown});
  nlohmann::json config;
  for (size_t host = 0; host < seat.layout.hosts.size(); ++host) {
    const Placement& placement = seat.layout.hosts[host];
    for (int local = 0; local < placement.workers; ++local) {
      const char* type = task_type(seat.plan.hosts[host], local);
      nlohmann::json& tasks = config["cluster"][type];
      if (host == seat.host && local == seat.local_rank)
        config["task"] = {{"type", type}, {"index", tasks.size()}};
      tasks.push_back(with_port(placement.address, port_text(placement.port_of(local))));
    }
  }
  if (std::string text = config.dump(); text.size() <= kLongestValue)
    variables.push_back({"TF_CONFIG", std::move(text)});
}

}  // namespace tpurun
