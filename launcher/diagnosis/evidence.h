// Reading a failed worker's log.
#pragma once

#include "launcher/supervisor/verdict.h"

namespace tpurun {

// Putting an exit into words, and picking the lines of a log that matter.

/// "was killed by SIGSEGV", to follow the name of a task.
std::string describe_exit(const Exited& exited);

/// What explains a failure: the last traceback or crash report, or else the last lines.
Strings lines_that_matter(std::string_view log);
/// The exception with which the log's last traceback ends; empty if other lines have long followed it.
std::string last_exception(std::string_view log);
/// What a program has printed that then exited by itself, as argparse and Hydra do; empty if it is no error.
std::string error_before_exit(std::string_view log);
/// The first line of `text`, cut to a width that suits a headline.
std::string headline_of(std::string_view text);

/// The last lines that are not blank, each cut to a width that can be shown.
Strings last_lines(std::string_view log, size_t most);

// What frameworks say when they fail, and what it means.

struct KnownMessage {
  enum class Class : uint8_t {
    cause,
    hardware,  ///< A cause for which the host is to blame.
    echo,      ///< What a process says when another has failed.
    timeout,   ///< An echo of a rank that has not come.
    mismatch,  ///< Some rank has made another call than the others.
  };
  std::string_view fragment;
  Class kind;
  std::string_view hint;
  std::string_view also;  ///< The text must hold this too.
};

/// The first entry that fits `text`; null if none does. Harmless noise has no entry.
const KnownMessage* recognise(std::string_view text);

// What mpirun says of the rank that made it give up.

/// "its rank 2 on h3 exited on signal 11 (Segmentation fault)"; empty if the log names none.
std::string child_named_in(std::string_view log);

// A job that fails for want of a file which is here, and which the sync has left out.

/// If the cause's lines miss such a file, its hint then names the rule that left the file out.
void hint_at_left_out(const Plan& plan, Finding& cause);

}  // namespace tpurun
