#include "launcher/session/owner/notifier.h"

#include <fmt/core.h>

#include <array>

#include "launcher/diagnosis/evidence.h"
#include "launcher/record/json.h"
#include "launcher/session/owner/hooks.h"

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

void Notifier::notify(const run::Notify& event) {
  if (plan_.hooks.notify.empty()) return;
  const auto run = [arguments =
                        hook_arguments(plan_.hooks.notify, variables_of(event, record_), plan_, record_),
                    before = running_.empty() ? Result() : running_.back(),
                    deadline = deadline_]() -> std::optional<Finished> {
    if (before.valid()) before.wait();
    try {
      return run_to_end(arguments, std::min(kTimeout, deadline->load() - monotonic_now()));
    } catch (const std::system_error& error) {
      return Finished{126, error.what()};
    }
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
          .evidence = last_lines(finished ? finished->out : "", 5)}});
  }
  return has_failed;
}

bool Notifier::finish() {
  *deadline_ = monotonic_now() + 2 * kTimeout;
  if (!running_.empty()) running_.back().wait();
  return collect();
}

}  // namespace tpurun
