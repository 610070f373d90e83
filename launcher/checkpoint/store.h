// Checkpoints on one disk, stored by content:
//
//   contents/HASH-SIZE    a file's content, once
//   lists/GENERATION-N    a Checkpoint
//   drafts/               what is being written
//
// Every call blocks. Several threads or processes may each have a Store for the same folder.
#pragma once

#include "base/file.h"
#include "launcher/checkpoint/requests.h"
#include "launcher/sync/listing.h"

namespace tpurun::checkpoint {

/// Is called as a long copy gets on. It may throw to end it.
using Progress = std::function<void()>;

class Store {
 public:
  explicit Store(std::string folder) : folder_(std::move(folder)) {}

  Response answer(const Request& request);
  Call call() {
    return [this](const Request& request) { return answer(request); };
  }

  // These throw std::system_error.
  /// It is the same for all who share the disk.
  std::string identity() const;
  /// Copies a file in.
  Content add_file(const std::string& path, const Progress& progress) const;
  std::string new_draft() const;

  std::string path_of(const Content& content) const;
  bool has(const Content& content) const;
  /// The newest first.
  std::vector<Checkpoint> checkpoints() const;
  const std::string& folder() const { return folder_; }

 private:
  Response take(const FindLacking& request) const;
  Response take(const ReadPiece& request);
  Response take(const WritePiece& request);
  Response take(const ListCheckpoints& /*request*/) const { return {.checkpoints = checkpoints()}; }
  Response take(const AddCheckpoint& request) const;
  void make_folders() const;
  void publish(Fd file, const std::string& draft, const Content& content) const;

  std::string folder_;
  /// A content stays readable through this, though newer checkpoints have displaced it.
  Fd reading_, writing_;
  Content read_content_;
  std::string draft_;
  sync::Hasher hasher_;
};

/// Gives the content that was read. Nothing is written if `to` is empty. Throws std::system_error.
Content copy_file(const std::string& from, const std::string& to, const Progress& progress);

/// The folder of the store that serves a checkpoint folder, given in full. It lies beside that, so that it is
/// on the same disk and no program stumbles over it.
std::string store_for(const std::string& folder);

}  // namespace tpurun::checkpoint
