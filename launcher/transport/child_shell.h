// A shell that a program of this machine gives: sh itself, ssh, or the user's own transport command.
#pragma once

#include "base/text.h"
#include "launcher/transport/event_loop.h"
#include "launcher/transport/shell.h"

namespace tpurun {

/// Explains the program's end from its exit code and its stderr.
using ExplainExit = std::function<Failure(int exit_code, std::string_view errors)>;

/// Throws std::system_error.
std::shared_ptr<Shell> open_child_shell(EventLoop& loop, const Strings& arguments, bool may_prompt,
                                        ExplainExit explain);

}  // namespace tpurun
