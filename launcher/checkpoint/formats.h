// The records in a store as bytes. Those of format 2 are migrated as they are read.
#pragma once

#include "launcher/protocol/checkpoint.h"

namespace tpurun::checkpoint {

/// What a host knows of its folder during an attempt, and after it.
struct FolderRecord {
  enum class Stage : uint8_t { restoring, in_use, left };
  Stage stage = Stage::restoring;
  std::string boot;   ///< It changes when the host restarts.
  SavedFiles placed;  ///< What the folder held when the workers started, by name.
  FolderView view;
};

std::string encode_list(const Checkpoint& checkpoint);
std::optional<Checkpoint> decode_list(const std::string& bytes);
std::string encode_record(const FolderRecord& record);
std::optional<FolderRecord> decode_record(const std::string& bytes);
/// Format 2 has one record for the whole store, which only says what was there at the end. `present` stands
/// in for that if the attempt did not end in order.
std::optional<FolderRecord> migrate_record(const std::string& bytes, const Checkpoint& newest,
                                           const SavedFiles& present);

}  // namespace tpurun::checkpoint
