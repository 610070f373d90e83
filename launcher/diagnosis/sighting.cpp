#include "launcher/diagnosis/stacks.h"

#include <fmt/core.h>

#include <span>

#include "launcher/protocol/programs.h"

namespace tpurun {
namespace {

using FrameSpan = std::span<const Frame>;

bool is_library(const Frame& frame) {
  return contains(frame.path, "-packages/") || contains(frame.path, "/lib/python3") ||
         frame.path.starts_with("<frozen") || contains(frame.path, "/python/tpurun/");
}

/// The innermost of the user's own, or else of all.
const Frame& users_frame(FrameSpan frames) {
  const auto own = std::ranges::find_if_not(frames, is_library);
  return own != frames.end() ? *own : frames.front();
}

std::string line_of(const Frame& frame) { return fmt::format("{}:{}", leaf_of(frame.path), frame.line); }

std::string place_of(FrameSpan frames) {
  const Frame& own = users_frame(frames);
  std::string place = own.function == "<module>" ? "at " + line_of(own)
                                                 : fmt::format("in {} ({})", own.function, line_of(own));
  if (&own != &frames.front())
    place += fmt::format(", within {} ({})", frames.front().function, line_of(frames.front()));
  return place;
}

bool has_native(const ThreadStack& thread, std::initializer_list<std::string_view> parts) {
  return any_of(thread.native, [&](const std::string& function) {
    return any_of(parts, [&](std::string_view part) { return contains(function, part); });
  });
}

/// The function by which the program has entered that file, if it is still within the same package.
std::string entry_into(FrameSpan frames, std::string_view file, std::string_view package) {
  std::string entry;
  for (const Frame& frame : frames) {
    if (!contains(frame.path, package)) break;
    if (frame.path.ends_with(file)) entry = frame.function;
  }
  return entry;
}

std::string mpi_call(const ThreadStack& main) {
  std::string call;
  for (const std::string& function : main.native) {
    if (function.starts_with("PMPI_") || function.starts_with("MPI_"))
      call = function.substr(function.find('M'));
  }
  return call == "MPI_Wtime" ? "" : call;
}

/// Only MPI spins while it waits. Any other process that is busy in such a call is on its way through.
std::string awaited_call(const ProcessStack& process) {
  const ThreadStack& main = main_thread(process);
  if (std::string call = mpi_call(main); !call.empty() || process.is_busy || main.frames.empty()) return call;
  if (std::string call = entry_into(main.frames, "/distributed_c10d.py", "/torch/"); !call.empty())
    return call;
  if (std::string call = entry_into(main.frames, "/multihost_utils.py", "/jax/"); !call.empty()) return call;
  if (has_native(main, {"RecvWork::wait"})) return "recv";
  if (has_native(main, {"SendWork::wait"})) return "send";
  if (has_native(main, {"c10d::", "gloo::"})) return "a collective";
  // On the processor alone, these frameworks are only ever idle when they wait for another process.
  if (process.has_accelerator || !waits_in_framework(process)) return {};
  if (contains(main.frames[0].path, "/tensorflow/") || has_native(main, {"tensorflow::"}))
    return "a TensorFlow operation";
  if (contains(main.frames[0].path, "/jax/") || has_native(main, {"xla::", "jax::"}))
    return "a JAX computation";
  return {};
}

bool is_in_accelerator_wait(const ThreadStack& main) {
  const bool by_name = !main.frames.empty() && is_library(main.frames[0]) &&
                       programs::is_one_of(main.frames[0].function,
                                           {"synchronize", "block_until_ready", "try_to_block", "_value",
                                            "wait_device_ops", "mark_step", "sync", "_numpy"});
  return by_name ||
         has_native(main, {"StreamSynchronize", "DeviceSynchronize", "CtxSynchronize", "EventSynchronize",
                           "cudaMemcpy", "hipMemcpy", "UntilReady", "_local_scalar_dense"});
}

/// Where the data loader's process is that does not wait for its next task.
std::string place_of_loader(const std::vector<ProcessStack>& processes, int parent) {
  for (const ProcessStack& child : processes) {
    const FrameSpan frames = main_thread(child).frames;
    const auto loop = std::ranges::find(frames, "_worker_loop", &Frame::function);
    if (child.parent != parent || loop == frames.end()) continue;
    if (child.state != 'S') return child.state == 'T' ? "stopped by a signal" : "in disk wait";
    const FrameSpan within(frames.begin(), loop);
    if (has(within, "fetch", &Frame::function)) return place_of(within);
  }
  return {};
}

}  // namespace

Sighting sight(const std::vector<ProcessStack>& processes, int pid) {
  const std::vector<const ProcessStack*> telling =
      pid == 0 ? telling_processes(processes) : std::vector<const ProcessStack*>{};
  const auto found =
      std::ranges::find(processes, telling.empty() ? pid : telling[0]->pid, &ProcessStack::pid);
  if (found == processes.end()) return {};
  const ProcessStack& process = *found;
  const ThreadStack& main = main_thread(process);
  Sighting seen{.is_frozen = process.state != 'S',
                .is_busy = process.is_busy && !process.polls,
                .polls = process.polls};
  std::string place = main.native.empty() ? "" : "in " + main.native[0];
  if (!main.frames.empty()) {
    seen.line = line_of(users_frame(main.frames));
    place = place_of(main.frames);
  }
  if (seen.is_frozen) {
    seen.place = (process.state == 'T' ? "is stopped by a signal" : "is in disk wait") +
                 (place.empty() ? "" : " " + place);
    return seen;
  }
  seen.call = awaited_call(process);
  seen.peer = process.peer;
  seen.waits_for_accelerator = process.has_accelerator && seen.call.empty() && is_in_accelerator_wait(main);
  const bool is_loading = has(main.frames, "_get_data", &Frame::function);
  if (const std::string loader = is_loading ? place_of_loader(processes, process.pid) : ""; !loader.empty()) {
    seen.place = "waits for its data loader, which is " + loader;
  } else if (!place.empty()) {
    seen.place = (seen.waits_for_accelerator ? "waits for its accelerator " : "is ") + place;
  } else if (!process.trouble.empty()) {
    seen.place = fmt::format("its stack cannot be read: {}", process.trouble);
  }
  return seen;
}

}  // namespace tpurun
