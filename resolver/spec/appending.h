// `--append`: where in the spec's command the added words go.
#pragma once

#include "resolver/spec/spec.h"

namespace tpurun {

/// Refuses a command whose end would drop the words, since a sweep would then run one variant many times.
void append_words(const Strings& words, Spec& spec, Diagnostics& diagnostics);

}  // namespace tpurun
