#include "launcher/agent/watch/accelerators.h"

#include <unistd.h>
#include <algorithm>
#include <set>

#include "base/file.h"
#include "launcher/agent/watch/processes.h"

namespace tpurun::agent {
namespace {

constexpr std::string_view kGoogleVendor = "0x1ae0";

Strings numbered_files(const std::string& stem) {
  Strings files = expand_glob(stem + "[0-9]*");
  std::erase_if(files, [&](const std::string& path) { return !parse_integer(path.substr(stem.size())); });
  return files;
}

/// The files may only be made when a program first uses the driver.
Strings nvidia_files() {
  Strings files = numbered_files("/dev/nvidia");
  for (const std::string& path :
       files.empty() ? expand_glob("/proc/driver/nvidia/gpus/*/information") : Strings{})
    files.push_back("/dev/nvidia" + proc_field(read_file(path).value_or(""), "Device Minor"));
  return files;
}

/// ROCm's nodes are processors too. A container is only given the files of its own GPUs.
Strings amd_files() {
  Strings files;
  for (const std::string& path : access("/dev/kfd", F_OK) == 0
                                     ? expand_glob("/sys/class/kfd/kfd/topology/nodes/*/properties")
                                     : Strings{}) {
    const std::string text = read_file(path).value_or("");
    const std::vector<std::string_view> all = words(text);
    const auto value = [&](std::string_view name) {
      const auto found = std::ranges::find(all, name);
      return all.end() - found > 1 ? parse_integer(found[1]).value_or(0) : 0;
    };
    const std::string file = "/dev/dri/renderD" + std::to_string(value("drm_render_minor"));
    if (value("simd_count") > 0 && (value("drm_render_minor") == 0 || access(file.c_str(), F_OK) == 0))
      files.push_back(file);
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
      return read_file(group + address + "/vendor").value_or("").starts_with(kGoogleVendor);
    });
    if (!functions.empty() && googles == functions.end()) continue;
    found.tpu_files.push_back(path);
    chips.insert(functions.empty() ? path : googles->substr(0, googles->rfind('.')));
  }
  found.chips = static_cast<int>(chips.size());
  return found;
}

}  // namespace

std::string Accelerators::kind_of(const std::string& path) const {
  return has(tpu_files, path) ? "tpu" : has(gpu_files, path) ? "gpu" : "";
}

const Accelerators& accelerators() {
  static const Accelerators kFound = find_accelerators();
  return kFound;
}

}  // namespace tpurun::agent
