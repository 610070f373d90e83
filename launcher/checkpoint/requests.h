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
using Contents = std::vector<Content>;

/// Each content once. Links have none.
Contents contents_of(const SavedFiles& files);

struct FindLacking {
  Contents contents;
};
struct ReadPiece {
  Content content;
  int64_t offset = 0;
};
/// The pieces come in order. With the last, the content is checked against its hash.
struct WritePiece {
  Content content;
  int64_t offset = 0;
  std::string bytes;
};
struct ListCheckpoints {};
/// The store keeps the newest two, and the contents that they need.
struct AddCheckpoint {
  Checkpoint checkpoint;
  bool is_only = false;
};
using Request = std::variant<FindLacking, ReadPiece, WritePiece, ListCheckpoints, AddCheckpoint>;

struct Response {
  std::string error;
  std::string bytes;
  Contents lacking;
  std::vector<Checkpoint> checkpoints;  ///< The newest first.
};

/// Blocks, within a deadline.
using Call = std::function<Response(const Request&)>;

/// These give what went wrong, or nothing.
std::optional<std::string> copy_content(const Call& from, const Call& to, const Content& content);
std::optional<std::string> copy_lacking(const Call& from, const Call& to, const Contents& contents);

}  // namespace tpurun::checkpoint
