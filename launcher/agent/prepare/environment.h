// A task's environment variables and the shell that runs its command.
#pragma once

#include <map>

#include "base/text.h"
#include "resolver/plan/plan.h"

namespace tpurun::agent {

class Environment {
 public:
  Environment() = default;
  explicit Environment(const Strings& entries);

  std::string get(const std::string& name) const;
  void set(const std::string& name, std::string value) { values_[name] = std::move(value); }
  void apply(const Variables& variables);
  /// Puts `folder` first in a list such as PATH.
  void prepend(const std::string& name, const std::string& folder);
  Strings entries() const;

  /// Replaces $VAR, ${VAR} and $$, and interprets nothing else.
  std::string expand(std::string_view text) const;
  /// Its full path; empty where there is none.
  std::string find_program(const std::string& name) const;
  Strings arguments_for(const Command& command) const;

 private:
  std::map<std::string, std::string> values_;
};

// What `activate` changes besides variables: the limits of `ulimit`, and the mask of `umask`.

/// This process's, as an entry for an environment.
std::string limits_entry();
/// Makes those of such an entry this process's, and removes the entry.
void adopt_limits(Strings& environment);
/// InfiniBand needs it.
void raise_locked_memory_limit();

// What every worker has with nothing installed: tpurun-ctl, libtpurun, the Python package and the hook.

/// Puts them beside the agent, where they are missing. Returns why that failed, or nothing.
std::string unpack_worker_tools(const std::string& agent_path);

/// Gives the command that runs py-spy. Blocks.
Strings unpack_spy(const std::string& agent_path);
std::string python_folder(const std::string& agent_path);
std::string library_folder(const std::string& agent_path);
void add_worker_tools(const std::string& agent_path, Environment& environment);
/// For a job that sets PYTHONPATH itself: has each Python put the hook back there.
void keep_hook(const std::string& agent_path, Environment& environment);

}  // namespace tpurun::agent
