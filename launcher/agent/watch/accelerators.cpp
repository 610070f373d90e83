#include "launcher/agent/watch/accelerators.h"

#include <algorithm>
#include <set>

#include "base/file.h"

namespace tpurun::agent {
namespace {

constexpr std::string_view kGoogleVendor = "0x1ae0";

Strings numbered_files(const std::string& stem) {
  Strings files = expand_glob(stem + "[0-9]*");
  std::erase_if(files, [&](const std::string& path) { return !parse_integer(path.substr(stem.size())); });
  return files;
}

/// Up to v4 a chip is /dev/accelN. Later ones are IOMMU groups under /dev/vfio, as is any device that a
/// host passes on to a VM, so those of other vendors are left out.
Accelerators find_accelerators() {
  Accelerators found{numbered_files("/dev/nvidia"), numbered_files("/dev/accel")};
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
  return std::ranges::count(tpu_files, path) > 0   ? "tpu"
         : std::ranges::count(gpu_files, path) > 0 ? "gpu"
                                                   : "";
}

const Accelerators& accelerators() {
  static const Accelerators kFound = find_accelerators();
  return kFound;
}

}  // namespace tpurun::agent
