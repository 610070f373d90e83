// What the attempts of a run have written, and what of it has not reached this machine.
#pragma once

#include "launcher/run/steps.h"
#include "launcher/supervisor/written.h"

namespace tpurun::run {

/// Notes which outputs count as written from now on, and which unfetched files have been found again or
/// written anew. Those in the folder `checkpoints` have been restored, or else were of no more use.
void note_files(History& history, const HostFiles& files, const Strings& recovered,
                const std::string& checkpoints = {});
/// `until` is what it waits for, if not just the outputs.
std::string describe_held_hook(const std::string& run_id, const std::string& until = {});
std::string describe_skipped_hook(const std::string& run_id, const std::string& later_run);
inline std::string describe_owed_hook(const std::string& run_id, const std::string& later_run) {
  return later_run.empty() ? describe_held_hook(run_id) : describe_skipped_hook(run_id, later_run);
}
Finding describe_hook(const char* name, const HookEnded& hook, const Plan& plan);
/// `unfetched` must not be empty.
Finding describe_loss(const HostFiles& unfetched, const std::string& run_id);

}  // namespace tpurun::run
