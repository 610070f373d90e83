// A worker that uses no CPU and has no new output of its own may still be at work: on its GPU, or in a thread
// that it waits for. Only a look at its stacks and its devices tells.
#include "launcher/diagnosis/stacks.h"
#include "launcher/protocol/programs.h"
#include "launcher/supervisor/steps.h"

namespace tpurun::supervision {
namespace {

bool waits_for_thread(const ProcessStack& process) {
  return any_of(main_thread(process).frames, [](const Frame& frame) {
    const bool is_of_threads = frame.path.ends_with("/threading.py") || frame.path.ends_with("/queue.py");
    return contains(frame.path, "/concurrent/futures/") || frame.path.ends_with("/multiprocessing/pool.py") ||
           (is_of_threads && programs::is_one_of(frame.function, {"join", "_shutdown"}));
  });
}

bool is_readable(const ProcessStack& process) {
  return !process.is_python || !main_thread(process).frames.empty();
}

/// Without a stack, any lock may be a join. But a framework's threads also write while its rank hangs.
bool may_wait_for_thread(const TaskState& worker, const ProcessStack& process) {
  if (is_readable(process)) return waits_for_thread(process);
  const bool has_peers = worker.ever_connected || worker.ever_listened;
  return !has_peers && (is_on_lock(process.wait) || process.wait == Wait::unknown);
}

/// A kernel that waits for another rank keeps its GPU busy too, but touches next to no memory.
bool is_gpu_at_work(const Job& job, const TaskState& worker, const TaskAnswer& seen, const Answer& answer) {
  if (!worker.opened || !sight(seen.stacks).call.empty()) return false;
  return any_of(answer.gpus, [&](const GpuUse& gpu) {
    return gpu.percent > 0 && (gpu.memory_percent != 0 || job.layout.world_size == 1);
  });
}

/// How long ago.
Duration last_sign_of_work(const TaskState& worker, const TaskAnswer& seen) {
  Duration ago = kNever;
  for (const ProcessStack& process : seen.stacks) {
    if (!process.is_beside && may_wait_for_thread(worker, process))
      ago = std::min(ago, process.others_quiet_for);
  }
  // Chatter is only set aside beside a program that is known to be blocked.
  const std::vector<ProcessStack> main_line = without(seen.stacks, &ProcessStack::is_beside);
  for (const ProcessStack* process : telling_processes(main_line)) {
    if (!programs::is_filter(process->name))
      ago = std::min(ago, std::max(seen.chatter_age, is_readable(*process) ? process->main_rested_for : 0ms));
  }
  return ago;
}

}  // namespace

void note_hidden_work(Job& job, int host, const Answer& answer) {
  for (const TaskAnswer& seen : answer.tasks) {
    if (!job.runs_on(seen.task, host)) continue;
    TaskState& worker = job.task(seen.task);
    const Duration ago = is_gpu_at_work(job, worker, seen, answer) ? 0ms : last_sign_of_work(worker, seen);
    worker.seen_at_work = std::max(worker.seen_at_work, job.now - std::clamp<Duration>(ago, 0ms, job.now));
  }
}

}  // namespace tpurun::supervision
