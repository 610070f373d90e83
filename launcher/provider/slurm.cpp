// The nodes of a Slurm allocation. The resolver has read them from the environment, and they go with the
// allocation.
#include "base/child.h"
#include "launcher/provider/provider.h"

namespace tpurun {
namespace {

constexpr Duration kSinfoTimeout = 2s;

/// Slurm gives a reason for each node that is down or drained. That only adds a note to the verdict.
HostFate ask_sinfo(const Strings& nodes) {
  const Strings command{"sinfo", "--noheader", "--list-reasons", "--nodes=" + join(nodes, ","),
                        "--format=%N: %E"};
  const std::string reasons(trim(output_of(command, kSinfoTimeout).value_or("")));
  return {.message = reasons.empty() ? "" : "Slurm says of " + replace_all(reasons, "\n", "; ")};
}

class Slurm final : public Provider {
 public:
  using Provider::Provider;

  AskForFate prepare_fate(const Plan& plan) override {
    return [nodes = mapped(plan.hosts, &Host::address)](Duration) { return ask_sinfo(nodes); };
  }
};

}  // namespace

std::unique_ptr<Provider> make_slurm_provider(Draft draft) {
  return std::make_unique<Slurm>(std::move(draft));
}

}  // namespace tpurun
