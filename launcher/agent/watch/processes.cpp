#include "launcher/agent/watch/processes.h"

#include <csignal>
#include <cstdlib>
#include <ctime>

#include "launcher/protocol/programs.h"

namespace tpurun::agent {
namespace {

bool is_in_mask(pid_t pid, const char* name, int signal) {
  const std::string mask = proc_field(read_proc(pid, "status"), name);
  return ((std::strtoull(mask.c_str(), nullptr, 16) >> (signal - 1)) & 1U) != 0;
}

int64_t kills_in(const std::string& path) { return proc_number(file_text(path), "oom_kill"); }

std::string find_cgroup_file() {
  std::string file;
  for (const std::string_view line : file_lines("/proc/self/cgroup")) {
    const auto fields = split(line, ':');
    if (fields.size() != 3) continue;
    // A container may be told its whole path, and have only its own part of the tree mounted.
    const auto folder_in = [&](const std::string& root) {
      return exists(root + std::string(fields[2])) ? root + std::string(fields[2]) : root;
    };
    if (fields[1] == "memory") return folder_in("/sys/fs/cgroup/memory") + "/memory.oom_control";
    if (fields[1].empty()) file = folder_in("/sys/fs/cgroup") + "/memory.events";
  }
  return file;
}

}  // namespace

Duration time_since_boot() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return Duration((now.tv_sec * 1000) + (now.tv_nsec / 1'000'000));
}

std::string proc_path(pid_t pid, std::string_view file) {
  return std::string("/proc/").append(std::to_string(pid)).append("/").append(file);
}

std::optional<ProcessStat> read_process(pid_t pid) {
  const std::string text = read_proc(pid, "stat");
  const size_t open = text.find('(');
  const size_t close = text.rfind(')');  // The name may hold spaces and brackets.
  if (open == std::string::npos || close == std::string::npos) return std::nullopt;
  const auto fields = words(std::string_view(text).substr(close + 1));
  if (fields.size() < 21) return std::nullopt;
  // Numbered as in proc(5).
  const auto field = [&](size_t number) { return number_in(fields[number - 3]); };
  const auto duration = [](int64_t ticks) { return Duration(ticks * 1000 / sysconf(_SC_CLK_TCK)); };
  return ProcessStat{.pid = pid,
                     .parent = static_cast<pid_t>(field(4)),
                     .name = text.substr(open + 1, close - open - 1),
                     .state = fields[0][0],
                     .started = duration(field(22)),
                     .cpu = duration(field(14) + field(15) + field(16) + field(17)),
                     .major_faults = static_cast<uint64_t>(field(12)),
                     .reaped_faults = static_cast<uint64_t>(field(11)),
                     .session = static_cast<pid_t>(field(6)),
                     .threads = static_cast<int>(field(20)),
                     .has_memory = field(23) > 0};
}

bool runs_shell(pid_t pid) { return programs::is_shell(leaf_of(read_link(proc_path(pid, "exe")))); }

bool is_alive(const ProcessStat& process) {
  const ProcessStat now = stat_of(process.pid);
  return !now.dead() && now.started == process.started;
}

bool has_mpi(pid_t pid) {
  const std::string mappings = read_proc(pid, "maps");
  return contains(mappings, "/libmpi.so") || contains(mappings, "/libmpich.so");
}

Strings read_arguments(pid_t pid) {
  Strings arguments = strings_of(split(read_proc(pid, "cmdline"), '\0'));
  if (!arguments.empty() && arguments.back().empty()) arguments.pop_back();
  return arguments;
}

Identity read_identity(pid_t pid) {
  const Strings arguments = read_arguments(pid);
  std::string command = join(arguments, " ");
  std::erase_if(command, is_digit);
  if (command.empty()) return {};
  return {std::hash<std::string>{}(command), runs_shell(pid),
          contains(command, "from multiprocessing.") && contains(command, "_tracker import main"),
          recognise_tool(arguments), is_in_background(pid)};
}

bool is_below(pid_t pid, pid_t ancestor) {
  constexpr int kDeepest = 1024;
  for (int depth = 0; pid > 1 && pid != ancestor && depth < kDeepest; ++depth) pid = stat_of(pid).parent;
  return pid == ancestor;
}

std::vector<pid_t> list_pids() {
  std::vector<pid_t> pids;
  for (const std::string& name : list_directory("/proc")) {
    if (const auto pid = parse_integer(name)) pids.push_back(static_cast<pid_t>(*pid));
  }
  return pids;
}

ProcessStats read_all_processes() {
  ProcessStats all;
  for (const pid_t pid : list_pids()) {
    if (auto process = read_process(pid)) all.push_back(std::move(*process));
  }
  return all;
}

ProcessStats descendants_of(pid_t root, const ProcessStats& all) {
  auto by_parent = mapped(all, [](const ProcessStat& process) { return &process; });
  std::ranges::stable_sort(by_parent, {}, &ProcessStat::parent);
  ProcessStats found;
  for (size_t visited = 0; visited <= found.size() && found.size() <= all.size(); ++visited) {
    const pid_t parent = visited == 0 ? root : found[visited - 1].pid;
    for (const ProcessStat* child : std::ranges::equal_range(by_parent, parent, {}, &ProcessStat::parent)) {
      found.push_back(*child);
    }
  }
  return found;
}

std::string proc_field(std::string_view text, std::string_view name) {
  for (const std::string_view line : split(text, '\n')) {
    if (line.size() > name.size() && line.starts_with(name) && contains(": ", line.substr(name.size(), 1))) {
      return std::string(trim(line.substr(name.size() + 1)));
    }
  }
  return {};
}

bool catches_signal(pid_t pid, int signal) { return is_in_mask(pid, "SigCgt", signal); }

/// A script starts its background jobs with SIGINT and SIGQUIT ignored. Programs often take SIGINT back, and
/// bash always ignores SIGQUIT.
bool is_in_background(pid_t pid) { return is_in_mask(pid, "SigIgn", runs_shell(pid) ? SIGINT : SIGQUIT); }

void signal_process(const ProcessStat& process, int signal) {
  const auto current = read_process(process.pid);
  if (current && current->started == process.started) kill(process.pid, signal);
}

std::string describe(const ProcessStat& process) {
  return process.name + " (pid " + std::to_string(process.pid) + ")";
}

OomCounter::OomCounter() : cgroup_file_(find_cgroup_file()), kills_(kills_in(cgroup_file_)) {}

bool OomCounter::has_killed() const { return kills_in(cgroup_file_) > kills_; }

}  // namespace tpurun::agent
