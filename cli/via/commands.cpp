#include "cli/via/commands.h"

#include <fmt/core.h>

#include <csignal>
#include <filesystem>

#include "base/bucket_url.h"
#include "base/interruption.h"
#include "cli/arguments.h"
#include "cli/table.h"
#include "cli/via/remote.h"
#include "launcher/protocol/preparation.h"
#include "launcher/provider/keys.h"
#include "launcher/provider/kubernetes/pod_group.h"
#include "launcher/record/json.h"
#include "launcher/record/run_directory.h"
#include "launcher/session/fetch/here_copy.h"
#include "resolver/spec/choose_hosts.h"

namespace tpurun::via {
namespace {

namespace fs = std::filesystem;

/// What this machine knows of the run.
struct Stub {
  std::string id, directory;
  std::string root;  ///< The folder here that stands for the project's there.
};

/// One that exists keeps its root.
Stub make_stub(const std::string& id, const std::string& host, const std::string& root,
               const Command& command = {}) {
  const std::string directory = runs_folder() + "/" + id;
  if (id.empty() || contains(id, "/")) throw std::runtime_error(host + " has given no run");
  if (const Journal known = load_journal(directory); !known.via_host.empty())
    return {id, directory, known.via_root};
  // The two machines may share their home.
  if (fs::exists(directory + run_file::kEvents)) return {id, directory, root};
  fs::create_directories(directory);
  const Json begin{{"time", 0},
                   {"event", "begin"},
                   {"format", 1},
                   {"run_id", id},
                   {"name", id.substr(0, id.rfind('-'))},
                   {"unix_time", std::time(nullptr)}};
  const Journal journal{
      .run = {.id = id, .name = begin["name"], .started = begin["unix_time"], .command = command},
      .state = {.phase = run::Phase::detached, .is_detached = true},
      .via_host = host,
      .via_root = root};
  if (!JournalWriter(directory).commit(journal) ||
      !replace_file(directory + run_file::kEvents, dump(begin)) ||
      !replace_file(directory + run_file::kOwner, ""))
    throw_errno("cannot write in " + directory);
  return {id, directory, root};
}

constexpr const char* kHereThere = "~/tpurun-here";

/// Where this machine keeps the checkpoint that a controller has kept during the run.
std::string here_folder(const Plan& plan, const std::string& directory) {
  return plan.name.empty() || contains(plan.workdir.path + plan.checkpoints.path, kRunMark)
             ? directory + run_file::kCheckpoints
             : shared_here_folder(plan);
}

/// Once the run owes nothing, all that its controller has comes here, and the pod goes.
std::optional<Finding> dismiss_controller(Remote& remote, const Controller& controller, const Stub& stub) {
  const Workdir there{remote.find_run(stub.id), true};
  const std::string copy = stub.directory + "/run.controller";
  const AtScopeEnd remove_copy([&] { remove_tree(copy); });
  std::optional<Finding> problem = remote.bring_folder(
      there, stub.directory, copy, [](const std::string& name) { return "/" + name == run_file::kJournal; });
  const Journal theirs = load_journal(copy);
  if (problem || !theirs.state.is_settled() || theirs.state.owes_fetch) return problem;
  Journal journal = load_journal(stub.directory);
  const auto is_stored = [](const std::string& name) {
    return name.starts_with("contents/") || name.starts_with("lists/");
  };
  problem = remote.bring_folder({kHereThere, true}, stub.directory, here_folder(journal.plan, stub.directory),
                                is_stored);
  const auto is_record = [](const std::string& name) {
    return !name.starts_with("run.") && "/" + name != run_file::kOwner;
  };
  if (!problem) problem = remote.bring_folder(there, stub.directory, copy, is_record);
  if (problem) return problem;
  for (const std::string& name : without(list_directory(copy), std::not_fn(is_record)))
    fs::rename(fs::path(copy) / name, fs::path(stub.directory) / name);
  journal.run = theirs.run;
  journal.state = theirs.state;
  journal.via_host.clear();
  journal.via_root.clear();
  if (!JournalWriter(stub.directory).commit(journal)) throw_errno("cannot write in " + stub.directory);
  controller.remove();
  return std::nullopt;
}

/// A success whose results are not here is none.
int bring_results(Remote& remote, const Stub& stub, int exit_code) {
  std::optional<Finding> problem = remote.bring_results(stub.id, stub.directory, stub.root);
  if (Journal journal = load_journal(stub.directory);
      !journal.via_host.empty() && read_verdict(stub.directory)) {
    journal.state = {.phase = run::Phase::ended, .verdict = read_verdict(stub.directory)};
    JournalWriter(stub.directory).commit(journal);
  }
  if (const std::optional<Controller>& controller = remote.controller();
      controller && !problem && read_verdict(stub.directory))
    problem = dismiss_controller(remote, *controller, stub);
  if (!problem) return exit_code;
  fmt::print(stderr, "tpurun: error: {}\n  hint: `tpurun attach {}` tries again\n", problem->message,
             stub.id);
  return exit_code == 0 ? exit_status::kHostLost : exit_code;
}

Strings console_flags(const RunOptions& options) {
  Strings flags{"--logs", options.logs};
  if (options.no_prefix) flags.emplace_back("--no-prefix");
  if (options.quiet) flags.emplace_back("--quiet");
  return flags;
}

Remote::Command command_on(const std::string& name, const std::string& run, const Strings& flags) {
  Remote::Command command{{name}};
  if (!run.empty()) command.arguments.push_back(run);
  append(command.arguments, flags);
  return command;
}

/// A run is always detached there, so that it does not depend on this machine. To the tpurun that has started
/// it in the foreground, Ctrl-C still means stop.
int launch(Remote& remote, Remote::Command command, const RunOptions& options, const std::string& root,
           const Command& job, const std::function<void(const Stub&)>& on_started = {}) {
  command.keeps_output = true;
  const Remote::Result started = remote.run(command);
  if (started.exit_code != 0) return started.exit_code;
  const Stub stub = make_stub(std::string(trim(started.out)), remote.name(), root, job);
  if (on_started) on_started(stub);
  if (options.request.detach) return write_all(STDOUT_FILENO, stub.id + "\n") ? 0 : exit_status::kFailed;
  int exit_code = 0;
  try {
    exit_code = remote.run(command_on("attach", stub.id, console_flags(options))).exit_code;
  } catch (const Interrupted&) {
    const int signal = take_stop_signal();
    exit_code = 128 + signal;
    if (signal == SIGHUP) return exit_code;
    remote.run(command_on("stop", stub.id, {}));
  }
  exit_code = bring_results(remote, stub, exit_code);
  const std::optional<std::string> report = read_file(stub.directory + run_file::kReport);
  if (options.report && report && !replace_file(*options.report, *report))
    throw_errno("cannot write " + *options.report);
  return exit_code;
}

void refuse_what_stays_here(const RunOptions& options) {
  for (const auto& [flag, is_given] :
       {std::pair("--stdin", options.request.stdin_rank.has_value()),
        {"--junit", options.junit.has_value()},
        {"--run-dir", options.run_directory.has_value()},
        {"--report with --detach", options.report && options.request.detach}}) {
    if (is_given)
      throw UsageError(
          fmt::format("{} does not work with `via`, since the run is kept on that machine", flag));
  }
}

Strings arguments_there(const Draft& draft, Strings arguments, const std::string& key) {
  Request request = draft.request;
  const Plan& plan = draft.plan;
  const auto relative = [](const std::string& path, const std::string& base) {
    return fs::path(path).lexically_relative(base).string();
  };
  const std::string& here = request.current_folder;
  arguments.emplace_back("--via=");
  if (request.spec_path)
    arguments.push_back(
        "./" + relative(plan.hooks.folder + "/" + fs::path(*request.spec_path).filename().string(), here));
  // What to leave out has been settled here, where git is.
  if (!plan.sync.from.empty())
    request.assignments.push_back(
        fmt::format("sync={}", trim(dump({{"from", relative(plan.sync.from, plan.hooks.folder)},
                                          {"include", {"*"}},
                                          {"refresh", plan.sync.refresh}}))));
  if (!key.empty()) request.assignments.push_back("ssh.key_file=" + key);
  append(arguments, spec_flags(request));
  return arguments;
}

Variables variables_there(const Plan& plan, const std::string& root, bool is_in_pod) {
  Variables variables = plan.forwarded_by_pattern;
  append(variables, plan.forwarded_by_name);
  // These would mislead the tpurun there.
  const auto misleads = [](const Variable& each) {
    return each.name == "HOME" || each.name == "PATH" || each.name == "PWD" ||
           each.name.starts_with("XDG_") || each.name.starts_with("SSH_");
  };
  for (Variable& each : variables) {
    if (is_in_pod && misleads(each)) each.name.insert(0, kCallersPrefix);
  }
  std::erase_if(variables, misleads);
  variables.push_back({kRootVariable, root});
  // The machine there only uses these if it has none of its own.
  std::set<std::string> schemes;
  for (const std::string& url : buckets_of(plan)) schemes.insert(scheme_of(url));
  for (const std::string& scheme : schemes)
    variables.push_back(
        {kViaKeysVariable + scheme, join(find_keys(scheme, plan.timeouts.connect).variables, " ")});
  if (!schemes.empty()) append(variables, find_bucket_settings());
  if (const GitState git = sync::read_git_state(plan.local_folder); !git.commit.empty())
    variables.push_back({kGitVariable, git.commit + (!git.is_dirty   ? ""
                                                     : *git.is_dirty ? " dirty"
                                                                     : " clean")});
  return variables;
}

Remote reach(const Draft& draft) {
  const Strings buckets = buckets_of(draft.plan);
  return {draft.plan.via.host, draft.spec.tpu || has(buckets, "gs", scheme_of), !buckets.empty()};
}

struct NoController : CutOff {
  using CutOff::CutOff;
};

/// The machine or the pod that has that run.
Remote reach(const std::string& host, const std::string& run, bool with_libcurl) {
  if (!is_cluster(host)) return {host, with_libcurl};
  if (const std::optional<Controller> controller = find_controller(host, run)) return Remote(*controller);
  throw NoController(
      fmt::format("{} has no controller{}: that goes once its results have been fetched, after seven days, "
                  "or with its node",
                  host, run.empty() ? "" : " of " + run));
}

/// Each controller has one run.
int list_in_cluster(const Relayed& given) {
  Json runs = Json::array();
  for (const Controller& controller : list_controllers(given.host)) {
    const Json theirs =
        Json::parse(Remote(controller).run({{"ls", "--json"}, "", {}, true}).out, nullptr, false);
    if (theirs.is_array()) runs.insert(runs.begin(), theirs.begin(), theirs.end());
  }
  print_runs(dump(runs), has(given.flags, "--json"));
  return 0;
}

/// This machine only forgets the runs that the other says it has removed.
int remove_there(Remote& remote, Remote::Command command) {
  const std::optional<Controller>& controller = remote.controller();
  if (controller && !has(command.arguments, "--force")) {
    fmt::print(stderr,
               "tpurun: error: {0} stays: its controller has the only copy of its results\n  help: `tpurun "
               "attach {0}` brings them, and --force removes it regardless\n",
               controller->run_id);
    return exit_status::kFailed;
  }
  command.keeps_output = true;
  const Remote::Result result = remote.run(command);
  write_all(STDOUT_FILENO, result.out);
  if (controller && contains(result.out, "removed")) controller->remove();
  for (const std::string_view id : words(result.out)) {
    const std::string stub = runs_folder() + "/" + leaf_of(id);
    if (id == "removed" || load_journal(stub).via_host.empty()) continue;
    if (!read_verdict(stub) && !controller)
      fmt::print(
          stderr,
          "tpurun: it was never attached; any outputs that it has fetched stay in ~/tpurun-via on {}\n",
          remote.name());
    fs::remove_all(stub);
  }
  return result.exit_code;
}

/// The pods may come an hour later, and the controller's own snapshot goes with it. Gives the code's id.
std::string keep_code(const Plan& plan, sync::SourceTree& project, const std::string& directory) try {
  if (plan.sync.from.empty()) return {};
  fs::create_directories(directory);
  fs::permissions(directory, fs::perms::owner_all);
  // Data is too large for a snapshot.
  if (all_of(plan.data, is_in_bucket, &DataSet::from)) sync::store_snapshot(project, directory);
  sync::SourceTree code = sync::read_source_tree(plan);
  return sync::store_snapshot(code, directory);
} catch (const std::system_error& error) {
  fmt::print(stderr, "tpurun: warning: the code cannot be kept for `rerun`: {}\n", error.what());
  return {};
}

/// Sends the project, and gives the command that does there what the request asks for.
Remote::Command place_project(Remote& remote, const Draft& draft, const sync::SourceTree& project,
                              Strings words) {
  const Plan& plan = draft.plan;
  std::string key_there;
  if (!plan.via.copy_key.empty()) {
    const sync::SourceTree key =
        read_single_file(local_path(plan.via.copy_key, plan.hooks.folder, draft.request));
    key_there =
        remote.push(key, {"~/.cache/tpurun/via/key-" + id_stem(plan.name), true, true, project.folder}) +
        "/" + key.listing[0].path;
  }
  const std::string root =
      remote.push(project, {"~/tpurun-via/" + id_stem(plan.name), true, true, project.folder});
  const fs::path folder =
      fs::path(root) / fs::path(draft.request.current_folder).lexically_relative(project.folder);
  return {arguments_there(draft, std::move(words), key_there), folder.lexically_normal(),
          variables_there(plan, root, remote.controller().has_value())};
}

}  // namespace

int start(const RunOptions& options, const Draft& draft) {
  refuse_what_stays_here(options);
  note_signals();
  const sync::SourceTree project = read_project(draft);
  Remote remote = reach(draft);
  Strings words{"run", "--detach"};
  if (options.quiet) words.emplace_back("--quiet");
  if (options.verbose) words.emplace_back("--verbose");
  return launch(remote, place_project(remote, draft, project, words), options, project.folder,
                draft.plan.command);
}

int start_in_cluster(const RunOptions& options, const Draft& draft) {
  refuse_what_stays_here(options);
  note_signals();
  const Plan& plan = draft.plan;
  sync::SourceTree project = read_project(draft);
  for (const DataSet& set : plan.data) {
    if (set.from.starts_with('/') && !set.from.starts_with(project.folder + "/"))
      throw UsageError(
          fmt::format("a detached run on Kubernetes cannot read the data in {}, which is outside {}\n  help: "
                      "move it there or into a bucket, or mount it with `kubernetes.template`",
                      set.from, project.folder));
  }
  if (const DeclaredOutput* output = find_output_outside(plan, project.folder))
    refuse_output_outside(*output);
  const std::string id = new_run_id(plan.name);
  const std::string directory = runs_folder() + "/" + id;
  const AtScopeEnd forget_unstarted([&] {
    if (!exists(directory + run_file::kOwner)) remove_tree(directory);
  });
  const std::string snapshot = keep_code(plan, project, directory);
  kubernetes::PodGroup group(draft, embedded_agents());
  group.create(id);
  group.await(draft.spec.pods.value_or(PodWish{}).wait, print_notice);
  Remote remote(Controller{group.cluster(), group.controller_pod(), group.name(), id},
                !buckets_of(plan).empty());
  Strings words{"run", "--detach"};
  if (options.quiet) words.emplace_back("--quiet");
  if (options.verbose) words.emplace_back("--verbose");
  Remote::Command command = place_project(remote, draft, project, words);

  const std::string here = here_folder(plan, directory);
  if (plan.checkpoints.is_fresh && exists(here))
    move_path(here, unused_name(here + kSetAsideSuffix + "/" + id));
  const sync::SourceTree saved =
      plan.checkpoints.here && exists(here) ? sync::read_whole_folder(here) : sync::SourceTree{};
  append(command.variables, {{kubernetes::kGroupVariable, group.name()},
                             {kRunVariable, id},
                             {kHereVariable, remote.push(saved, {kHereThere, true, true})}});
  return launch(remote, command, options, project.folder, plan.command, [&](const Stub& stub) {
    group.leave();
    Journal journal = load_journal(stub.directory);
    journal.plan = plan;
    journal.arguments = options.arguments;
    journal.folder = draft.request.current_folder;
    journal.spec_text = draft.request.spec_text.value_or("");
    journal.first_snapshot = snapshot;
    JournalWriter(stub.directory).commit(journal);
  });
}

int pass_on(const Draft& draft, Strings words) {
  note_signals();
  fmt::print(stderr, "tpurun: through {}, which `via` names\n", draft.plan.via.host);
  Remote remote = reach(draft);
  return remote.run(place_project(remote, draft, read_project(draft), std::move(words))).exit_code;
}

bool remove(const std::string& host, const std::string& run_directory, const RmOptions& options) try {
  Remote::Command command{{"rm", run_id_of(run_directory)}};
  if (options.force) command.arguments.emplace_back("--force");
  // Only that machine knows when the run has ended.
  if (options.older_than) command.arguments.push_back("--older-than=" + *options.older_than);
  Remote remote = reach(host, run_id_of(run_directory), false);
  const int exit_code = remove_there(remote, command);
  const bool is_unknown_there =
      exit_code == exit_status::kUsage &&
      remote.run({{kFindArgument, run_id_of(run_directory)}, "", {}, true}).exit_code == exit_status::kUsage;
  if (is_unknown_there) fs::remove_all(run_directory);
  return exit_code == 0 || is_unknown_there;
} catch (const NoController&) {
  fs::remove_all(run_directory);
  return true;
} catch (const CutOff& error) {
  fmt::print(stderr, "tpurun: {}: what {} has of {} stays: {}\n", options.force ? "warning" : "error", host,
             run_id_of(run_directory), error.what());
  if (options.force) fs::remove_all(run_directory);
  return options.force;
}

int relay(const Relayed& given) try {
  note_signals();
  if (given.command == "ls" && is_cluster(given.host)) return list_in_cluster(given);
  if (given.command == "rerun" && is_cluster(given.host))
    throw UsageError("a controller has only one run; attach this one first, and then repeat it here");
  Remote remote = reach(given.host, given.run, given.command == "rerun");
  if (given.command == "ls") return remote.run(command_on("ls", given.run, given.flags)).exit_code;
  if (given.command == "rm") return remove_there(remote, command_on("rm", given.run, given.flags));
  const Remote::Result found = remote.run({{kFindArgument, given.run}, "", {}, true});
  if (found.exit_code != 0) return found.exit_code;
  Stub stub = make_stub(fs::path(trim(found.out)).filename(), remote.name(), fs::current_path());
  if (given.command == "rerun") {
    refuse_what_stays_here(given.run_options);
    Strings flags = spec_flags(given.run_options.request);
    flags.insert(flags.begin(), "--detach");
    return launch(remote, command_on("rerun", stub.id, flags), given.run_options, stub.root,
                  load_journal(stub.directory).run.command);
  }
  const int exit_code = remote.run(command_on(given.command, stub.id, given.flags)).exit_code;
  if (const std::optional<Controller>& controller = remote.controller();
      controller && (given.command == "status" || (given.command == "attach" && exit_code != 0)))
    controller->explain_pods();
  if (given.to) stub.root = fs::absolute(*given.to);
  const bool has_results = given.command == "attach" || given.command == "stop" || given.command == "fetch";
  return has_results ? bring_results(remote, stub, exit_code) : exit_code;
} catch (const NoController& error) {
  fmt::print(stderr, "tpurun: error: {}\n", error.what());
  return exit_status::kHostLost;
} catch (const CutOff& error) {
  if (given.command != "attach" && given.command != "stop") throw;
  fmt::print(stderr, "tpurun: error: {}; the run may be going on there, so try again later\n", error.what());
  return exit_status::kHostLost;
}

}  // namespace tpurun::via
