// Which of a task's processes get a signal, so that a program that handles it can save its work.
#pragma once

#include <sys/types.h>

#include "base/lists.h"

namespace tpurun::agent {

struct Candidate {
  pid_t pid = 0, parent = 0;
  bool handles = false;
  bool is_shell = false;
  /// Its script does not wait for it: it has a `&`, or takes the script's output.
  bool is_in_background = false;
  bool has_had_it = false;  ///< To many programs a second SIGTERM means that there is no time to save.
};
/// With parents before their children.
using Candidates = std::vector<Candidate>;

/// The processes that handle the signal, and are below no other that does.
std::vector<pid_t> topmost_handlers(const Candidates& tree);

/// Stopping goes in waves. The next begins once all that are awaited have exited.
struct Wave {
  std::vector<pid_t> recipients;
  std::vector<pid_t> awaited;  ///< None in the last wave.
  std::vector<pid_t> paused;   ///< Shells that are stopped until the next wave.
};

/// The topmost handlers of SIGTERM come first, and their data loaders, pipes and parents live on meanwhile.
Wave next_wave(const Candidates& tree);

}  // namespace tpurun::agent
