// A checkpoint: the job's checkpoint folder as it stood on all hosts together, at a moment when a save was
// complete. Hosts keep these on disk, so a change needs a new name for their store.
#pragma once

#include <compare>
#include <optional>

#include "base/text.h"
#include "base/time.h"
#include "launcher/protocol/peer_address.h"
#include "launcher/protocol/written_file.h"

namespace tpurun {

/// A regular file or a symbolic link.
struct SavedFile {
  std::string name;  ///< Within the folder.
  uint32_t mode = 0;
  int64_t size = 0, modified = 0;
  std::string target;            ///< Only a link has one.
  std::optional<uint64_t> hash;  ///< Once its content is in a store.
  int seat = 0;                  ///< Of the host that wrote it.
  Condition condition = Condition::whole;

  bool is_same_version(const SavedFile& other) const {
    return name == other.name && size == other.size && modified == other.modified && target == other.target;
  }
};
using SavedFiles = std::vector<SavedFile>;

/// A name with `#` for the numbers that change from save to save, as in `step-#/rank3.pt`.
std::string slot_of(std::string_view name);
/// The same with `#` for the numbers of ranks and shards too, as in `step-#/rank#.pt`.
std::string family_of(std::string_view slot);

/// How often a host has written the files of one slot.
struct Writes {
  std::string slot;
  int64_t count = 0;
  int seat = 0;
};

struct CheckpointId {
  int64_t generation =
      0;  ///< It grows with each attempt, so that one that was cut off cannot outbid a later one.
  int64_t number = 0;
  auto operator<=>(const CheckpointId&) const = default;
};

struct Checkpoint {
  CheckpointId id;
  std::string run_id;
  Time saved_at{};  ///< Since 1970.
  bool has_folder = false;
  SavedFiles files;              ///< Several hosts may each have their own file of one name.
  std::vector<Writes> shape;     ///< What its save wrote, and with a count of 0 what earlier ones did.
  int ranks = 0;                 ///< Of the job that had that shape.
  std::vector<Strings> holders;  ///< For each seat, the hosts that got its files.
};

/// The files that one seat gets: its own, and for every other name the first seat's.
SavedFiles files_for(const Checkpoint& checkpoint, int seat);

/// How a folder differs from what it was.
struct FolderChanges {
  SavedFiles written;
  Strings removed;
  Strings removed_folders;  ///< Each ends with a slash, and the whole folder is the empty name.
};

/// Where a host's store of checkpoints can be called.
struct Depot {
  std::string host;
  std::string disk;  ///< Equal for hosts that share the folder.
  PeerAddress address;
};

/// What a host has before an attempt.
struct Holdings {
  Depot depot;
  Time clock{};  ///< Since 1970.
  std::vector<Checkpoint> checkpoints;
  bool has_folder = false;
  /// What a person or `setup` has done to the folder, since the attempt that ended with `edited_since`.
  FolderChanges edits;
  CheckpointId edited_since;
};

}  // namespace tpurun
