// What decides the weights that a run trains, so that it can tell when it resumes those of another.
#pragma once

#include "launcher/sync/source_tree.h"

namespace tpurun {

/// `code` is null without `sync`. Forwarded variables are left out, since no trace of them may be stored.
Inputs inputs_of(const Plan& plan, const sync::SourceTree* code);

}  // namespace tpurun
