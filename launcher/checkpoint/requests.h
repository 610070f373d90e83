// What can be asked of a store of checkpoints, whether it is on this disk, on another host or behind a login.
#pragma once

#include <functional>
#include <variant>

#include "launcher/protocol/checkpoint.h"

namespace tpurun::checkpoint {

struct Content {
  uint64_t hash = 0;
  int64_t size = 0;
  auto operator<=>(const Content&) const = default;
};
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
  int64_t offset = 0;
};
/// The pieces come in order. With the last, the content is checked against its hash.
struct WritePiece {
  Content content;
  int64_t offset = 0;
  std::string bytes;
};
struct ListCheckpoints {};
/// It displaces the older ones that it does not keep.
struct AddCheckpoint {
  Checkpoint checkpoint;
};
using Request = std::variant<FindLacking, MakeRoom, ReadPiece, WritePiece, ListCheckpoints, AddCheckpoint>;

struct Response {
  std::string error;
  std::string bytes;
  SavedFiles lacking;
  std::vector<Checkpoint> checkpoints;  ///< The newest first.
};

/// Blocks, within a deadline.
using Call = std::function<Response(const Request&)>;

// These give what went wrong, or nothing.
using TakePiece = std::function<std::string(int64_t offset, std::string bytes)>;
std::optional<std::string> read_pieces(const Call& from, const SavedFile& file, const TakePiece& take);
std::optional<std::string> copy_content(const Call& from, const Call& to, const SavedFile& file);
std::optional<std::string> copy_lacking(const Call& from, const Call& to, const MakeRoom& wish);

}  // namespace tpurun::checkpoint
