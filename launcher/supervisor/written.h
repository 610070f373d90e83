// What an attempt has written, as its verdict shows it.
#pragma once

#include "launcher/supervisor/verdict.h"

namespace tpurun {

/// The attempt's files, each of them whole or unfinished. What is left of saves that the chief has deleted is
/// not among them.
HostFiles files_of(const Plan& plan, const Ending& ending);

}  // namespace tpurun
