// The kinds of cause and of warning. Reports and stored runs hold their names, so a name never changes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tpurun {

// clang-format off
#define TPURUN_PROBLEMS(X) \
  X(none) \
  /* A worker's work has failed. */ \
  X(exit) X(signal) X(exception) X(oom) X(service) X(left_early) X(terminated) X(mpi_abort) \
  X(mpi_no_finalize) X(mpi_unserved) X(output_missing) X(output_unfetched) X(device_unused) \
  X(no_evidence) X(mismatch) X(failing_line) X(hardware) \
  /* The job does not get on. */ \
  X(stall) X(finish_limit) X(job_timeout) X(mesh_wait) X(hung_shutdown) X(master_missing) X(master_gone) \
  X(rank_missing) X(firewalled) X(collective_timeout) \
  /* It was ended from outside. */ \
  X(interrupted) X(killed) X(cancelled) X(host_lost) X(agent_gone) X(away) X(protocol) X(preempted) X(maintenance) \
  /* A host cannot be reached. */ \
  X(unknown_host) X(refused) X(unreachable) X(unreachable_chief) X(connect_timeout) X(dropped) \
  X(key_rejected) X(key_unprotected) X(host_key_changed) X(host_key_unknown) X(ssh) X(ssh_config) \
  X(transport) X(no_agent) X(architecture) X(no_room) X(container) \
  /* A host cannot be made ready. */ \
  X(spec) X(system) X(hook) X(sync) X(sync_conflict) X(output_conflict) X(workdir) X(setup) \
  X(activate) X(port) X(queue_timeout) X(checkpoint) X(checkpoint_lost) \
  X(bucket) X(bucket_unreachable) X(bucket_in_use) X(data) \
  X(no_device) X(device_held) X(version) X(too_many_ranks) X(disk) X(shared_memory) X(clock) X(stray) \
  /* Schedulers. */ \
  X(kubernetes) X(no_machines) \
  /* Google's services. */ \
  X(api_error) X(api_disabled) X(api_unreachable) X(credentials) X(gcloud_config) X(iap) X(no_libcurl) \
  X(no_project) X(not_a_tpu_vm) X(os_login) X(tpu_address) X(tpu_ambiguous) X(tpu_deleted) X(tpu_failed) \
  X(tpu_not_found) X(tpu_not_ready) X(tpu_permission) X(tpu_preempted) X(tpu_runtime) X(tpu_slices) \
  X(tpu_stopped) X(tpu_subset) X(tpu_topology) X(tpu_unhealthy) X(tpu_workers) X(tpu_zone) \
  /* These are only ever warnings. */ \
  X(accelerator_unused) X(accelerators_idle) X(crash_passed_over) X(device_unknown) X(failed_after_done) \
  X(idle) X(launcher_flags) X(leftover) X(logs_dropped) X(logs_incomplete) X(never_met) X(not_detached) \
  X(silent) X(straggler) X(sync_kept) X(unconfirmed_stop) X(unkillable) X(unseen_work) \
  X(dangling_link) X(file_replaced) X(link_left_out) X(no_snapshot) X(output_unfinished) \
  X(checkpoint_torn) X(checkpoint_unsafe) X(checkpoint_resumed) X(spare) X(hang) X(slow_link) X(line_ends)
// clang-format on

#define TPURUN_ENUMERATOR(name) name,
enum class Problem : uint8_t { TPURUN_PROBLEMS(TPURUN_ENUMERATOR) };
#undef TPURUN_ENUMERATOR

/// The enumerator with hyphens, as in "host-lost". It is empty for `none`.
std::string problem_name(Problem problem);
/// `none` for a name that this release does not know.
Problem problem_named(std::string_view name);

}  // namespace tpurun
