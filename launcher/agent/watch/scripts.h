// What a script's text shows of it. This only looks for words, so where in doubt the script is trusted.
#pragma once

#include <sys/types.h>

#include "base/text.h"

namespace tpurun::agent {

/// How a shell was started. It may have gone by the time that its text is wanted.
struct ShellCall {
  Strings arguments;
  std::string folder;
  bool operator==(const ShellCall&) const = default;
};
ShellCall read_shell_call(pid_t pid);

struct Script {
  std::string text;  ///< Without comments, and with continued lines joined. Empty if it cannot be read.
  bool has_pipefail = false;
};
/// It reads the disk.
Script read_script(const ShellCall& call);
Script parse_script(std::string_view text);

/// The shells above a Python.
struct Ancestry {
  std::string program;           ///< The Python's script or module, as the text is likely to name it.
  std::vector<ShellCall> inner;  ///< They write to its stdout too, and so get its status.
  std::optional<ShellCall> pipeline_owner;
};
Ancestry read_ancestry(pid_t python, pid_t keeper);

/// Whether the script goes on after a failure of `program`, on purpose.
bool handles_failure(const Script& script, const std::string& program);
/// Whether the script, which has `program` in a pipeline, cannot have seen its status.
bool hides_failure(const Script& script, const std::string& program);
bool is_failure_handled(const Ancestry& ancestry);
bool is_failure_hidden(const Ancestry& ancestry);

/// Whether it may replace its shell by another program than a Python. That loses its privileges if it is
/// traced.
bool may_exec(const Script& script);
/// Whether the command, or a script that it names, sets PYTHONPATH.
bool sets_python_path(const Strings& arguments, const std::string& folder);

}  // namespace tpurun::agent
