#include "cli/run_status.h"

#include "cli/commands.h"
#include "cli/table.h"
#include "launcher/record/queue_line.h"
#include "launcher/session/owner/reaching.h"

namespace tpurun {

Json stored_status(const std::string& path, ReportPart part) {
  const std::optional<Journal> journal = load_unsettled_journal(path);
  Json json = read_report(path, part);
  if (json.empty()) {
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

Json current_status(const std::string& path, ReportPart part) {
  Json stored = stored_status(path, part);
  if (stored["outcome"] != "running" && stored["outcome"] != "detached") return stored;
  Journal journal = load_journal(path);
  const auto [text, ending] = ask_supervisor(path, journal, RunRequest::status, embedded_agents());
  if (Json live = Json::parse(text.value_or(""), nullptr, false); live.is_object()) return live;
  stored = stored_status(path, part);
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

std::string length_of(const Json& status) {
  const Json length = status.value("seconds", Json());
  if (!length.is_number()) return {};
  return duration_of({{"seconds", std::max(length.get<double>() - status.value("queued", 0.0), 0.0)}},
                     "seconds");
}

}  // namespace tpurun
