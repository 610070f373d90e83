#include "launcher/session/owner/hooks.h"

#include <fmt/core.h>
#include <array>
#include <system_error>

#include "base/interruption.h"
#include "launcher/diagnosis/evidence.h"
#include "launcher/record/json.h"

namespace tpurun {
namespace {

using Of = run::Notify::Of;

constexpr Duration kTimeout = 30s;

std::string message_of(const run::Notify& event, const RunFacts& run) {
  if (!event.message.empty() || !event.verdict) return fmt::format("{}: {}", run.id, event.message);
  const std::optional<Finding>& cause = event.verdict->cause();
  const std::string why = cause ? ": " + cause->message : "";
  if (event.event == Of::restart) return fmt::format("{} restarts{}", run.id, why);
  return fmt::format("{} has ended with status {} ({}){}", run.id, event.verdict->exit_code(),
                     outcome_name(event.verdict->outcome()), why);
}

Strings variables_of(const run::Notify& event, const RunRecord& record) {
  constexpr std::array kNames{"restart", "stall", "end", "unfetched"};
  const RunFacts run = record.journal.facts();
  const char* name = kNames.at(static_cast<size_t>(event.event));
  const std::string message = printable(message_of(event, run));
  const size_t attempt = run.earlier_attempts.size() - (event.event == Of::restart ? 1 : 0);
  const std::string outcome = event.verdict ? outcome_name(event.verdict->outcome()) : "";
  const std::string report = event.event >= Of::end && event.verdict
                                 ? record.directory.path() + run_file::kReport
                             : event.event == Of::restart ? record.attempt_report(attempt)
                                                          : "";
  const Json json{{"text", message},
                  {"event", name},
                  {"run_id", run.id},
                  {"attempt", attempt},
                  {"outcome", text_or_null(outcome)},
                  {"exit_code", event.verdict ? Json(event.verdict->exit_code()) : Json()}};
  return {fmt::format("TPURUN_EVENT={}", name),
          "TPURUN_MESSAGE=" + message,
          fmt::format("TPURUN_ATTEMPT={}", attempt),
          "TPURUN_OUTCOME=" + outcome,
          "TPURUN_REPORT=" + report,
          fmt::format("TPURUN_EVENT_JSON={}", trim(dump(json)))};
}

}  // namespace

Strings hook_arguments(const std::string& script, const Strings& variables, const Plan& plan,
                       const RunRecord& record) {
  Strings arguments{"env", "-C", plan.hooks.folder, "TPURUN_RUN_ID=" + record.directory.id()};
  append(arguments, variables);
  append(arguments, {"bash", "--norc", "-e", "-o", "pipefail", "-c", "exec 2>&1\n" + script});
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

void Notifier::notify(const run::Notify& event) {
  if (plan_.hooks.notify.empty()) return;
  const auto run = [arguments =
                        hook_arguments(plan_.hooks.notify, variables_of(event, record_), plan_, record_),
                    before = running_.empty() ? Result() : running_.back(),
                    deadline = deadline_]() -> std::optional<Finished> {
    if (before.valid()) before.wait();
    return run_to_end(arguments, std::min(kTimeout, deadline->load() - monotonic_now()));
  };
  running_.emplace_back(std::async(std::launch::async | std::launch::deferred, run));
}

bool Notifier::collect() {
  bool has_failed = false;
  for (; !running_.empty() && running_.front().wait_for(0ms) != std::future_status::timeout;
       running_.pop_front()) {
    const std::optional<Finished>& finished = running_.front().get();
    if (finished && !finished->out.empty()) {
      record_.add_task(kHookLabel);
      record_.store({kHookTask, Stream::err, finished->out});
      record_.store({kHookTask});
    }
    if (finished && finished->exit_code == 0) continue;
    has_failed = true;
    record_.say(
        {Notice::Level::warning,
         {.kind = Problem::hook,
          .message = finished ? fmt::format("`hooks.notify` failed with status {}", finished->exit_code)
                              : fmt::format("`hooks.notify` was interrupted, or still ran after {}",
                                            format_duration(kTimeout)),
          .evidence = last_lines(finished ? finished->out + finished->err : "", 5)}});
  }
  return has_failed;
}

bool Notifier::finish() {
  *deadline_ = monotonic_now() + 2 * kTimeout;
  if (!running_.empty()) running_.back().wait();
  return collect();
}

}  // namespace tpurun
