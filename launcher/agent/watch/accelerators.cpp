#include "launcher/agent/watch/accelerators.h"

#include <sys/inotify.h>

#include <set>

#include "launcher/agent/watch/processes.h"

namespace tpurun::agent {
namespace {

constexpr std::string_view kGoogleVendor = "0x1ae0";

Strings numbered_files(const std::string& stem) {
  return without(expand_glob(stem + "[0-9]*"),
                 [&](const std::string& path) { return !parse_integer(path.substr(stem.size())); });
}

/// The files may only be made when a program first uses the driver.
Strings nvidia_files() {
  Strings files = numbered_files("/dev/nvidia");
  for (const std::string& path :
       files.empty() ? expand_glob("/proc/driver/nvidia/gpus/*/information") : Strings{})
    files.push_back("/dev/nvidia" + proc_field(file_text(path), "Device Minor"));
  return files;
}

/// ROCm's nodes are processors too. A container is only given the files of its own GPUs.
Strings amd_files() {
  Strings files;
  for (const std::string& path :
       exists("/dev/kfd") ? expand_glob("/sys/class/kfd/kfd/topology/nodes/*/properties") : Strings{}) {
    const std::string text = file_text(path);
    const std::vector<std::string_view> all = words(text);
    const auto value = [&](std::string_view name) {
      const auto found = std::ranges::find(all, name);
      return all.end() - found > 1 ? number_in(found[1]) : 0;
    };
    const std::string file = "/dev/dri/renderD" + std::to_string(value("drm_render_minor"));
    if (value("simd_count") > 0 && (value("drm_render_minor") == 0 || exists(file))) files.push_back(file);
  }
  return files;
}

/// Up to v4 a chip is /dev/accelN. Later ones are IOMMU groups under /dev/vfio, as is any device that a
/// host passes on to a VM, so those of other vendors are left out.
Accelerators find_accelerators() {
  Accelerators found{nvidia_files(), numbered_files("/dev/accel")};
  if (found.gpu_files.empty()) {
    found.gpu_files = amd_files();
    found.has_amd = !found.gpu_files.empty();
  }
  std::set<std::string> chips(found.tpu_files.begin(), found.tpu_files.end());
  for (const std::string& path : numbered_files("/dev/vfio/")) {
    const std::string group = "/sys/kernel/iommu_groups" + path.substr(path.rfind('/')) + "/devices/";
    const Strings functions = list_directory(group);
    const auto googles = std::ranges::find_if(functions, [&](const std::string& address) {
      return file_text(group + address + "/vendor").starts_with(kGoogleVendor);
    });
    if (!functions.empty() && googles == functions.end()) continue;
    found.tpu_files.push_back(path);
    chips.insert(functions.empty() ? path : googles->substr(0, googles->rfind('.')));
  }
  found.chips = static_cast<int>(chips.size());
  return found;
}

constexpr Duration kPause = 20ms;

}  // namespace

std::string Accelerators::kind_of(const std::string& path) const {
  return has(tpu_files, path) ? "tpu" : has(gpu_files, path) ? "gpu" : "";
}

const Accelerators& accelerators() {
  static const Accelerators kFound = find_accelerators();
  return kFound;
}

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
