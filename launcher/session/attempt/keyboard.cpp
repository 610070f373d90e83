#include "launcher/session/attempt/keyboard.h"

#include <sys/ioctl.h>

namespace tpurun {

bool Keyboard::is_there() { return isatty(STDOUT_FILENO) == 1 && tcgetpgrp(STDIN_FILENO) == getpgrp(); }

Keyboard::Keyboard() {
  tcgetattr(STDIN_FILENO, &usual_);
  termios direct = usual_;
  direct.c_lflag &= ~tcflag_t{ICANON | ECHO};
  direct.c_cc[VMIN] = 1;
  direct.c_cc[VTIME] = 0;
  tcsetattr(STDIN_FILENO, TCSANOW, &direct);
}

Keyboard::~Keyboard() {
  // From the background, that would stop tpurun.
  if (is_there()) tcsetattr(STDIN_FILENO, TCSANOW, &usual_);
}

TerminalShape Keyboard::shape() {
  winsize size{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  return {size.ws_row, size.ws_col};
}

}  // namespace tpurun
