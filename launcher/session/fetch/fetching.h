// Bringing a run's files home. A file appears whole or not at all.
#pragma once

#include "launcher/record/journal.h"
#include "launcher/run/steps.h"
#include "launcher/session/hosts/host_group.h"

namespace tpurun {

// Copying files from the hosts into drafts on this machine.

struct Download {
  std::string host;
  WrittenFile file;
  std::string draft;             ///< What it holds already is not copied again.
  bool may_change = false;       ///< The job is writing it, so whatever is there will do.
  std::optional<uint64_t> hash;  ///< Of a copy in a store, which has a date of its own.

  int64_t bytes = 0;
  bool is_complete = false;
  std::optional<uint64_t> found_hash;  ///< If all of it has come in one go.
  std::string error;                   ///< Why it is not.
  bool is_cut = false;                 ///< Only the connection is at fault, so the draft is worth keeping.
  bool is_gone = false;                ///< The host no longer has it.
};

/// From all hosts at once. A host that drops out is called again for `timeouts.host`. Blocks; throws
/// Interrupted.
void download_all(const Plan& plan, Fleet& fleet, const std::vector<Download*>& downloads, const Say& say);

/// Adds to the run's list of what it has made. After its last attempt, this reads the hashes that are
/// missing.
void note_made_files(const std::string& run_directory, const MadeFiles& news, bool is_last);

/// The date of a failed run's outputs. It is in 1980, the earliest that a zip file can hold.
inline constexpr int64_t kLongAgo = 315'619'200'000'000'000;

class Lender;

struct FetchOptions {
  bool is_asked_for = false;  ///< By `tpurun fetch`.
  Strings paths;              ///< What was asked for in place of the outputs.
  std::string folder;         ///< It takes the place of every local folder that the spec names.
  bool is_live = false;       ///< The job is still writing its unfinished files.
  std::string via_root;       ///< Behind `--via`, the project's folder.
  Lender* lender = nullptr;   ///< The run's own, which renews the keys that it lends.
};

/// Whether a pattern of `outputs`, or a path that was asked for, names the file.
bool is_asked_for(const std::string& pattern, const std::string& name);

/// Blocks; throws Interrupted.
run::Fetched fetch_files(const Plan& plan, const std::string& run_directory, const run::Fetch& order,
                         Fleet& fleet, const Say& say, const FetchOptions& options = {});

// What `tpurun fetch` brings: the files of a run that is live or has ended, without disturbing it.

/// Gives what went wrong. Blocks; throws UsageError and Interrupted.
std::optional<Finding> collect_files(const std::string& run_directory, FetchOptions options, Fleet& fleet,
                                     const Say& say);

/// For a run whose end no supervisor has seen: adds what the hosts say that it has written, and those that do
/// not answer.
void list_written_files(Journal journal, Fleet& fleet, run::Fetch& order);

// The stores of checkpoints on a plan's hosts, outside an attempt. Every call blocks, and throws Interrupted.

inline StorePlace store_place_of(const Plan& plan) { return {plan.workdir, plan.checkpoints.path}; }
/// A file of the run's newest checkpoint, or of the newest copy of a host's outputs.
struct SurvivingFile {
  StoredFile stored;
  std::string holder;  ///< Empty if no host that answers has it.
};
struct Survivals {
  std::vector<SurvivingFile> files;
  Strings reached;
};
Survivals find_surviving_files(const Plan& plan, const std::string& run_id, const Strings& silent,
                               bool with_checkpoint, Fleet& fleet);

struct Cleaning {
  int64_t bytes = 0;
  bool keeps_copies = false;
  Strings troubles;
};
/// Frees what has been set aside. The copies go too with `frees_copies`, or once the folder has been emptied.
Cleaning clean_stores(const Plan& plan, bool frees_copies, Fleet& fleet);
/// The part of that which is on this machine. Gives its size.
int64_t clean_here_copy(const Plan& plan, bool frees_copies);

}  // namespace tpurun
