// What can be asked of a store of checkpoints, whether it is on this disk, on another host or behind a login.
#pragma once

#include <variant>

#include "launcher/protocol/checkpoint.h"
#include "launcher/sync/listing.h"

namespace tpurun::checkpoint {

using sync::Content;
inline Content content_of(const SavedFile& file) { return {file.hash.value_or(0), file.size}; }
/// One file for each content. Links have none, and nor have files that were never read.
SavedFiles with_distinct_contents(const SavedFiles& files);

/// Which of these files it cannot give, from its copies or from the job's folder.
struct FindLacking {
  SavedFiles files;
};
/// Which of these files it has no copy of. It is an error if those would not leave room for two saves.
struct MakeRoom {
  SavedFiles files;
  int64_t save_bytes = 0;
};
struct ReadPiece {
  SavedFile file;
  int64_t offset = 0, size = 0;
};
/// The pieces come in order. With the last, the content is checked against its hash.
struct WritePiece {
  SavedFile file;
  int64_t offset = 0;
  std::string bytes;
};
struct ListCheckpoints {};
/// It displaces the older ones that it does not keep.
struct AddCheckpoint {
  Checkpoint checkpoint;
};
/// Write into a plain file of the store's folder, which mirrors one that grows on the caller's host.
struct MirrorFile {
  std::string name;
  uint64_t offset = 0;
  std::string bytes;
  std::string obsolete;  ///< A file that it displaces.
};
using Request =
    std::variant<FindLacking, MakeRoom, ReadPiece, WritePiece, ListCheckpoints, AddCheckpoint, MirrorFile>;

struct Response {
  std::string error;
  std::string bytes;
  SavedFiles lacking;
  std::vector<Checkpoint> checkpoints;  ///< The newest first.
};

/// Gives the response. It blocks, within a deadline. Those of one Call must be awaited in order.
using Pending = std::function<Response()>;
/// It does not wait, so that several requests can be under way.
using Call = std::function<Pending(Request)>;

// These give what went wrong, or nothing.
/// Each piece goes to `to` as a WritePiece.
std::optional<std::string> copy_contents(const Call& from, const Call& to, const SavedFiles& files);
std::optional<std::string> copy_lacking(const Call& from, const Call& to, const MakeRoom& wish);

}  // namespace tpurun::checkpoint
