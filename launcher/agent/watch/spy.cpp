#include "launcher/agent/watch/spy.h"

#include "base/child.h"
#include "base/parallel.h"
#include "launcher/agent/watch/processes.h"
#include "launcher/record/json.h"

namespace tpurun::agent {
namespace {

constexpr Duration kTimeout = 5s;
constexpr size_t kMostAtOnce = 8, kMostThreads = 64, kMostFrames = 96, kMostNative = 24, kLongestName = 120;

/// Empty for one that tells a person nothing.
std::string native_name(std::string_view function) {
  if (function.starts_with("0x") || function.starts_with("pybind11::") || function.starts_with("nanobind::"))
    return {};
  return std::string(function.substr(0, std::min(function.find('<'), kLongestName)));
}

/// A deep stack keeps both its ends.
void shorten(std::vector<Frame>& frames) {
  std::erase_if(frames, [](const Frame& frame) { return contains(frame.path, "/_tpurun_"); });
  if (frames.size() > kMostFrames)
    frames.erase(frames.begin() + kMostFrames / 2, frames.end() - kMostFrames / 2);
}

std::optional<int> peer_in(const Json& frame) {
  for (const Json& local : frame.at("locals").is_array() ? frame["locals"] : Json::array()) {
    if ((local.at("name") != "src" && local.at("name") != "dst") || !local.at("repr").is_string()) continue;
    if (const auto rank = parse_integer(local["repr"].get<std::string>())) return static_cast<int>(*rank);
  }
  return std::nullopt;
}

bool is_sending_or_receiving(const ProcessStack& process) {
  if (process.threads.empty() || process.threads[0].frames.empty()) return false;
  const Frame& frame = process.threads[0].frames[0];
  return frame.path.ends_with("/distributed_c10d.py") &&
         (frame.function == "send" || frame.function == "recv");
}

uint64_t bytes_of_thread(int pid, int thread) {
  const std::string io = read_proc(pid, "task/" + std::to_string(thread) + "/io");
  return static_cast<uint64_t>(proc_number(io, "rchar") + proc_number(io, "wchar"));
}

/// Many Python packages link MPI, and never call it.
bool calls_mpi(const ProcessStack& process) {
  return process.is_python ? contains(read_proc(process.pid, "maps"), "/mpi4py/MPI") : has_mpi(process.pid);
}

std::optional<Finished> run_until(const Strings& command, Time deadline) {
  return monotonic_now() < deadline ? run_to_end(command, deadline - monotonic_now()) : std::nullopt;
}

ProcessStack run_py_spy(Strings command, int pid, const Strings& flags, Time deadline) {
  append(command, {"dump", "--json", "--pid", std::to_string(pid)});
  append(command, flags);
  const std::optional<Finished> finished = run_until(command, deadline);
  if (!finished) return {.trouble = "py-spy took too long"};
  if (std::optional<ProcessStack> stack = parse_spy(finished->out, pid)) return *std::move(stack);
  if (finished->exit_code == 127)
    return {.trouble = "py-spy is neither built into this tpurun nor on that host"};
  if (contains(lower(finished->err), "permi"))
    return {.trouble = "the kernel forbids reading the process (ptrace)"};
  return {.trouble =
              "py-spy says: " + finished->err.substr(0, std::min(finished->err.find('\n'), kLongestName))};
}

}  // namespace

std::optional<ProcessStack> parse_spy(std::string_view json, int pid) try {
  ProcessStack stack;
  for (const Json& thread : Json::parse(json)) {
    ThreadStack own{thread.at("thread_name").is_string() ? thread["thread_name"] : ""};
    for (const Json& frame : thread.at("frames")) {
      const std::string path = frame.at("filename");
      const bool is_python = frame.at("module").is_null();
      if (is_python && own.frames.empty() && !stack.peer) stack.peer = peer_in(frame);
      if (is_python) own.frames.push_back({path, frame.at("line"), frame.at("name")});
      const std::string name = native_name(frame.at("name").get<std::string>());
      if (!is_python && own.frames.empty() && !name.empty() && own.native.size() < kMostNative)
        own.native.push_back(name);
    }
    shorten(own.frames);
    const int id = thread.at("os_thread_id").is_number() ? thread["os_thread_id"].get<int>() : 0;
    stack.python_bytes += bytes_of_thread(pid, id);
    if (id == pid || (id == 0 && own.name == "MainThread")) {
      stack.threads.insert(stack.threads.begin(), std::move(own));
    } else if (stack.threads.size() < kMostThreads) {
      stack.threads.push_back(std::move(own));
    }
  }
  return stack;
} catch (const Json::exception&) {
  return std::nullopt;
}

/// Its lines are like `  File "a/b.py", line 3 in step`, and its main thread comes last.
std::vector<ThreadStack> parse_faulthandler(std::string_view dump) {
  std::vector<ThreadStack> threads;
  for (const std::string_view text : split(dump, '\n')) {
    if (contains(text, "(most recent call first)")) threads.emplace_back();
    const size_t open = text.find("File \"");
    const size_t close = text.rfind("\", line ");
    const size_t in = text.rfind(" in ");
    if (threads.empty() || std::max({open, close, in}) == std::string_view::npos || open + 6 > close ||
        close + 8 > in)
      continue;
    threads.back().frames.push_back({std::string(text.substr(open + 6, close - open - 6)),
                                     number_in<int>(text.substr(close + 8, in - close - 8)),
                                     std::string(text.substr(in + 4))});
  }
  for (ThreadStack& thread : threads) shorten(thread.frames);
  std::ranges::reverse(threads);
  return threads;
}

/// Its lines are like `#3  0x00007f1c2a3b4c5d PMPI_Allreduce`.
ThreadStack parse_eu_stack(std::string_view dump) {
  ThreadStack thread;
  for (const std::string_view line : split(dump, '\n')) {
    const std::vector<std::string_view> fields = words(line);
    if (fields.size() > 2 && fields[0].starts_with('#') && thread.native.size() < kMostFrames)
      thread.native.push_back(native_name(fields[2].substr(0, fields[2].find('@'))));
  }
  return thread;
}

/// Native frames take a pause. They tell what a blocked Python waits for, and are all that shows a call of
/// MPI.
std::vector<ProcessStack*> Spy::choose_for_pausing(const std::vector<ProcessStack*>& processes,
                                                   const Wish& wish) {
  std::vector<ProcessStack*> chosen;
  std::map<int, Blocked> before = std::exchange(blocked_, {});
  for (ProcessStack* process : processes) {
    if (process->state != 'S' || !process->trouble.empty()) continue;
    if (calls_mpi(*process)) {
      chosen.push_back(process);
      continue;
    }
    if (process->threads.empty() || process->threads[0].frames.empty()) continue;
    ThreadStack& main = process->threads[0];
    const bool is_blocked = is_on_lock(process->wait) && !main.frames[0].path.ends_with("/threading.py");
    const Blocked& earlier = before[process->pid];
    const bool has_stayed = is_blocked && earlier.frames == main.frames;
    if (is_blocked) blocked_[process->pid] = has_stayed ? earlier : Blocked{main.frames};
    if (has_stayed && earlier.native) {
      main.native = *earlier.native;
      continue;
    }
    const auto is_alike = [&](const ProcessStack* other) {
      return !other->threads.empty() && other->threads[0].frames == main.frames;
    };
    const bool is_explained = wish.explained.contains(process->pid);
    if (wish.is_thorough ? (is_blocked || process->is_busy) && !(is_explained && any_of(chosen, is_alike))
                         : has_stayed && !is_explained)
      chosen.push_back(process);
  }
  return chosen;
}

void Spy::look(const std::vector<ProcessStack*>& processes, const Wish& wish) {
  const Time deadline = monotonic_now() + kTimeout;
  for_each_at_once(processes.size(), kMostAtOnce, [&](size_t i) {
    ProcessStack& process = *processes[i];
    if (!process.is_python || process.state == 'D') return;
    // A process that runs on may change its stack in the middle of the reading.
    ProcessStack found;
    for (int tries = 0; tries < 3 && found.threads.empty(); ++tries)
      found = run_py_spy(wish.py_spy, process.pid, {"--nonblocking"}, deadline);
    if (is_sending_or_receiving(found))
      process.peer = run_py_spy(wish.py_spy, process.pid, {"--nonblocking", "--locals"}, deadline).peer;
    std::tie(process.threads, process.python_bytes, process.trouble) =
        std::tie(found.threads, found.python_bytes, found.trouble);
  });

  const std::vector<ProcessStack*> paused = choose_for_pausing(processes, wish);
  for_each_at_once(paused.size(), kMostAtOnce, [&](size_t i) {
    ProcessStack& process = *paused[i];
    if (process.is_python) {
      ProcessStack found = run_py_spy(wish.py_spy, process.pid, {"--native"}, deadline);
      if (!found.threads.empty()) process.threads = std::move(found.threads);
      return;
    }
    const Finished dump =
        run_until({"eu-stack", "-1", "-p", std::to_string(process.pid)}, deadline).value_or(Finished{});
    if (ThreadStack main = parse_eu_stack(dump.out); !main.native.empty())
      process.threads = {std::move(main)};
    if (dump.exit_code == 127)
      process.trouble = "that takes eu-stack, from the package elfutils, on that host";
  });
  for (const ProcessStack* process : paused) {
    if (blocked_.contains(process->pid) && !process->threads[0].native.empty())
      blocked_[process->pid].native = process->threads[0].native;
  }
}

}  // namespace tpurun::agent
