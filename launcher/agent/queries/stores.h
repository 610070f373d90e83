// What tpurun asks of a host's store outside an attempt. Every call blocks.
#pragma once

#include "launcher/protocol/reports.h"

namespace tpurun::agent {

Report answer_visit(const AskStore& order);
Report answer_visit(const InspectStore& order);
Report answer_visit(const CleanStore& order);
Report answer_visit(const ListStored& order);

}  // namespace tpurun::agent
