#pragma once

#include <vector>

#include "base/text.h"

namespace tpurun {

/// A null-terminated array, as exec takes it, that points into `strings`.
std::vector<char*> c_strings(const Strings& strings);

/// This process's variables, each as NAME=VALUE.
Strings current_environment();

/// Starts a program that outlives this one, with no terminal and no output. It gets `kept` as its descriptors
/// from 3 on.
void start_daemon(const Strings& command, const std::vector<int>& kept);
/// It changes when this machine restarts.
std::string boot_id();

/// The name that `ps` shows.
void set_process_name(const char* name);

/// Gives every signal its default action and unblocks it. Safe between fork and exec.
void reset_signals();

/// Raises the soft limit on open files to `wanted`, as far as the hard limit allows. It never lowers it.
void raise_descriptor_limit(size_t wanted);

}  // namespace tpurun
