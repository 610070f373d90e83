#include "launcher/agent/prepare/machine.h"

#include <fcntl.h>
#include <poll.h>

#include "launcher/agent/prepare/metadata.h"
#include "launcher/agent/queries/queries.h"
#include "launcher/agent/watch/accelerators.h"
#include "launcher/agent/watch/processes.h"

namespace tpurun::agent {
namespace {

constexpr Duration kLongestWait = 1min;

/// The kernel takes its time to let go of a dead process's chip.
bool is_busy(const std::string& path) {
  return path.starts_with("/dev/vfio/") && !Fd(open(path.c_str(), O_RDWR | O_CLOEXEC)) && errno == EBUSY;
}

/// A holder that is older than the run is nobody whose end could be waited for.
bool is_being_released(const Prepare& order, const std::string& nvidia_smi, Duration run_began) {
  const std::vector<ForeignProcess> holders = find_device_use().holders;
  if (holders.empty() && any_of(accelerators().tpu_files, is_busy)) return true;
  if (order.is_first_attempt) return false;
  return any_of(holders, [&](const ForeignProcess& holder) { return holder.started >= run_began; }) ||
         (holders.empty() && has_lingering_memory(nvidia_smi));
}

}  // namespace

bool has_devices_to_look_at(const Prepare& order) {
  return !accelerators().empty() || order.awaits_notices || order.needs_gpus;
}

DeviceStock look_at_devices(const Prepare& order, const Environment& environment) {
  const std::string nvidia_smi = environment.find_program("nvidia-smi");
  const Duration run_began = time_since_boot() - order.time_spent - 1s;
  for (const Time end = monotonic_now() + kLongestWait; !order.run_id.empty() && !accelerators().empty() &&
                                                        is_being_released(order, nvidia_smi, run_began) &&
                                                        monotonic_now() < end;)
    poll(nullptr, 0, 200);
  DeviceStock stock{count_gpus(environment.entries(), order.needs_gpus ? nvidia_smi : "")};
  const std::string host = order.metadata_host.empty() ? own_metadata_host() : order.metadata_host;
  if (!host.empty() &&
      (order.awaits_notices || (order.slots.per == Slots::Per::chip && accelerators().chips > 0)))
    stock.metadata = read_metadata(host);
  if (!order.awaits_notices) stock.metadata.notice = Problem::none;
  return stock;
}

}  // namespace tpurun::agent
