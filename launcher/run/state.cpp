#include "launcher/run/state.h"

namespace tpurun::run {

RunRequest stop_request_for(const State& state, bool skips_grace) {
  if (state.was_held || state.verdict) return RunRequest::give_up;
  return skips_grace ? RunRequest::kill : RunRequest::stop;
}

bool has_work(const State& state, RunRequest request) {
  if (!state.outlives_owner()) return state.owes_hook && request != RunRequest::fetch;
  const bool is_open = state.phase != Phase::ended || (state.owes_hook && state.later_run.empty());
  if (request == RunRequest::attach) return is_open;
  if (request == RunRequest::fetch) return state.verdict && (is_open || state.owes_fetch);
  return request >= RunRequest::give_up ? !state.is_settled() : !state.verdict;
}

int exit_status_of(const State& state, RunRequest request) {
  if (!state.verdict) return exit_status::kHostLost;
  if (request == RunRequest::fetch) return state.owes_fetch ? exit_status::kFailed : 0;
  return ends_job(request) ? 0 : state.verdict->exit_code();
}

}  // namespace tpurun::run
