#include "launcher/diagnosis/stacks.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace tpurun {
namespace {

struct Frame {
  std::string path, file, line, function;
};
using Frames = std::vector<Frame>;

/// From lines such as `  File "a/b.py", line 3 in step`.
Frames parse_frames(std::string_view dump) {
  Frames frames;
  for (const std::string_view text : split(dump, '\n')) {
    const size_t open = text.find("File \"");
    const size_t close = text.rfind("\", line ");
    const size_t in = text.rfind(" in ");
    if (open == std::string_view::npos || close == std::string_view::npos || in == std::string_view::npos ||
        open + 6 > close || close + 8 > in)
      continue;
    const std::string path(text.substr(open + 6, close - open - 6));
    Frame frame{path, path.substr(path.rfind('/') + 1), std::string(text.substr(close + 8, in - close - 8)),
                std::string(text.substr(in + 4))};
    if (!frame.file.starts_with("_tpurun_")) frames.push_back(std::move(frame));
  }
  return frames;
}

bool has_frame(const Frames& frames, const std::set<std::string>& files,
               const std::set<std::string>& functions) {
  return std::ranges::any_of(
      frames, [&](const Frame& f) { return files.contains(f.file) && functions.contains(f.function); });
}

bool is_helper(const Frames& frames) {
  return has_frame(frames, {"resource_tracker.py", "semaphore_tracker.py", "forkserver.py"}, {"main"}) &&
         frames.size() <= 3;
}

bool only_waits_for_children(const Frames& frames) {
  return has_frame(frames, {"spawn.py", "process.py", "subprocess.py", "pool.py", "_base.py"},
                   {"join", "wait", "communicate", "map", "result"});
}

/// The innermost call that a person would know by name.
std::string name_place(const Frames& frames) {
  static const std::set<std::string> kPlumbing{"threading.py", "queue.py",      "queues.py",
                                               "selectors.py", "connection.py", "socket.py"};
  if (has_frame(frames, {"dataloader.py"}, {"__next__"})) return "in DataLoader.__next__";
  const auto known = std::ranges::find_if(frames, [](const Frame& f) {
    return !kPlumbing.contains(f.file) && !f.function.starts_with('_') && f.function != "wrapper";
  });
  const Frame& frame = known != frames.end() ? *known : frames.front();
  if (frame.function == "_shutdown") return "in Python's shutdown";
  return frame.function == "<module>" ? fmt::format("at {}:{}", frame.file, frame.line)
                                      : "in " + frame.function;
}

StackGroup describe(const ProcessStack& stack) {
  const std::string channel =
      stack.wait_channel.empty() || stack.wait_channel == "0" ? "" : " at " + stack.wait_channel;
  if (stack.state == 'T')
    return {.place = fmt::format("with {} (pid {}) stopped by a signal", stack.name, stack.pid),
            .is_frozen = true};
  if (stack.state == 'D')
    return {.place = fmt::format("with {} (pid {}) in disk wait{}", stack.name, stack.pid, channel),
            .is_frozen = true};
  const Frames frames = parse_frames(stack.python);
  if (frames.empty()) return {.place = fmt::format("in `{}`{}", stack.name, channel)};
  StackGroup group{.place = name_place(frames)};
  for (const Frame& f : frames)
    group.frames.push_back(fmt::format("File \"{}\", line {}, in {}", f.path, f.line, f.function));
  return group;
}

/// The processes that tell where a worker is: not its wrapper scripts, nor its data loaders.
std::vector<const ProcessStack*> telling_processes(const std::vector<ProcessStack>& stacks) {
  std::vector<const ProcessStack*> stuck;
  std::vector<const ProcessStack*> pythons;
  std::vector<const ProcessStack*> leaves;
  std::set<int> spoken_for;
  for (const ProcessStack& stack : stacks) {
    const Frames frames = parse_frames(stack.python);
    const bool has_children = std::ranges::count(stacks, stack.pid, &ProcessStack::parent) > 0;
    if (stack.state != 'S') stuck.push_back(&stack);
    if (is_helper(frames)) continue;
    if (!has_children) leaves.push_back(&stack);
    if (spoken_for.contains(stack.parent)) {
      spoken_for.insert(stack.pid);
    } else if (!frames.empty() && !(has_children && only_waits_for_children(frames))) {
      spoken_for.insert(stack.pid);
      pythons.push_back(&stack);
    }
  }
  return !stuck.empty() ? stuck : !pythons.empty() ? pythons : leaves;
}

std::string title(const StackGroup& group) {
  const std::string count =
      group.processes > group.ranks.size() ? fmt::format(" ({} processes)", group.processes) : "";
  return fmt::format("{}{} {}", name_ranks(group.ranks), count, group.place);
}

}  // namespace

std::vector<StackGroup> group_stacks(const std::vector<TaskAnswer>& workers) {
  std::vector<StackGroup> groups;
  for (const TaskAnswer& worker : workers) {
    for (const ProcessStack* stack : telling_processes(worker.stacks)) {
      StackGroup own = describe(*stack);
      auto group = std::ranges::find_if(
          groups, [&](const StackGroup& g) { return g.place == own.place && g.frames == own.frames; });
      if (group == groups.end()) group = groups.insert(group, std::move(own));
      const Rank rank = rank_of(worker.task);
      if (group->ranks.empty() || group->ranks.back() != rank) group->ranks.push_back(rank);
      ++group->processes;
    }
  }
  std::ranges::stable_sort(groups, {},
                           [](const StackGroup& g) { return std::pair(!g.is_frozen, g.processes); });
  return groups;
}

std::string summarise(const std::vector<StackGroup>& groups) {
  Strings titles;
  for (const StackGroup& group : groups) titles.push_back(title(group));
  if (titles.size() > 4) {
    titles.erase(titles.begin() + 3, titles.end() - 1);
    titles.insert(titles.end() - 1, "...");
  }
  return join(titles, "; ");
}

Strings stack_lines(const std::vector<StackGroup>& groups) {
  Strings lines;
  for (const StackGroup& group : groups) {
    if (group.frames.empty() || lines.size() > 40) continue;
    lines.push_back(title(group) + ":");
    for (size_t i = 0; i < group.frames.size(); ++i) {
      // The innermost frames, and the program's own at the far end.
      if (i < 5 || i + 3 >= group.frames.size()) lines.push_back("  " + group.frames[i]);
      if (i == 5 && group.frames.size() > 8) lines.emplace_back("  ...");
    }
  }
  return lines;
}

bool waits_in_framework(const ProcessStack& stack) {
  // Python's own locks and queues have their frames in threading.py. A wait in native code has none there.
  const Frames frames = parse_frames(stack.python);
  const bool on_lock = stack.wait == Wait::lock || stack.wait == Wait::timed_lock;
  return on_lock && !frames.empty() && frames.front().file != "threading.py";
}

}  // namespace tpurun
