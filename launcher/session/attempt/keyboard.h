// The terminal of a person who types into a worker, as for pdb.
#pragma once

#include <termios.h>

#include "base/file.h"
#include "launcher/protocol/orders.h"

namespace tpurun {

/// While it lives, each key is read at once and is not echoed, since the worker's own terminal does that.
/// Ctrl-C still goes to tpurun.
class Keyboard : Pinned {
 public:
  /// Whether tpurun's stdin and stdout are a terminal on which it is in the foreground.
  static bool is_there();

  Keyboard();
  ~Keyboard();

  static TerminalShape shape();

 private:
  termios usual_{};
};

}  // namespace tpurun
