// A shell over libssh2, driven by the event loop. It costs a fraction of an ssh process.
#pragma once

#include "launcher/transport/access.h"
#include "launcher/transport/event_loop.h"
#include "launcher/transport/shell.h"

namespace tpurun {

/// `connect_patience` bounds the TCP connection alone.
std::shared_ptr<Shell> open_libssh2_shell(EventLoop& loop, std::shared_ptr<Access> access,
                                          Duration connect_patience);

}  // namespace tpurun
