#include "launcher/record/reading.h"

#include <fmt/core.h>

#include <filesystem>
#include <fstream>

#include "launcher/record/json.h"
#include "launcher/record/run_directory.h"

namespace tpurun {

namespace fs = std::filesystem;

namespace {

/// The log may have lost its end, to a full disk or a crash, while the report has not.
void add_reported_ranks(const std::string& directory, LaunchedTasks& tasks) {
  try {
    const Json report = read_report(directory, ReportPart::with_ranks);
    for (const Json& rank : report.at("ranks")) {
      const TaskLabel label = worker_label(rank.at("rank").get<Rank>(), rank.at("host"));
      if (rank.at("state") != "not-started") tasks.labels.emplace(label.task, label);
    }
  } catch (const Json::exception&) {
    return;
  }
}

}  // namespace

Strings list_runs() {
  std::vector<std::pair<int64_t, std::string>> runs;
  const std::string folder = runs_folder() + "/";
  for (const std::string& id : list_directory(folder)) {
    const std::string path = folder + id;
    // The spec is written again for each attempt.
    int64_t started = date_of(path + run_file::kOwner);
    if (started == 0) started = date_of(path + run_file::kSpec);
    if (started != 0) runs.emplace_back(started, path);
  }
  std::ranges::sort(runs, std::greater());
  return values_of(runs);
}

std::string find_run(const std::string& wanted) {
  std::error_code error;
  if (contains(wanted, "/") && fs::exists(wanted + run_file::kEvents, error))
    return fs::absolute(wanted).lexically_normal();
  Strings latest;
  Strings named;
  Strings prefixed;
  for (const std::string& path : list_runs()) {
    const std::string id = leaf_of(path);
    if (id == wanted) return path;
    latest.push_back(id);
    if (wanted.empty() || id.substr(0, id.rfind('-')) == id_stem(wanted)) named.push_back(id);
    if (id.starts_with(wanted)) prefixed.push_back(id);
  }
  if (!named.empty() || prefixed.size() == 1)
    return runs_folder() + "/" + (named.empty() ? prefixed : named).front();
  if (!prefixed.empty())
    throw UsageError(fmt::format("`{}` could be any of {}", wanted, join_some(prefixed)));
  if (latest.empty()) throw UsageError("there is no run in " + runs_folder());
  throw UsageError(fmt::format("there is no run `{}`; the latest are {}", wanted, join_some(latest)));
}

RunFacts read_run_facts(const std::string& directory) {
  std::string line;
  std::getline(std::ifstream(directory + run_file::kEvents), line);
  try {
    const Json begin = Json::parse(line);
    return {begin.at("run_id"), begin.at("name"), begin.at("unix_time")};
  } catch (const Json::exception&) {
    return {fs::path(directory).filename()};
  }
}

std::optional<Verdict> verdict_of(const Json& json) {
  const Json& cause = json.at("cause");
  const Duration length(static_cast<int64_t>(json.at("seconds").get<double>() * 1000));
  for (int i = 0; i <= static_cast<int>(Outcome::preempted); ++i) {
    if (json.at("outcome") != outcome_name(static_cast<Outcome>(i))) continue;
    return Verdict::restore(static_cast<Outcome>(i), json.at("exit_code"),
                            cause.is_object() ? std::optional(finding_of(cause)) : std::nullopt, length);
  }
  return std::nullopt;
}

Json read_report(const std::string& directory, ReportPart part) {
  const Fd file = open_to_read(directory + run_file::kReport);
  const uint64_t size = size_of_file(file.get());
  const char* end_mark = part == ReportPart::head ? ",\n  \"ranks\": " : ",\n  \"outputs\": ";
  std::string text;
  for (uint64_t wanted = part == ReportPart::all ? size : 16384; text.size() < size; wanted *= 8) {
    text = read_at(file.get(), 0, std::min(wanted, size));
    const size_t end = part == ReportPart::all ? std::string::npos : text.find(end_mark);
    if (end != std::string::npos) text.replace(end, std::string::npos, "}");
    if (end != std::string::npos || wanted >= size) break;
  }
  Json report = Json::parse(text, nullptr, false);
  if (!report.is_object()) report = Json::object();
  return report;
}

std::optional<Verdict> read_verdict(const std::string& directory) {
  try {
    return verdict_of(read_report(directory, ReportPart::head));
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

LaunchedTasks read_launched_tasks(const std::string& directory) {
  LaunchedTasks tasks;
  std::ifstream file(directory + run_file::kEvents);
  for (std::string text; std::getline(file, text);) {
    try {
      const Json json = Json::parse(text);
      if (json.at("event") == "chief") tasks.chief = json.at("task");
      if (json.at("event") == "launch")
        tasks.labels[json.at("task")] = {json.at("task"), json.at("tag"), json.at("host"), json.at("log")};
    } catch (const Json::exception&) {
      continue;
    }
  }
  add_reported_ranks(directory, tasks);
  return tasks;
}

}  // namespace tpurun
