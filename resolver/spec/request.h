// What the user asked for on the command line, and the surroundings in which they asked.
#pragma once

#include <optional>
#include <string>

#include "base/text.h"

namespace tpurun {

/// In a controller's pod, a variable such as PATH has the caller's value under this and its name.
inline constexpr const char* kCallersPrefix = "TPURUN_CALLERS_";

struct Request {
  std::optional<std::string> spec_path;
  std::optional<std::string> spec_text;  ///< Once it has been read, the file is not looked at again.
  Strings command;                       ///< What followed `--`.
  bool appends = false, queues = false, is_fresh = false;
  Strings appended;  ///< With --append, that is here instead.
  Strings hosts;     ///< One for each -H.
  std::optional<std::string> hostfile;
  Strings exclude;
  std::optional<std::string> tpu, zone, project;
  std::optional<std::string> via;  ///< Empty for this machine, whatever the spec says.
  bool local = false;
  std::optional<std::string> procs_per_node;
  Strings variables;    ///< One for each -e.
  Strings assignments;  ///< One for each --set.
  bool will_log_in = true, will_run = true;
  bool needs_command = true;
  bool is_for_each_host = false;  ///< The command is no job, as with `exec`.
  bool detach = false, on_terminal = false;
  std::optional<std::string> stdin_rank;
  /// `hooks.before_attempt` may yet write the hostfile or the key.
  bool hosts_may_be_unknown = false, follows_hook = false;

  std::string current_folder, home_folder;
  Strings environment;  ///< NAME=VALUE

  /// Empty when it is unset.
  std::string variable(const std::string& name) const {
    for (const std::string& entry : environment) {
      if (entry.starts_with(name + "=")) return entry.substr(name.size() + 1);
    }
    return {};
  }
  bool names_hosts() const { return !hosts.empty() || hostfile; }
};

}  // namespace tpurun
