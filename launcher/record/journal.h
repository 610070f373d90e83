// What a run keeps so that a later tpurun can take it up, fetch from it, repeat it or remove it.
#pragma once

#include <map>

#include "launcher/record/report.h"

namespace tpurun {

/// How far a host's spool has been read.
struct SpoolCursor {
  std::string folder;
  int64_t segment = 0, offset = 0;
};

/// A host whose voter may restart a detached run.
struct VoterPlace {
  Host host;
  std::string spool;  ///< Of the first round. launcher/detached/spool.h derives the other folders from it.
};

struct RunState {
  using History = run::History;
  using Roster = run::Roster;

  RunFacts run;
  Strings arguments;  ///< tpurun's own.
  std::string folder, spec_text;
  uint64_t folder_inode = 0;  ///< By which the folder is known again under another name.
  /// If it repeats the run that those arguments started, the ones that replace their files and console flags.
  std::optional<Strings> rerun_arguments;
  std::string first_snapshot, snapshot;  ///< The ids of the first attempt's code and of the latest's.
  std::vector<Finding> warnings;         ///< Those that no supervisor knows of.
  std::vector<int> outputs_written;
  HostFiles outputs, earlier_outputs;  ///< Of the latest attempt that wrote any, and of those before it.
  HostFiles unfetched;
  bool awaits_fetch = false;  ///< The hosts may have the only copy of some output.
  Duration hook_time{};
  Duration origin{};  ///< When in the run this attempt began.
  Roster roster;
  std::optional<size_t> step_back;
  std::vector<run::Silence> silences;
  bool was_held = false, owes_hook = false;
  bool has_remains = false;  ///< A host that could not be reached may still have its spool.

  bool is_handed_over = false;  ///< Otherwise the replica only follows.
  Plan plan;                    ///< Only how to reach the hosts, which TPU they are, and where the files lie.
  std::vector<SpoolCursor> spools;
  int64_t events_read = 0;
  std::map<TaskId, int64_t> gaps;  ///< How far each log is behind its worker's own count.
  std::optional<Ending> result;    ///< Once the spools have been read to the end.
  std::vector<VoterPlace> voters;
  size_t round = 0;         ///< Whose spools those are.
  std::string queue_place;  ///< In this machine's line.
  Strings queue_hosts;      ///< Those that it has taken.

  History history() const {
    return {run.earlier_attempts, outputs_written, hook_time, unfetched, roster,
            run.stints,           step_back,       silences,  was_held};
  }
  void adopt(const History& history);
};

/// Every run has this file, unless an earlier release started it.
bool save_state(const std::string& directory, const RunState& state);
std::optional<RunState> load_state(const std::string& directory);
/// Throws UsageError if it has none.
RunState require_state(const std::string& directory);

/// The same as the file `detached`, which only exists while the run may go on without tpurun.
bool save_detachment(const std::string& directory, const RunState& detachment);
/// Nothing if the run has none.
std::optional<RunState> load_detachment(const std::string& directory);

/// The same as the file `run.owed`, which exists while a run that has ended still lacks outputs. Its `result`
/// is how the job itself has ended.
bool save_debt(const std::string& directory, const RunState& debt);
std::optional<RunState> load_debt(const std::string& directory);

/// The runs that need no fetch, though a host that was down may still claim so.
Strings list_settled_runs();
void note_settled_run(const std::string& run_id);

/// The replica's result, in a form that does not depend on tpurun's version.
std::string encode_ending(const Ending& ending);
std::optional<Ending> decode_ending(const std::string& bytes);
std::string encode_ledger(const run::Ledger& ledger);
std::optional<run::Ledger> decode_ledger(const std::string& bytes);

}  // namespace tpurun
