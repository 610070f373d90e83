// Checkpoints on one disk, stored by content:
//
//   contents/HASH-SIZE    a file's content, once
//   lists/GENERATION-N    a Checkpoint
//   drafts/               what is being written
//   records/HOST          a FolderRecord, whose date is when its agent last lived
//   aside/N/              what a restore has taken out of the folder; aside/N.torn names the stumps in it
//
// Every call blocks. Several threads or processes may each have a Store for the same folder.
#pragma once

#include "launcher/checkpoint/requests.h"

namespace tpurun::checkpoint {

using sync::copy_file, sync::create_file, sync::Progress;

/// The copies of other hosts' outputs and spools give way when a disk has less free.
inline constexpr int64_t kLeastRoomBesideCopies = int64_t{512} << 20;

using FreeBytes = std::function<int64_t(const std::string& path)>;

class Store {
 public:
  /// A file that it has no copy of can still be read from `job_folder`, if there is one.
  explicit Store(std::string folder, std::string job_folder = {}, FreeBytes free_bytes = free_bytes_at)
      : folder_(std::move(folder)), job_folder_(std::move(job_folder)), free_bytes_(std::move(free_bytes)) {}

  Response answer(const Request& request);
  Call call() {
    return [this](Request request) -> Pending {
      return [this, asked = std::move(request)] { return answer(asked); };
    };
  }

  // These throw std::system_error.
  /// It is the same for all who share the disk.
  std::string identity() const;
  std::string new_draft() const;
  /// It displaces nothing.
  void write_list(const Checkpoint& checkpoint) const;
  /// Makes a draft a content, once it has reached the disk.
  void publish(const std::string& draft, const Content& content) const;

  std::string path_of(const Content& content) const { return contents_.path_of(content); }
  bool has(const Content& content) const { return contents_.has(content); }
  /// Where the file can be read: its copy, or else the file itself. Empty if it is nowhere.
  std::string locate(const SavedFile& file) const;
  /// The newest first.
  std::vector<Checkpoint> checkpoints() const;
  const std::string& folder() const { return folder_; }
  int64_t free_bytes() const { return free_bytes_(folder_); }
  /// Drops copies, the oldest first, until so much is free. Those of `spared` stay.
  void give_way(int64_t wanted, const SavedFiles& spared = {}) const;
  /// The size of what that could drop.
  int64_t droppable_bytes(const SavedFiles& spared) const;
  void remove_drafts() const;

 private:
  Response take(const FindLacking& request) const;
  Response take(const MakeRoom& request) const;
  Response take(const ReadPiece& request);
  Response take(const WritePiece& request);
  Response take(const ListCheckpoints& /*request*/) const { return {.checkpoints = checkpoints()}; }
  Response take(const AddCheckpoint& request) const;
  Response take(const MirrorFile& request) const;
  void lay_out() const;
  void remove_stumps() const;

  std::string folder_, job_folder_;
  sync::ContentStore contents_{folder_ + "/contents"};
  FreeBytes free_bytes_;
  /// A content stays readable through this, though newer checkpoints have displaced it.
  Fd reading_, writing_;
  SavedFile read_file_;
  std::string draft_;
  sync::Hasher hasher_;
};

/// The folder of the store that serves a checkpoint folder, given in full. It lies beside that, so that it is
/// on the same disk and no program stumbles over it.
std::string store_for(const std::string& folder);

// The records in a store as bytes. Those of format 2 are migrated as they are read.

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
