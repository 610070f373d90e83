// The subcommands, a file each. They return tpurun's exit status, and throw UsageError, TpuError
// or Interrupted.
#pragma once

#include "resolver/plan/plan.h"
#include "resolver/spec/request.h"

namespace tpurun {

struct RunOptions {
  Request request;
  std::optional<std::string> report, junit, run_directory;
  std::string logs = "all";
  bool no_prefix = false, quiet = false, verbose = false;
};
int run_command(const RunOptions& options);

struct PlanOptions {
  Request request;
  bool json = false;
};
int plan_command(const PlanOptions& options);

struct LogsOptions {
  std::string run;
  std::optional<std::string> run_directory, ranks;
  bool no_prefix = false;
};
int logs_command(const LogsOptions& options);

int check_command(const Request& request);

struct CleanOptions {
  Request request;
  bool devices = false, yes = false;
};
int clean_command(const CleanOptions& options);

}  // namespace tpurun
