#include "launcher/session/owner/hooks.h"

#include <system_error>

#include "base/child.h"
#include "base/interruption.h"
#include "launcher/diagnosis/evidence.h"

namespace tpurun {

Strings hook_arguments(const std::string& script, const Strings& variables, const Plan& plan,
                       const RunRecord& record) {
  Strings arguments{"env", "-C", plan.hooks.folder, "TPURUN_RUN_ID=" + record.directory.id()};
  arguments.insert(arguments.end(), variables.begin(), variables.end());
  arguments.insert(arguments.end(), {"bash", "--norc", "-e", "-o", "pipefail", "-c", "exec 2>&1\n" + script});
  return arguments;
}

run::HookEnded run_hook(const std::string& script, const Strings& variables, Duration limit, const Plan& plan,
                        RunRecord& record) try {
  const Time end = monotonic_now() + limit;
  record.add_task(kHookLabel);
  Child child(hook_arguments(script, variables, plan, record), false);
  child.in.reset();

  const Duration timeout = plan.timeouts.stall.value_or(kNever);
  std::optional<int> code;
  std::string tail;
  Time deadline = monotonic_now() + timeout;
  const auto store = [&](std::string_view bytes, bool /*is_stderr*/) {
    record.store({kHookTask, Stream::err, std::string(bytes)});
    tail = std::string(last_bytes(tail, 4096)).append(bytes);
    if (!code) deadline = monotonic_now() + timeout;
  };
  while (monotonic_now() < deadline && (code || monotonic_now() < end)) {
    pause_for(0ms);
    if (!code) {
      code = child.exit_code();
      // What it has left in the background may print on.
      if (code) deadline = monotonic_now() + 1s;
    }
    if (!child.read_output(code ? 0ms : 5ms, store) && code) break;
  }
  record.store({kHookTask});
  pause_for(0ms);
  using How = run::HookEnded::How;
  if (code) return {How::exited, *code, last_lines(tail, 5)};
  return {end <= deadline ? How::ran_over : How::fell_silent, 0, last_lines(tail, 5)};
} catch (const std::system_error& error) {
  return {.code = 126, .last_lines = {error.what()}};
}

}  // namespace tpurun
