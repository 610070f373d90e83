// tpurun status and tpurun stacks
#include <fmt/core.h>

#include <map>

#include "base/interruption.h"

#include "cli/commands.h"
#include "cli/table.h"

#include "cli/run_status.h"
#include "launcher/run/results.h"
#include "launcher/session/owner/reaching.h"

namespace tpurun {
namespace {

constexpr Duration kRefresh = 2s;

std::string describe_origin(const Json& status) {
  const std::string command = command_of(status, 400);
  const std::string hosts = hosts_of(status, 8);
  const std::string commit = commit_of(status);
  return fmt::format("{}started {} ago{}{}\n", command.empty() ? "" : "command: " + command + "\n",
                     age_of(status), hosts.empty() ? "" : " on " + hosts,
                     commit.empty() ? "" : ", at the commit " + commit);
}

/// Empty for the report of a release that did not tell them apart.
std::string describe_losses(const Json& lost) {
  if (!lost[0].contains("redone")) return {};
  const auto sum = [&](const char* part) {
    double total = 0;
    for (const Json& loss : lost) total += loss.at(part).get<double>();
    return format_duration(Duration(static_cast<int64_t>(total * 1000)));
  };
  return fmt::format("of that, {} noticing, {} restoring, {} starting up, and {} of work done twice\n",
                     sum("noticing"), sum("restoring"), sum("starting"), sum("redone"));
}

/// Only where some of it was lost.
std::string describe_time(const Json& time) {
  if (!time.is_object() || time.at("lost").empty()) return {};
  if (time.at("training") == 0 && time.at("lost").back().at("seconds") == 0) return {};
  Strings losses;
  for (const Json& loss : time.at("lost"))
    losses.push_back(fmt::format("{} ({})", duration_of(loss, "seconds"), text_of(loss, "kind")));
  return fmt::format("{} training, {} starting, and lost {}\n", duration_of(time, "training"),
                     duration_of(time, "starting"), join_some(losses, 8)) +
         describe_losses(time.at("lost"));
}

std::string describe_checkpoints(const Json& status) {
  const Json newest = status.value("checkpoint", Json());
  const std::string safe_age = duration_of(status, "checkpoint_age");
  const std::string last_safe = safe_age.empty() ? "" : "the last safe checkpoint is " + safe_age + " old";
  if (!newest.is_object()) return last_safe.empty() ? "" : last_safe + "\n";
  const std::map<std::string, std::string> kReasons{{"rest", "its folder has only come to rest"},
                                                    {"next-save", "the job has begun the next"},
                                                    {"library", "its library has finished it"},
                                                    {"marker", "it has its marker"},
                                                    {"success", "the job has succeeded"}};
  const auto reason = kReasons.find(text_of(newest, "rests_on"));
  const bool is_whole = reason != kReasons.end() && reason->first != "rest";
  const std::string age =
      duration_of(newest, "age") + (text_of(status, "outcome") == "running" ? " old" : " older than the end");
  const std::string why = reason != kReasons.end() ? reason->second : "";
  if (newest.value("safe", false)) return fmt::format("the last safe checkpoint is {}: {}\n", age, why);
  return fmt::format("the newest checkpoint is {}, and {}: {}\n{}", age,
                     is_whole ? "is whole but lacks copies" : "may not be whole", why,
                     last_safe.empty() ? "" : last_safe + "\n");
}

std::string describe_gpus(const Json& gpus) {
  std::vector<Strings> rows{{"host", "GPU", "use", "memory"}};
  for (const Json& gpu : gpus)
    rows.push_back({text_of(gpu, "host"), text_of(gpu, "index"),
                    gpu["percent"].is_null() ? "" : text_of(gpu, "percent") + "%",
                    format_bytes(gpu["memory_bytes"]) + " of " + format_bytes(gpu["total_bytes"])});
  return gpus.empty() ? "" : "\n" + format_table(rows);
}

std::string describe(const Json& status) {
  const std::string length = length_of(status);
  std::string text = fmt::format(
      "{}: {}{}{}\n", text_of(status, "run_id"), state_of(status), length.empty() ? "" : " after " + length,
      status.value("attempts", 1) > 1 ? ", in attempt " + text_of(status, "attempts") : "");
  if (const Json cause = status.value("cause", Json()); cause.is_object())
    text += text_of(cause, "message") + "\n";
  for (const Json& warning : status.value("warnings", Json::array()))
    text += "warning: " + text_of(warning, "message") + "\n";
  text += describe_origin(status);
  for (const char* key : {"waits", "straggler", "maintenance"})
    text += text_of(status, key).empty() ? "" : text_of(status, key) + "\n";
  text += describe_checkpoints(status);
  if (status.contains("hook_waits") && !status.contains("awaits_attach"))
    text += run::describe_owed_hook(text_of(status, "run_id"), text_of(status, "later_run")) + "\n";
  text += describe_time(status.value("time", Json()));
  if (status.contains("awaits_attach"))
    text += fmt::format("`tpurun attach {}` takes it up, fetches its logs and outputs, and runs its hooks\n",
                        text_of(status, "run_id"));
  std::vector<Strings> rows{{"rank", "host", "state", "exit", "cpu", "memory", "device", "step", "left",
                             "collectives/s", "age", "last line"}};
  for (const Json& rank : status.value("ranks", Json::array())) {
    const bool is_live = rank.contains("memory_bytes");
    rows.push_back({text_of(rank, "rank"), text_of(rank, "host"), text_of(rank, "state"),
                    text_of(rank, "exit_code") + text_of(rank, "signal"),
                    is_live ? text_of(rank, "cpu_percent") + "%" : "",
                    is_live ? format_bytes(rank["memory_bytes"]) : "", text_of(rank, "device"),
                    text_of(rank, "step"), duration_of(rank, "seconds_left"),
                    text_of(rank, "collectives_per_second"), duration_of(rank, "last_line_age"),
                    printable(text_of(rank, "last_line").substr(0, 80))});
  }
  return wrap_lines(text) +
         (rows.size() > 1 ? format_table(rows, {"collectives/s", "age", "device", "left", "memory"}) : "") +
         describe_gpus(status.value("gpus", Json::array()));
}

/// On the terminal's other screen, so that no frame stays behind. Gives the status once the run has ended.
Json show_live(const std::string& path, Json status) {
  write_all(STDOUT_FILENO, "\x1b[?1049h");
  const AtScopeEnd leave_screen([] { write_all(STDOUT_FILENO, "\x1b[?1049l"); });
  for (; text_of(status, "outcome") == "running"; status = current_status(path, ReportPart::with_ranks)) {
    Strings lines = strings_of(split(trim(describe(status)), '\n'));
    if (const size_t rows = terminal_size().rows; rows > 1 && lines.size() > rows) {
      lines.resize(rows);
      lines.back() = "...; `tpurun status --once` shows all";
    }
    if (!write_all(STDOUT_FILENO, "\x1b[H\x1b[J" + join(lines, "\n"))) break;
    pause_for(kRefresh);
  }
  return status;
}

}  // namespace

int status_command(const RunChoice& run, bool json, bool once) {
  const std::string path = run.find();
  note_signals();
  Json status = current_status(path, json ? ReportPart::all : ReportPart::with_ranks);
  if (!json && !once && isatty(STDOUT_FILENO) == 1 && text_of(status, "outcome") == "running")
    status = show_live(path, status);
  fmt::print("{}", json ? dump(status, 2) : describe(status));
  return 0;
}

int stacks_command(const RunChoice& run) {
  const std::string path = run.find();
  note_signals();
  Journal journal = load_journal(path);
  const std::optional<std::string> stacks =
      ask_supervisor(path, journal, RunRequest::stacks, embedded_agents()).text;
  if (!stacks) throw UsageError(fmt::format("{} has no workers running", run_id_of(path)));
  fmt::print("{}", *stacks);
  return 0;
}

}  // namespace tpurun
