#include "launcher/session/hooks.h"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <array>

#include "base/child.h"
#include "base/interruption.h"
#include "launcher/diagnosis/evidence.h"

namespace tpurun {

std::optional<Finding> run_hook(const char* name, const std::string& script, const Strings& variables,
                                const Plan& plan, RunRecord& record) {
  if (script.empty()) return std::nullopt;
  Strings arguments{"env", "-C", plan.hooks.folder, "TPURUN_RUN_ID=" + record.directory.id()};
  arguments.insert(arguments.end(), variables.begin(), variables.end());
  arguments.insert(arguments.end(), {"bash", "--norc", "-e", "-o", "pipefail", "-c", "exec 2>&1\n" + script});
  record.add_task({kHookTask, "hook", "here", "hooks.log"});
  Child child(arguments, false);
  child.in.reset();

  const Duration patience = plan.timeouts.stall.value_or(kNever);
  std::array<pollfd, 2> pipes{{{child.out.get(), POLLIN, 0}, {child.err.get(), POLLIN, 0}}};
  std::optional<int> code;
  std::string tail;
  for (Time deadline = monotonic_now() + patience; monotonic_now() < deadline;) {
    pause_for(0ms);
    if (!code) {
      code = child.exit_code();
      // What it has left in the background may print on.
      if (code) deadline = monotonic_now() + 1s;
    }
    if (poll(pipes.data(), pipes.size(), code ? 0 : 5) <= 0 && code) break;
    for (pollfd& pipe : pipes) {
      std::array<char, 65536> buffer;
      const ssize_t count = pipe.revents != 0 ? read(pipe.fd, buffer.data(), buffer.size()) : -1;
      if (count == 0) pipe.fd = -1;
      if (count <= 0) continue;
      const std::string bytes(buffer.data(), static_cast<size_t>(count));
      record.store({kHookTask, Stream::err, bytes});
      tail = tail.substr(tail.size() - std::min<size_t>(tail.size(), 4096)).append(bytes);
      if (!code) deadline = monotonic_now() + patience;
    }
  }
  record.store({kHookTask});
  if (code == 0) return std::nullopt;
  return Finding{.kind = code ? "hook" : "stall",
                 .message = fmt::format("`hooks.{}` {}", name,
                                        code ? fmt::format("failed with status {}", *code)
                                             : fmt::format("printed nothing for {} (`timeouts.stall`)",
                                                           format_duration(patience))),
                 .evidence = last_lines(tail, 5)};
}

}  // namespace tpurun
