// A checkpoint: the job's checkpoint folder as it stood on all hosts together at one moment. Hosts keep these
// on disk, so a change needs a new format in launcher/checkpoint/formats.cpp.
#pragma once

#include <compare>

#include "base/time.h"
#include "launcher/protocol/peer_address.h"
#include "launcher/protocol/written_file.h"
#include "resolver/plan/plan.h"

namespace tpurun {

/// These stand for the generation of a file that no attempt has written.
inline constexpr int64_t kByPerson = 0, kBySetup = -1;

/// A regular file, a symbolic link, or a folder. A folder's name ends with a slash, and the whole folder's is
/// empty.
struct SavedFile {
  std::string name;  ///< Within the checkpoint folder.
  uint32_t mode = 0;
  int64_t size = 0, modified = 0;
  std::string target;            ///< Only a link has one.
  std::optional<uint64_t> hash;  ///< Once its content has been read.
  int seat = 0;                  ///< Of the host that wrote it.
  Condition condition = Condition::whole;
  bool is_log = false;  ///< It stays open or only grows, as a log or a database does, so it is never torn.
  int64_t generation = kByPerson;  ///< Of the attempt that wrote it.

  bool is_same_version(const SavedFile& other) const {
    return name == other.name && size == other.size && modified == other.modified && target == other.target;
  }
  /// Every host gets such a file, even one that does without the others' shards.
  bool is_small() const { return size <= int64_t{1} << 20; }
  bool is_part_of_save() const { return generation > 0 && !is_log; }
};
using SavedFiles = std::vector<SavedFile>;

/// A name with `#` for the numbers that change from save to save, as in `step-#/rank3.pt`.
std::string slot_of(std::string_view name);
/// The folder that a file or a folder is in.
std::string folder_of(const std::string& name);
bool is_in_any(const std::string& name, const Strings& folders);

/// How a host has written the files of one slot in this attempt.
struct Writes {
  std::string slot;
  int seat = 0;
  int64_t count = 0;
  /// Where its first and its last two writes stand among all of the host's.
  int64_t first_turn = 0, previous_turn = 0, turn = 0;
  int64_t previous_modified = 0, modified = 0;
  int64_t size = -1, smallest = -1;  ///< Of the latest write, and of those before it; -1 if unknown.
  bool is_open = false;
  bool is_by_library = false;  ///< The latest write was made during one of the SaveCalls.
};

/// A rank's calls of a library function that writes a whole save. The times are those of files.
struct SaveCalls {
  int rank = 0, world = 1, seat = 0;
  int64_t returns = 0, began = 0, ended = 0;

  bool is_inside() const { return began > ended; }
  bool operator==(const SaveCalls&) const = default;
};

/// What the belief that a save is whole rests on, the weakest first.
enum class Basis : uint8_t {
  torn,      ///< It is known not to be whole.
  doubtful,  ///< It lacks what earlier saves had.
  rest,      ///< Nothing speaks against it.
  next_save,
  library,
  marker,
  success
};
/// As in the report.
const char* basis_name(Basis basis);

struct CheckpointId {
  /// When its attempt began, in milliseconds. So the later of two attempts wins, even if they shared no host.
  int64_t generation = 0;
  int64_t number = 0;
  auto operator<=>(const CheckpointId&) const = default;
};

struct Checkpoint {
  CheckpointId id;
  SavedFiles files;  ///< Several hosts may each have their own file of one name.
  SavedFiles folders;
  std::vector<Strings> holders;  ///< For each seat, the hosts that have its files, the writer first.

  Basis basis = Basis::rest;
  bool is_copied = false;  ///< As often as `checkpoints.copies` asks for.
  int64_t save = 0;        ///< It counts the saves. Checkpoints that differ only in small things share one.
  int64_t save_bytes = 0;  ///< The most that one host writes for a save.
  Time saved_at{};         ///< Since 1970.
  std::string saved_by;    ///< A run.
  Inputs inputs;           ///< Of that run.

  std::vector<Writes> writes;
  std::vector<SaveCalls> calls;
  std::vector<Writes> habit;  ///< The writes of the last attempt before this one that saved.
  int ranks = 0;

  std::string run_id;
  int64_t run_began = 0;    ///< The generation of that run's first attempt.
  int64_t lineage = 0;      ///< The generation with which its saves began. No checkpoint of another is used.
  bool is_cleared = false;  ///< A person has ended the lineage before, so an empty folder is what they want.
  std::optional<CheckpointId> instead_of;  ///< It is being tried because that one could not be resumed from.
  std::vector<CheckpointId> kept;          ///< The older ones that the stores keep beside it.

  bool is_trusted() const { return basis >= Basis::rest; }
  bool is_safe() const { return basis >= Basis::next_save && is_copied; }
  bool has_save() const { return any_of(files, &SavedFile::is_part_of_save); }
};

/// The files that one seat gets, by name: its own, and for every other name the first seat's.
SavedFiles files_for(const Checkpoint& checkpoint, int seat);

/// How a folder differs from what it was.
struct FolderChanges {
  SavedFiles written;
  Strings removed;
  Strings removed_folders;
  SavedFiles folders;
};

/// What an attempt has done to one host's folder. Its changes have all the folders that are there.
struct FolderView {
  int64_t generation = 0;
  int seat = 0;
  FolderChanges changes;
  std::vector<Writes> writes;
  std::vector<SaveCalls> calls;
  Duration quiet_for{};  ///< Since the last change to anything but a log.
  bool is_last = false;  ///< The workers have gone.
};

/// The first one's files, with what all hosts that share the folder know of them.
FolderView joined_view(const std::vector<const FolderView*>& sharers);

/// Where a host's store of checkpoints can be called.
struct StoreAddress {
  std::string host;
  std::string disk;   ///< Equal for hosts that share the folder. A spare's is empty if that is a mount.
  std::string store;  ///< Equal for those that share the store. It differs if the folder is a mount.
  PeerAddress address;
};

/// The name of a job's compile caches ends with this.
inline constexpr const char* kCacheSuffix = ".cache";

/// What a host has before an attempt.
struct Inventory {
  StoreAddress server;
  Time clock{};  ///< Since 1970.
  std::vector<Checkpoint> checkpoints;
  std::optional<FolderView> view;  ///< How the last attempt here has left the folder.
  FolderChanges edits;             ///< What a person or `setup` has done to it since.
  bool has_files = false;          ///< Any of a save.
};

/// What `status` and the report say of a checkpoint.
struct CheckpointFacts {
  Basis basis = Basis::rest;
  bool is_safe = false;
  Duration age{};
};

}  // namespace tpurun
