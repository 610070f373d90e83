// All that the controller knows of a run. It is part of the journal, so any tpurun can go on from it.
#pragma once

#include "launcher/run/history.h"

namespace tpurun::run {

/// Journals store these numbers, so new ones go last.
enum class Phase : uint8_t {
  queued,
  starting,    ///< Before an attempt, or between two.
  supervised,  ///< By the run's owner. The workers end with it.
  replicated,  ///< The same, but the hosts go on if the owner falls silent.
  detached,    ///< The hosts supervise the attempt.
  fetching,    ///< The attempt has ended, and its outputs are not all here.
  ended,
};

/// Of a host that has outputs which are not here.
struct Silence {
  std::string host;
  Duration length{};
  Time noted_at{};
};

struct State {
  Phase phase = Phase::starting;
  bool is_detached = false;   ///< The run does not end with its owner.
  bool has_had_turn = false;  ///< It may have used the hosts.
  History history;
  Time origin{};                   ///< When the latest attempt began.
  Strings hosts_taken;             ///< From the queue, by their seats.
  std::optional<Ending> ending;    ///< The latest attempt's own.
  std::optional<Verdict> verdict;  ///< As the report has it. Outputs that are missing spoil a success.

  // What the run owes.
  std::optional<RunRequest> stop;
  bool owes_fetch = false, owes_hook = false;

  // Why that has not been done.
  std::string trouble;
  std::vector<Silence> silences;
  bool was_held = false;  ///< The user has been told that the outputs are only on the hosts.
  std::string later_run;  ///< It has used the hosts since, so the hook only runs when it is asked for.

  /// Keeps the strongest request to end the job.
  void note(RunRequest request) {
    if (ends_job(request)) stop = std::max(stop.value_or(request), request);
  }
  bool gives_up() const { return stop >= RunRequest::give_up; }
  bool may_be_on_hosts() const { return phase == Phase::replicated || phase == Phase::detached; }
  bool outlives_owner() const { return is_detached || phase >= Phase::replicated; }
  bool is_settled() const { return phase == Phase::ended && !owes_hook; }
};

/// Whether it takes the hosts to tell how the job stands.
inline bool is_with_hosts(const State& state, bool has_owner) {
  return state.phase == Phase::detached || (state.phase == Phase::replicated && !has_owner);
}
/// What `tpurun stop` asks for. Ending a job is not giving up its outputs, so that takes a second stop.
RunRequest stop_request_for(const State& state, bool skips_grace);
/// Whether a run that has no owner needs one for this request.
bool has_work(const State& state, RunRequest request);
/// Of the command that has made this request, once the run has come to rest.
int exit_status_of(const State& state, RunRequest request);

}  // namespace tpurun::run
