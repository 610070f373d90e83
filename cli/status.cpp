// tpurun ls, tpurun status and tpurun stacks
#include <fmt/core.h>

#include <map>

#include "base/interruption.h"

#include "cli/commands.h"
#include "cli/table.h"

#include "launcher/record/queue_line.h"
#include "launcher/run/results.h"
#include "launcher/session/owner/reaching.h"

namespace tpurun {
namespace {

constexpr Duration kRefresh = 2s;

/// The report, or as much of one as the journal has, and what the run still owes.
Json stored_status(const std::string& path) {
  const std::optional<Journal> journal = load_unsettled_journal(path);
  Json json = Json::parse(file_text(path + run_file::kReport), nullptr, false);
  if (!json.is_object()) {
    json = Json::parse(report_json(journal ? journal->facts() : read_run_facts(path), std::nullopt, {}));
    json.update({{"outcome", "unknown"}, {"exit_code", nullptr}, {"seconds", nullptr}});
  }
  if (!journal) return json;
  const run::State& state = journal->state;
  const bool is_owned = has_owner(path);
  if (state.owes_hook && (state.verdict || state.was_held || !is_owned)) json["hook_waits"] = true;
  if (!state.later_run.empty()) json["later_run"] = state.later_run;
  if (!json["exit_code"].is_null()) return json;
  if (state.phase == run::Phase::queued && (is_owned || state.is_detached)) {
    json["outcome"] = "queued";
    if (is_owned) json["queue_position"] = waiters_before(journal->queue_place).size() + 1;
  } else if (state.is_detached || run::is_with_hosts(state, is_owned)) {
    json["outcome"] = "detached";
  } else if (is_owned) {
    const std::string wait = file_text(path + run_file::kWait);
    json["outcome"] = wait.empty() ? "running" : "queued";
    if (!wait.empty()) json["waits"] = wait;
  }
  if (!journal->via_host.empty()) json["via"] = journal->via_host;
  if (state.stop) json["stop_waits"] = true;
  if (!is_owned && (state.outlives_owner() || state.owes_hook) && !state.may_be_on_hosts())
    json["awaits_attach"] = true;

  return json;
}

Json current_status(const std::string& path) {
  Json stored = stored_status(path);
  if (stored["outcome"] != "running" && stored["outcome"] != "detached") return stored;
  Journal journal = load_journal(path);
  const auto [text, ending] = ask_supervisor(path, journal, RunRequest::status, embedded_agents());
  if (Json live = Json::parse(text.value_or(""), nullptr, false); live.is_object()) return live;
  stored = stored_status(path);
  if (!ending || !stored["exit_code"].is_null()) return stored;
  RunFacts run = journal.facts();
  run.length = run.origin + ending->verdict.at();
  stored.update(Json::parse(report_json(run, ending->verdict, ending->summary)));
  if (!has_owner(path)) stored["awaits_attach"] = true;
  return stored;
}

std::string text_of(const Json& json, const char* key) {
  const Json value = json.value(key, Json());
  return value.is_null() ? "" : value.is_string() ? value.get<std::string>() : value.dump();
}

std::string duration_of(const Json& json, const char* key) {
  const Json value = json.value(key, Json());
  return value.is_number() ? format_duration(Duration(static_cast<int64_t>(value.get<double>() * 1000))) : "";
}

std::string state_of(const Json& status) {
  return text_of(status, "outcome") + (status.contains("hook_waits") ? ", hook waits" : "") +
         (status.contains("stop_waits") ? ", stop waits" : "") +
         (status.contains("queue_position") ? " #" + text_of(status, "queue_position") : "");
}

std::string command_of(const Json& status, size_t width) {
  const Json command = status.value("command", Json());
  return shorten_command(
      command.is_array() ? Command{.arguments = command} : Command{text_of(status, "command")}, width);
}

std::string hosts_of(const Json& status, size_t most) {
  return join_some(status.value("hosts", Strings{}), most);
}

std::string commit_of(const Json& status) {
  const Json git = status.value("git", Json());
  return git.is_object() ? text_of(git, "commit").substr(0, 7) + (text_of(git, "dirty") == "true" ? "+" : "")
                         : "";
}

std::string age_of(const Json& status) {
  std::tm started{};
  if (strptime(text_of(status, "started").c_str(), "%FT%TZ", &started) == nullptr) return {};
  return format_duration(
      std::chrono::seconds(std::max<std::time_t>(std::time(nullptr) - timegm(&started), 1)));
}

std::string describe_origin(const Json& status) {
  const std::string command = command_of(status, 400);
  const std::string hosts = hosts_of(status, 8);
  const std::string commit = commit_of(status);
  return fmt::format("{}started {} ago{}{}\n", command.empty() ? "" : "command: " + command + "\n",
                     age_of(status), hosts.empty() ? "" : " on " + hosts,
                     commit.empty() ? "" : ", at the commit " + commit);
}

/// What is stored, if the hosts cannot be asked.
Json refreshed_status(const std::string& path, Json stored) try {
  return stored["outcome"] == "detached" && !stored.contains("via") ? current_status(path) : stored;
} catch (const std::runtime_error& error) {
  fmt::print(stderr, "tpurun: warning: {}: {}\n", run_id_of(path), error.what());
  return stored;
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
  const std::string length = duration_of(status, "seconds");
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
  return (rows.size() > 1 ? text + format_table(rows) : text) +
         describe_gpus(status.value("gpus", Json::array()));
}

std::string tabulate_runs(const Json& runs) {
  std::vector<Strings> rows{{"run", "state", "exit", "age", "took", "hosts", "commit", "command", "cause"}};
  for (const Json& status : runs)
    rows.push_back({text_of(status, "run_id"), state_of(status), text_of(status, "exit_code"), age_of(status),
                    duration_of(status, "seconds"), hosts_of(status, 2), commit_of(status),
                    command_of(status, 40), printable(headline_of_report(status).substr(0, 70))});
  return runs.empty() ? "" : format_table(rows);
}

}  // namespace

void print_runs(const std::string& runs, bool json) {
  const Json all = Json::parse(runs);
  fmt::print("{}", json ? dump(all, 2) : tabulate_runs(all));
}

int ls_command(bool json, bool refreshes) {
  Json runs = Json::array();
  for (const std::string& path : list_runs()) {
    runs.push_back(refreshes ? refreshed_status(path, stored_status(path)) : stored_status(path));
    runs.back().erase("ranks");
  }
  fmt::print("{}", json ? dump(runs, 2) : tabulate_runs(runs));
  return 0;
}

int status_command(const RunChoice& run, bool json, bool once) {
  const std::string path = run.find();
  note_signals();
  const bool is_live_view = !json && !once && isatty(STDOUT_FILENO) == 1;
  for (;; pause_for(kRefresh)) {
    const Json status = current_status(path);
    const bool goes_on = is_live_view && text_of(status, "outcome") == "running";
    fmt::print("{}{}", goes_on ? "\x1b[H\x1b[2J" : "", json ? dump(status, 2) : describe(status));
    if (std::fflush(stdout) != 0 || !goes_on) return 0;
  }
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
