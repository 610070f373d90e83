#include "launcher/agent/standby/standbys.h"

namespace tpurun::agent {
namespace {

/// A job may grow faster than the agent looks, so this part of the whole is never a standby's.
constexpr int64_t kWholeOverReserve = 6;

struct CgroupFiles {
  const char *root, *limit, *usage, *reclaimable;
};
constexpr CgroupFiles kVersion1{"/sys/fs/cgroup/memory", "/memory.limit_in_bytes", "/memory.usage_in_bytes",
                                "total_inactive_file"};
constexpr CgroupFiles kVersion2{"/sys/fs/cgroup", "/memory.max", "/memory.current", "inactive_file"};

/// A limit may be on any cgroup above this process's.
int64_t spare_in_cgroups(const CgroupFiles& files, std::string path) {
  int64_t spare = INT64_MAX;
  for (path += "/"; !path.empty();) {
    path.erase(path.rfind('/'));
    const std::string folder = files.root + path;
    const int64_t limit = number_in(trim(file_text(folder + files.limit)));
    if (limit <= 0 || limit > INT64_MAX / 2) continue;
    const int64_t used = number_in(trim(file_text(folder + files.usage))) -
                         proc_number(file_text(folder + "/memory.stat"), files.reclaimable);
    spare = std::min(spare, limit - used - (limit / kWholeOverReserve));
  }
  return spare;
}

}  // namespace

int64_t spare_memory() {
  const auto figure = [all = file_text("/proc/meminfo")](const char* name) {
    const std::string value = proc_field(all, name);
    return 1024 * number_in(value.substr(0, value.find(' ')));
  };
  int64_t spare = figure("MemAvailable") - (figure("MemTotal") / kWholeOverReserve);
  for (const std::string& line : file_lines("/proc/self/cgroup")) {
    const Strings fields = strings_of(split(line, ':'));
    if (fields.size() == 3 && fields[2].starts_with('/') && (fields[1] == "memory" || fields[1].empty()))
      spare = std::min(spare, spare_in_cgroups(fields[1].empty() ? kVersion2 : kVersion1, fields[2]));
  }
  return spare;
}

}  // namespace tpurun::agent
