#include "launcher/diagnosis/stacks.h"

#include <fmt/core.h>

#include <map>
#include <set>
#include <span>

namespace tpurun {
namespace {

using Frames = std::vector<Frame>;

Strings lines_of(const ThreadStack& thread, size_t most_native) {
  Strings lines;
  for (const std::string& function :
       std::span(thread.native).first(std::min(thread.native.size(), most_native)))
    lines.push_back(function + " (native)");
  for (const Frame& f : thread.frames)
    lines.push_back(fmt::format("File \"{}\", line {}, in {}", f.path, f.line, f.function));
  return lines;
}

/// Only some of several equal Pythons are paused for their native frames.
bool is_same_place(const ThreadStack& a, const ThreadStack& b) {
  return a.frames == b.frames && (!a.frames.empty() || a.native == b.native);
}

bool has_frame(const Frames& frames, const std::set<std::string>& files,
               const std::set<std::string>& functions) {
  return any_of(frames, [&](const Frame& f) {
    return files.contains(leaf_of(f.path)) && functions.contains(f.function);
  });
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
    return !kPlumbing.contains(leaf_of(f.path)) && !f.function.starts_with('_') && f.function != "wrapper";
  });
  const Frame& frame = known != frames.end() ? *known : frames.front();
  if (frame.function == "_shutdown") return "in Python's shutdown";
  return frame.function == "<module>" ? fmt::format("at {}:{}", leaf_of(frame.path), frame.line)
                                      : "in " + frame.function;
}

StackGroup describe(const ProcessStack& stack) {
  const std::string channel =
      stack.wait_channel.empty() || stack.wait_channel == "0" ? "" : " at " + stack.wait_channel;
  if (stack.state == 'T')
    return {.place = fmt::format("with {} (pid {}) stopped by a signal", stack.name, stack.pid),
            .main = main_thread(stack),
            .is_frozen = true};
  if (stack.state == 'D')
    return {.place = fmt::format("with {} (pid {}) in disk wait{}", stack.name, stack.pid, channel),
            .is_frozen = true};
  const ThreadStack& main = main_thread(stack);
  if (!main.frames.empty()) return {.place = name_place(main.frames), .main = main};
  return {.place = fmt::format("in `{}`{}", stack.name, channel), .main = main};
}

std::string title(const StackGroup& group) {
  const std::string count =
      group.processes > group.ranks.size() ? fmt::format(" ({} processes)", group.processes) : "";
  return fmt::format("{}{} {}", name_ranks(group.ranks), count, group.place);
}

void add_to_groups(std::vector<StackGroup>& groups, StackGroup own, Rank rank) {
  auto group = std::ranges::find_if(
      groups, [&](const StackGroup& g) { return g.place == own.place && is_same_place(g.main, own.main); });
  if (group == groups.end()) group = groups.insert(group, own);
  if (group->main.native.empty()) group->main = std::move(own.main);
  if (group->ranks.empty() || group->ranks.back() != rank) group->ranks.push_back(rank);
  ++group->processes;
}

}  // namespace

const ThreadStack& main_thread(const ProcessStack& stack) {
  static const ThreadStack kUnknown;
  return stack.threads.empty() ? kUnknown : stack.threads[0];
}

std::vector<const ProcessStack*> telling_processes(const std::vector<ProcessStack>& stacks) {
  std::vector<const ProcessStack*> stuck;
  std::vector<const ProcessStack*> pythons;
  std::vector<const ProcessStack*> leaves;
  std::set<int> spoken_for;
  for (const ProcessStack& stack : stacks) {
    const Frames& frames = main_thread(stack).frames;
    const bool has_children = has(stacks, stack.pid, &ProcessStack::parent);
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

std::vector<StackGroup> group_stacks(const std::vector<TaskAnswer>& workers) {
  std::vector<StackGroup> groups;
  for (const TaskAnswer& worker : workers) {
    for (const ProcessStack* stack : telling_processes(worker.stacks))
      add_to_groups(groups, describe(*stack), rank_of(worker.task));
  }
  std::ranges::stable_sort(groups, {},
                           [](const StackGroup& g) { return std::pair(!g.is_frozen, g.processes); });
  return groups;
}

std::string summarise(const std::vector<StackGroup>& groups) {
  Strings titles = mapped(groups, title);
  if (titles.size() > 4) {
    titles.erase(titles.begin() + 3, titles.end() - 1);
    titles.insert(titles.end() - 1, "...");
  }
  return join(titles, "; ");
}

Strings stack_lines(const std::vector<StackGroup>& groups) {
  Strings lines;
  for (const StackGroup& group : groups) {
    const Strings frames = lines_of(group.main, 3);
    if (frames.empty() || lines.size() > 40) continue;
    lines.push_back(title(group) + ":");
    for (size_t i = 0; i < frames.size(); ++i) {
      // The innermost frames, and the program's own at the far end.
      if (i < 7 || i + 3 >= frames.size()) lines.push_back("  " + frames[i]);
      if (i == 7 && frames.size() > 10) lines.emplace_back("  ...");
    }
  }
  return lines;
}

Strings whole_stack_lines(const std::vector<TaskAnswer>& workers) {
  std::vector<StackGroup> groups = group_stacks(workers);
  std::vector<StackGroup> others;
  std::map<std::string, std::set<Rank>> troubles;
  for (const TaskAnswer& worker : workers) {
    const std::vector<const ProcessStack*> telling = telling_processes(worker.stacks);
    for (const ProcessStack& stack : worker.stacks) {
      if (!stack.trouble.empty()) troubles[stack.trouble].insert(rank_of(worker.task));
      for (size_t i = has(telling, &stack) ? 1 : 0; i < stack.threads.size(); ++i) {
        const ThreadStack& thread = stack.threads[i];
        if (!thread.frames.empty())
          add_to_groups(
              others,
              {.place = (i == 0 ? "in another process, " : "in another thread, ") + name_place(thread.frames),
               .main = thread},
              rank_of(worker.task));
      }
    }
  }
  for (StackGroup& other : others) {
    if (other.processes > other.ranks.size()) other.place += fmt::format(" ({} threads)", other.processes);
    other.processes = 0;
    groups.push_back(std::move(other));
  }
  Strings lines;
  for (const StackGroup& group : groups) {
    lines.push_back(title(group) + ":");
    for (const std::string& frame : lines_of(group.main, SIZE_MAX)) lines.push_back("  " + frame);
  }
  for (const auto& [trouble, ranks] : troubles)
    lines.push_back(fmt::format("the stacks of {} cannot be read: {}",
                                name_ranks(Ranks(ranks.begin(), ranks.end())), trouble));
  return lines;
}

bool waits_in_framework(const ProcessStack& stack) {
  // Python's own locks and queues have their frames in threading.py. A wait in native code has none there.
  const Frames& frames = main_thread(stack).frames;
  return is_on_lock(stack.wait) && !frames.empty() && leaf_of(frames.front().path) != "threading.py";
}

}  // namespace tpurun
