// The subcommands. They return tpurun's exit status, and throw UsageError, TpuError or Interrupted.
#pragma once

#include "launcher/record/reading.h"
#include "launcher/transport/bootstrap.h"
#include "resolver/spec/request.h"

namespace tpurun {

struct RunOptions {
  Request request;
  std::optional<std::string> report, junit, run_directory;
  std::string logs = "all";
  bool no_prefix = false, quiet = false, verbose = false;
  Strings arguments;  ///< From which all this was parsed.
};
int run_command(const RunOptions& options);
/// The flags of `given` go on top of the run's own.
int rerun_command(const std::string& wanted, const RunOptions& given);
/// For taking a run up again, or repeating it.
RunOptions parse_run_options(const Strings& arguments);

struct PlanOptions {
  Request request;
  bool json = false;
};
int plan_command(const PlanOptions& options);
int check_command(const Request& request, bool measures_links);
int exec_command(const Request& request);
/// `wanted` is a host's name or index; empty for the chief.
int ssh_command(Request request, const std::string& wanted);

struct CleanOptions {
  Request request;
  bool devices = false, checkpoints = false, yes = false;
};
int clean_command(const CleanOptions& options);

struct RunChoice {
  std::string wanted;
  std::optional<std::string> directory;

  std::string find() const { return find_run(directory ? *directory + "/" : wanted); }
};

struct LogsOptions {
  RunChoice run;
  std::optional<std::string> ranks;
  bool no_prefix = false, follow = false, timestamps = false;
};
int logs_command(const LogsOptions& options);

struct AttachOptions {
  RunChoice run;
  std::string logs = "all";
  bool no_prefix = false, quiet = false;
};
int attach_command(const AttachOptions& options);
/// Its status is that of the first that has not succeeded.
int attach_several(const Strings& wanted);
int detach_command(const RunChoice& run);
int stop_command(const RunChoice& run, bool skips_grace);
int stop_several(const Strings& wanted, bool skips_grace);
int watch_command(const std::string& path);
/// With this first argument and a run's directory, tpurun ends the run without its hosts. It is no command
/// for people.
inline constexpr const char* kAbandonArgument = "--abandon-run";
int abandon_command(const std::string& path);
struct LsOptions {
  bool json = false, refreshes = false;
  std::optional<std::string> made;
};
int ls_command(const LsOptions& options);
/// `runs` is what `ls --json` gives.
void print_runs(const std::string& runs, bool json);
int status_command(const RunChoice& run, bool json, bool once);
int stacks_command(const RunChoice& run);

struct FetchCommandOptions {
  Strings words;  ///< A run, paths, or both.
  std::optional<std::string> run_directory, to;
};
int fetch_command(FetchCommandOptions given);

struct RmOptions {
  Strings runs;
  std::optional<std::string> older_than;
  bool force = false;
};
int rm_command(const RmOptions& options);

/// One run is compared with its folder as that is now.
int diff_command(const Strings& wanted);

int init_command(const std::string& path);
int example_command(const std::string& name);

/// The agents that the build has put inside this program.
AgentImages embedded_agents();

// The command line: every subcommand and flag.

/// Runs what the arguments after the program's name ask for, and gives the exit status.
int obey_command_line(const Strings& arguments);

// tpurun explain

/// docs/troubleshooting.md, which the build puts inside this program.
std::string_view troubleshooting_page();
/// That page's entry for a kind, or with none the list of kinds. Throws UsageError.
std::string explain(const std::string& kind);

}  // namespace tpurun
