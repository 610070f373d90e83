#include "launcher/agent/watch/device_alarm.h"

#include <sys/inotify.h>

#include "launcher/agent/watch/accelerators.h"

namespace tpurun::agent {
namespace {

constexpr Duration kPause = 20ms;

}  // namespace

void DeviceAlarm::arm() {
  if (opens_ || accelerators().empty()) return;
  opens_.reset(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  for (const Strings* files : {&accelerators().gpu_files, &accelerators().tpu_files}) {
    for (const std::string& path : *files) inotify_add_watch(opens_.get(), path.c_str(), IN_OPEN);
  }
}

bool DeviceAlarm::rings(Poller& poller) {
  const bool now = rings_left_ > 0 && poller.due(next_ring_);
  if (now) {
    --rings_left_;
    poller.due(next_ring_ = poller.now() + kPause);
  }
  if (!opens_ || rings_left_ > 0) return now;
  poller.on(opens_.get(), POLLIN, [this] {
    read_all(opens_.get(), size_t{1} << 20);
    rings_left_ = 2;  // The kernel tells of an open just before its descriptor shows in /proc.
  });
  return now;
}

}  // namespace tpurun::agent
