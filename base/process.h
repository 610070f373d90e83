#pragma once

#include <vector>

#include "base/text.h"

namespace tpurun {

/// A null-terminated array, as exec takes it, that points into `strings`.
std::vector<char*> c_strings(const Strings& strings);

/// This process's variables, each as NAME=VALUE.
Strings current_environment();

/// Gives every signal its default action and unblocks it. Safe between fork and exec.
void reset_signals();

/// Raises the soft limit on open files to `wanted`, as far as the hard limit allows. It never lowers it.
void raise_descriptor_limit(size_t wanted);

}  // namespace tpurun
