// tpurun fetch
#include <fmt/core.h>

#include <filesystem>

#include "base/interruption.h"
#include "cli/running.h"
#include "cli/table.h"
#include "launcher/protocol/preparation.h"
#include "launcher/session/fetch/buckets.h"
#include "launcher/session/fetch/fetching.h"
#include "launcher/session/owner/reaching.h"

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

int fetch_from_bucket(const FetchCommandOptions& given) {
  const std::optional<BucketUrl> url = BucketUrl::parse(given.words[0]);
  if (!url)
    throw UsageError(
        fmt::format("`{}` is neither s3://BUCKET/PREFIX nor gs://BUCKET/PREFIX", given.words[0]));
  if (given.to == "") throw UsageError("--to is empty");
  note_signals();
  const std::string folder =
      (fs::absolute(given.to.value_or("checkpoint")) / "").lexically_normal().parent_path();
  const std::optional<Finding> problem =
      fetch_checkpoint(url->text(), folder, bucket_patience({}), print_notice);
  if (problem) print_finding("error: ", *problem);
  return problem ? exit_status::kFailed : 0;
}

}  // namespace

int fetch_command(FetchCommandOptions given) {
  if (given.words.size() == 1 && contains(given.words[0], "://")) return fetch_from_bucket(given);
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
  note_signals();
  // The run itself fetches what it owes, and then runs its hook.
  if (options.paths.empty() && !given.to && run::has_work(load_journal(run).state, RunRequest::fetch)) {
    auto [directory, trouble] = reach_run(run, RunRequest::fetch, [] {}, kNever);
    if (directory) take_up(run::Place::command, RunRequest::fetch, *directory, without_logs());
    if (!trouble.empty()) print_finding("error: ", {.message = trouble});
    note_hold_as_told(run);
    return run::exit_status_of(load_journal(run).state, RunRequest::fetch);
  }
  const Journal journal = load_journal(run);
  const Transport& transport = journal.plan.transport;
  const bool is_in_pods = transport.kind == Transport::Kind::pods;
  const bool is_given_back =
      journal.state.verdict && !journal.awaits_fetch && (is_in_pods || !transport.job.empty());
  const bool wants_more = !options.paths.empty() || given.to;
  if (is_given_back && !wants_more) {
    print_finding("", {.message = "the run has fetched its outputs, and has given its machines back"});
    return 0;
  }
  // With `keep`, its pods may still be there.
  const bool is_gone = is_given_back && (!is_in_pods || journal.plan.hosts.empty());
  Fleet fleet(embedded_agents());
  std::optional<Finding> problem = is_gone ? Finding{.message = "the run has given its machines back"}
                                           : collect_files(run, options, fleet, print_notice);
  if (const Plan& plan = journal.plan;
      problem && !plan.checkpoints.to.empty() && options.paths == Strings{plan.checkpoints.path}) {
    print_finding("", {.message = problem->message + "; trying " + plan.checkpoints.to});
    problem = fetch_checkpoint(plan.checkpoints.to,
                               (given.to ? options.folder : plan.local_folder) + "/" + plan.checkpoints.path,
                               bucket_patience(plan), print_notice);
  }
  if (problem) print_finding("error: ", *problem);
  warn_of_owed_hook(run);
  return problem ? exit_status::kFailed : 0;
}

}  // namespace tpurun
