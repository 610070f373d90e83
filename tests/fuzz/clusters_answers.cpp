// What Kubernetes says of pods, events and Kueue's workloads, and the packets that come through a gate.
#include "launcher/protocol/pods.h"
#include "resolver/kubernetes/reasons.h"
#include "tests/fuzz/targets.h"

namespace tpurun::fuzz {

void cluster(std::string_view input) {
  using namespace kubernetes;
  const Json json = Json::parse(input, nullptr, false);
  const Pod pod = read_pod(json);
  require(pod.host >= -1 && !(pod.is_usable && pod.has_ended));
  explain_events(json, 4);
  explain_workload(json);
  parse_quantity(input);
  for (std::string_view rest = input; const auto packet = pods::take_packet(rest);)
    require(packet->bytes.size() < input.size());
}

}  // namespace tpurun::fuzz
