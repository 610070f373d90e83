// A run's state: how it was started, where its controller stands, and what it still owes.
//
// The file is a series of entries. Each is a length (uint32), a CBOR map of the fields that have changed, and
// the word `open` or `done`. The first has all fields and the format. An entry that a crash has cut is
// ignored. Only the run's owner writes.
#pragma once

#include <map>

#include "launcher/record/report.h"
#include "launcher/run/state.h"

namespace tpurun {

/// How far a host's spool has been read.
struct SpoolCursor {
  std::string folder;
  int64_t segment = 0, offset = 0;
  std::time_t second = 0;  ///< In which the output at that place came.
};

struct VoterPlace {
  Host host;
  std::string spool;  ///< Of the first round. launcher/detached/spool.h derives the other folders from it.
};

struct Journal {
  RunFacts run;  ///< Without what `facts` takes from the state.
  run::State state;

  // How it was started. The first release did not keep that for a run that had ended.
  Strings arguments;  ///< tpurun's own.
  std::string folder, spec_text;
  uint64_t folder_inode = 0;  ///< By which the folder is known again under another name.
  /// If it repeats the run that those arguments started, the ones that replace their files and console flags.
  std::optional<Strings> rerun_arguments;
  std::vector<DataSet> repeated_data;    ///< What that run had.
  std::string first_snapshot, snapshot;  ///< The ids of the first attempt's code and of the latest's.
  std::string queue_place;               ///< In this machine's line.
  /// The machine that has the run, unless that is this one; and on either, the project's folder.
  std::string via_host, via_root;

  Plan plan;                           ///< Only how to reach the hosts, and where the files lie.
  std::vector<Finding> warnings;       ///< Those that no supervisor knows of.
  HostFiles outputs, earlier_outputs;  ///< Of the latest attempt that wrote any, and of those before it.
  bool awaits_fetch = false;           ///< The hosts may have the only copy of some output.

  // Where the hosts of a detached attempt keep their records, and how far those have been read.
  std::vector<VoterPlace> voters;
  size_t round = 0;
  std::vector<SpoolCursor> spools;
  int64_t events_read = 0;
  std::map<TaskId, int64_t> gaps;  ///< How far each log is behind its worker's own count.
  Strings loans;                   ///< Which hosts have been lent keys that run out.
  bool has_remains = false;        ///< A host that could not be reached may still have its spool.

  size_t earlier_attempts() const { return state.history.verdicts.size(); }
  RunFacts facts() const;
};

/// Of any format. Throws UsageError if that is a later release's.
Journal load_journal(const std::string& directory);
/// The same, but it also throws if the journal does not say how the run was started.
Journal require_journal(const std::string& directory);
/// Nothing for a run that has ended and owes no hook, which is quick to tell.
std::optional<Journal> load_unsettled_journal(const std::string& directory);
/// From one CBOR map.
std::optional<Journal> decode_journal(const std::string& bytes);

class JournalWriter {
 public:
  explicit JournalWriter(std::string directory) : directory_(std::move(directory)) {}

  /// Appends what has changed. The state of a run that owes something outlasts a power cut. False, with the
  /// reason in errno, if it cannot be written.
  bool commit(const Journal& journal);

 private:
  std::string directory_;
  Fd file_;
  std::map<std::string, std::string> written_;  ///< Each field's bytes.
};

/// The runs that need nothing of their hosts any more, though one that was down may not have heard so.
Strings list_settled_runs();
void note_settled_run(const std::string& run_id);

// What the hosts of a detached run store, in a form that does not depend on tpurun's version.
std::string encode_ending(const Ending& ending);
std::optional<Ending> decode_ending(const std::string& bytes);
std::string encode_ledger(const run::Ledger& ledger);
std::optional<run::Ledger> decode_ledger(const std::string& bytes);

// All that is kept for the first two releases: reading the runs that they have stored, and stopping those
// that they have left running.

/// For a directory that has no journal. It changes nothing there.
Journal migrate_run(const std::string& directory);
bool has_earlier_format(const std::string& directory);
/// Once a journal has taken their place.
void remove_earlier_formats(const std::string& directory);

/// Their owners take requests as signals. It does nothing to one of this release.
void signal_earlier_release(const std::string& folder, RunRequest request);

}  // namespace tpurun
