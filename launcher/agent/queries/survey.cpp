#include "launcher/agent/queries/queries.h"

#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#include <csignal>
#include <set>

#include "base/local_socket.h"
#include "launcher/agent/watch/accelerators.h"
#include "launcher/agent/watch/open_files.h"
#include "launcher/agent/watch/processes.h"
#include "runtime/wire.h"

namespace tpurun::agent {
namespace {

constexpr size_t kMostListed = 256, kLongestCommand = 100;

/// A static program cannot ask the name service, so a user of OS Login or LDAP goes by number.
std::string user_name(const std::string& uid) {
  if (uid == std::to_string(getuid()) && !environment_value("USER").empty()) return environment_value("USER");
  for (const std::string_view line : file_lines("/etc/passwd")) {
    if (const auto fields = split(line, ':'); fields.size() > 2 && fields[2] == uid)
      return std::string(fields[0]);
  }
  return uid;
}

std::optional<ForeignProcess> describe_stranger(pid_t pid, std::string device) {
  const std::optional<ProcessStat> process = read_process(pid);
  const std::string uids = proc_field(read_proc(pid, "status"), "Uid");
  if (!process || process->dead() || uids.empty()) return std::nullopt;
  const std::string uid(words(uids)[0]);
  std::string command = process->state == 'D' ? "" : read_proc(pid, "cmdline").substr(0, kLongestCommand);
  command = printable(command);
  return ForeignProcess{pid,
                        process->started,
                        user_name(uid),
                        uid == std::to_string(getuid()),
                        command.empty() ? process->name : std::string(trim(command)),
                        std::move(device)};
}

/// Unlike another user's open files, their locks can be seen. 0 if nobody holds one.
pid_t lock_holder(const struct stat& file) {
  const std::string locks = file_text("/proc/locks");
  for (const std::string_view line : split(locks, '\n')) {
    const auto fields = words(line);
    const auto place = split(fields.size() > 5 ? fields[5] : "", ':');
    if (place.size() == 3 && parse_integer(place[1], 16) == minor(file.st_dev) &&
        place[2] == std::to_string(file.st_ino))
      return number_in<pid_t>(fields[4]);
  }
  return 0;
}

/// A task's processes inherit the name of its socket, which goes when its agent does.
bool is_of_dead_run(pid_t pid) {
  if (read_link(proc_path(pid, "ns/net")) != read_link("/proc/self/ns/net") || stat_of(pid).state == 'D')
    return false;
  const std::string prefix = std::string(wire::kControlVariable) + "=";
  return any_of(split(read_proc(pid, "environ"), '\0'), [&](std::string_view entry) {
    return entry.starts_with(prefix) &&
           !connect_local(std::string(entry.substr(prefix.size())), SOCK_DGRAM) && errno == ECONNREFUSED;
  });
}

std::vector<ForeignProcess> find_strays() {
  // tpurun may itself have been started from such a process.
  std::set<pid_t> spared;
  for (pid_t pid = getpid(); pid > 0 && spared.insert(pid).second;) pid = stat_of(pid).parent;
  std::vector<ForeignProcess> strays;
  for (const pid_t pid : list_pids()) {
    if (spared.contains(pid) || strays.size() == kMostListed || !is_of_dead_run(pid)) continue;
    if (auto stray = describe_stranger(pid, ""); stray && stray->is_own) strays.push_back(std::move(*stray));
  }
  return strays;
}

/// These hold every GPU for as long as the host is up, and its jobs need them.
bool is_driver_daemon(pid_t pid) {
  const std::string name = stat_of(pid).name;
  return any_of(std::array{"nvidia-", "nv-", "nvsm", "dcgm", "Xorg", "Xwayland"},
                [&](const char* stem) { return name.starts_with(stem); });
}

int64_t free_bytes(const std::string& path) {
  struct statvfs disk{};
  return statvfs(path.c_str(), &disk) == 0 ? static_cast<int64_t>(disk.f_bavail * disk.f_frsize) : -1;
}

}  // namespace

DeviceUse find_device_use() {
  DeviceUse use;
  if (accelerators().empty()) return use;
  const auto add = [&](pid_t pid, const std::string& device) {
    if (use.holders.size() == kMostListed || has(use.holders, pid, &ForeignProcess::pid)) return;
    if (auto holder = describe_stranger(pid, device)) use.holders.push_back(std::move(*holder));
  };
  for (const pid_t pid : list_pids()) {
    if (const Strings devices = read_open_files(pid).accelerators; !devices.empty() && !is_driver_daemon(pid))
      add(pid, accelerators().kind_of(devices[0]));
  }
  struct stat lock{};
  if (accelerators().chips == 0 || lstat(kLibtpuLock, &lock) != 0) return use;
  if (const pid_t holder = lock_holder(lock); holder != 0) {
    add(holder, "tpu");
  } else {
    use.stale_lock_owner = user_name(std::to_string(lock.st_uid));
    use.stale_lock_is_own = lock.st_uid == getuid();
  }
  return use;
}

Surveyed survey_host(const std::string& folder) {
  Surveyed survey{.free_disk = free_bytes(folder),
                  .free_shared_memory = free_bytes("/dev/shm"),
                  .can_write = access(folder.c_str(), W_OK) == 0,
                  .use = find_device_use(),
                  .strays = find_strays()};
  survey.clock = wall_clock_now();
  return survey;
}

void clear_away(const Clear& order) {
  for (const ForeignProcess& process : order.processes) {
    for (const int signal : {order.kill ? SIGKILL : SIGTERM, SIGCONT})
      signal_process({.pid = process.pid, .started = process.started}, signal);
  }
  if (order.stale_lock && find_device_use().stale_lock_is_own) unlink(kLibtpuLock);
}

}  // namespace tpurun::agent
