// Every task runs under a keeper: a subreaper that stays until the task's last process is gone.
//
// That is what ties a daemon or a double fork to its worker. It is also the guard: a keeper that
// loses its agent, or whose lease the agent has not renewed, kills its tree. An agent that loses a keeper
// inherits the tree and kills it.
#pragma once

#include <sys/types.h>

#include <span>

#include "base/file.h"
#include "base/time.h"

namespace tpurun::agent {

struct Program {
  Strings arguments;
  Strings environment;
  std::string folder;
  int extra_fd = -1;  ///< Passed on as kExtraFd.
  int input_fd = -1;  ///< Its stdin, which is otherwise empty.
  /// A preempted VM's systemd sends SIGTERM and at once SIGHUP, which would end a handler before it has
  /// saved.
  bool ignores_hangup = false;
  /// The two sides of a pseudo-terminal that takes the place of its stdout's pipe.
  const Pipe* terminal = nullptr;
};
inline constexpr int kExtraFd = 19;

/// One packet on the keeper's socket, which closes once the tree is empty.
struct KeeperNews {
  enum class Kind : uint8_t { started, not_executed, reaped };
  Kind kind;
  pid_t pid;
  int value;                      ///< An errno, or a wait status.
  bool was_dead_already = false;  ///< It came to the keeper as a zombie, when the command exited.
};

/// One packet to the keeper.
struct KeeperLease {
  Duration length = kNever;  ///< It kills its tree after so long, unless it gets another.
  Time freeze_at = kNever;   ///< From then on the tree is stopped, until a later lease thaws it.
};

struct Keeper {
  pid_t pid = 0;
  Fd news, out, err;
};

/// Throws std::system_error.
Keeper start_keeper(const Program& program);

/// Lets keepers overwrite their command line, so that `pkill -f tpurun` spares those who clean up after it.
void lend_command_line(std::span<char*> arguments);

}  // namespace tpurun::agent
