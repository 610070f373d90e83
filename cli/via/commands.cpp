#include "cli/via/commands.h"

#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "base/interruption.h"
#include "cli/via/project.h"
#include "cli/via/remote.h"
#include "launcher/record/json.h"
#include "launcher/record/run_directory.h"
#include "launcher/sync/git.h"
#include "resolver/spec/choose_hosts.h"

namespace tpurun::via {
namespace {

namespace fs = std::filesystem;

/// What this machine knows of the run.
struct Stub {
  std::string id, directory;
  std::string root;  ///< The folder here that stands for the project's there.
};

Strings read_stub(const std::string& directory) {
  const std::string text = read_file(directory + run_file::kVia).value_or("");
  const size_t end = text.find('\n');
  return end == std::string::npos ? Strings{"", ""} : Strings{text.substr(0, end), text.substr(end + 1)};
}

/// One that exists keeps its root.
Stub make_stub(const std::string& id, const std::string& host, const std::string& root) {
  const std::string directory = runs_folder() + "/" + id;
  if (id.empty() || contains(id, "/")) throw std::runtime_error(host + " has given no run");
  if (const std::string known = read_stub(directory)[1]; !known.empty()) return {id, directory, known};
  // The two machines may share their home.
  if (fs::exists(directory + run_file::kEvents)) return {id, directory, root};
  fs::create_directories(directory);
  const Json begin{{"time", 0},
                   {"event", "begin"},
                   {"format", 1},
                   {"run_id", id},
                   {"name", id.substr(0, id.rfind('-'))},
                   {"unix_time", std::time(nullptr)}};
  if (!replace_file(directory + run_file::kEvents, dump(begin)) ||
      !replace_file(directory + run_file::kVia, host + "\n" + root) ||
      !replace_file(directory + run_file::kOwner, ""))
    throw_errno("cannot write in " + directory);
  return {id, directory, root};
}

/// A success whose results are not here is none.
int bring_results(const Remote& remote, const Stub& stub, int exit_code) {
  const std::optional<Finding> problem = remote.bring_results(stub.id, stub.directory, stub.root);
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
  command.arguments.insert(command.arguments.end(), flags.begin(), flags.end());
  return command;
}

/// A run is always detached there, so that it does not depend on this machine. To the tpurun that has started
/// it in the foreground, Ctrl-C still means stop.
int launch(const Remote& remote, Remote::Command command, const RunOptions& options,
           const std::string& root) {
  command.keeps_output = true;
  const Remote::Result started = remote.run(command);
  if (started.exit_code != 0) return started.exit_code;
  const Stub stub = make_stub(std::string(trim(started.out)), remote.name(), root);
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

Strings arguments_there(const RunOptions& options, const Resolution& resolution, const std::string& key) {
  const Request& request = options.request;
  const Plan& plan = resolution.draft();
  const auto relative = [](const std::string& path, const std::string& base) {
    return fs::path(path).lexically_relative(base).string();
  };
  const std::string& here = resolution.request().current_folder;
  Strings arguments{"run", "--detach", "--via="};
  if (request.spec_path)
    arguments.push_back(
        "./" + relative(plan.hooks.folder + "/" + fs::path(*request.spec_path).filename().string(), here));
  for (const auto& [flag, values] : {std::pair("--hosts=", request.hosts),
                                     {"--exclude=", request.exclude},
                                     {"--env=", request.variables},
                                     {"--set=", request.assignments}}) {
    for (const std::string& value : values) arguments.push_back(flag + value);
  }
  for (const auto& [flag, value] : {std::pair("--hostfile=", request.hostfile),
                                    {"--tpu=", request.tpu},
                                    {"--zone=", request.zone},
                                    {"--project=", request.project},
                                    {"--procs-per-node=", request.procs_per_node}}) {
    if (value) arguments.push_back(flag + *value);
  }
  if (request.appends) arguments.emplace_back("--append");
  if (request.is_fresh) arguments.emplace_back("--fresh");
  if (request.queues) arguments.emplace_back("--queue");
  if (options.quiet) arguments.emplace_back("--quiet");
  if (options.verbose) arguments.emplace_back("--verbose");
  // What to leave out has been settled here, where git is.
  if (!plan.sync.from.empty())
    arguments.push_back(
        fmt::format("--set=sync={}", trim(dump({{"from", relative(plan.sync.from, plan.hooks.folder)},
                                                {"include", {"*"}},
                                                {"refresh", plan.sync.refresh}}))));
  if (!key.empty()) arguments.push_back("--set=ssh.key_file=" + key);
  if (!request.command.empty()) arguments.emplace_back("--");
  arguments.insert(arguments.end(), request.command.begin(), request.command.end());
  return arguments;
}

Variables variables_there(const Plan& plan, const std::string& root) {
  Variables variables = plan.forwarded_by_pattern;
  variables.insert(variables.end(), plan.forwarded_by_name.begin(), plan.forwarded_by_name.end());
  // These would mislead the tpurun there.
  std::erase_if(variables, [](const Variable& each) {
    return each.name == "HOME" || each.name == "PATH" || each.name == "PWD" ||
           each.name.starts_with("XDG_") || each.name.starts_with("SSH_");
  });
  variables.push_back({kRootVariable, root});
  if (const GitState git = sync::read_git_state(plan.local_folder); !git.commit.empty())
    variables.push_back({kGitVariable, git.commit + (!git.is_dirty   ? ""
                                                     : *git.is_dirty ? " dirty"
                                                                     : " clean")});
  return variables;
}

}  // namespace

std::string host_of_run(const std::string& run_directory) { return read_stub(run_directory)[0]; }

int start(const RunOptions& options, const Resolution& resolution) {
  refuse_what_stays_here(options);
  note_signals();
  const Plan& plan = resolution.draft();
  const sync::SourceTree project = read_project(resolution);
  std::optional<sync::SourceTree> key;
  if (!plan.via.copy_key.empty())
    key = read_single_file(local_path(plan.via.copy_key, plan.hooks.folder, resolution.request()));
  const Remote remote(plan.via.host, resolution.names_tpu());
  const std::string root =
      remote.push(project, {"~/tpurun-via/" + id_stem(plan.name), true, true, project.folder});
  const std::string key_there =
      !key
          ? ""
          : remote.push(*key, {"~/.cache/tpurun/via/key-" + id_stem(plan.name), true, true, project.folder}) +
                "/" + key->listing[0].path;
  const std::string folder =
      (fs::path(root) / fs::path(resolution.request().current_folder).lexically_relative(project.folder))
          .lexically_normal();
  return launch(remote,
                {arguments_there(options, resolution, key_there), folder, variables_there(plan, root)},
                options, project.folder);
}

int relay(const Relayed& given) {
  note_signals();
  const Remote remote(given.host, given.command == "rerun");
  if (given.command == "ls" || given.command == "rm") {
    const int exit_code = remote.run(command_on(given.command, given.run, given.flags)).exit_code;
    const std::string stub = runs_folder() + "/" + given.run;
    if (exit_code == 0 && !given.run.empty() && !host_of_run(stub).empty()) fs::remove_all(stub);
    return exit_code;
  }
  const Remote::Result found = remote.run({{kFindArgument, given.run}, "", {}, true});
  if (found.exit_code != 0) return found.exit_code;
  Stub stub = make_stub(fs::path(trim(found.out)).filename(), given.host, fs::current_path());
  if (given.command == "rerun") {
    refuse_what_stays_here(given.run_options);
    return launch(
        remote,
        command_on("rerun", stub.id,
                   given.run_options.request.is_fresh ? Strings{"--detach", "--fresh"} : Strings{"--detach"}),
        given.run_options, stub.root);
  }
  const int exit_code = remote.run(command_on(given.command, stub.id, given.flags)).exit_code;
  if (given.to) stub.root = fs::absolute(*given.to);
  const bool has_results = given.command == "attach" || given.command == "stop" || given.command == "fetch";
  return has_results ? bring_results(remote, stub, exit_code) : exit_code;
}

}  // namespace tpurun::via
