// tpurun fetch
#include <fmt/core.h>

#include <filesystem>

#include "base/interruption.h"
#include "cli/agent_image.h"
#include "cli/running.h"
#include "cli/watcher.h"
#include "launcher/record/run_directory.h"
#include "launcher/run/results.h"
#include "launcher/session/fetch/collecting.h"

namespace tpurun {
namespace {

namespace fs = std::filesystem;

/// Takes the first word off if it names a run.
std::string choose_run(const std::optional<std::string>& directory, Strings& words) {
  if (directory || words.empty()) return RunChoice{"", directory}.find();
  try {
    std::string path = find_run(words.front());
    words.erase(words.begin());
    return path;
  } catch (const UsageError&) {
    return find_run("");
  }
}

void print(const char* level, const Finding& finding) {
  fmt::print(stderr, "tpurun: {}{}\n", level, finding.message);
  for (const std::string& note : finding.notes) fmt::print(stderr, "  {}\n", note);
  if (!finding.hint.empty()) fmt::print(stderr, "  hint: {}\n", finding.hint);
}

}  // namespace

int fetch_command(FetchCommandOptions given) {
  const std::string run = choose_run(given.run_directory, given.words);
  FetchOptions options{.is_asked_for = true};
  for (const std::string& word : given.words) {
    const std::string path = (fs::path(word) / "").lexically_normal();
    if (word.empty() || !stays_inside(path) || path.starts_with("~/"))
      throw UsageError(fmt::format("`{}` is neither a run nor a path inside the work folder", word));
    options.paths.push_back(path.ends_with('/') ? path.substr(0, path.size() - 1) : path);
  }
  if (given.to == "") throw UsageError("--to is empty");
  if (given.to) options.folder = fs::absolute(*given.to);
  note_signals(run_request::kAll);
  // The run itself fetches what it owes, and then has the job's own status and runs its hook.
  if (options.paths.empty() && !given.to && read_verdict(run) && load_debt(run)) {
    end_watcher(run);
    take_up(run, run::Controller::Purpose::fetch, {RankFilter("none", "--logs")});
  }
  const std::optional<Finding> problem =
      collect_files(run, options, embedded_agents(), [](const Notice& notice) {
        print(notice.level == Notice::Level::warning ? "warning: " : "", notice.finding);
      });
  if (problem) print("error: ", *problem);
  if (awaits_taking_up(run) && read_verdict(run))
    print("warning: ", {.message = run::describe_held_hook(run_id_of(run))});
  return problem ? exit_status::kFailed : 0;
}

}  // namespace tpurun
