// Copying the checkpoint folder into the stores while the job goes on writing. Every call blocks.
#pragma once

#include "launcher/agent/checkpoints/save_watch.h"

namespace tpurun::agent {

/// Gives a call to another host's store.
using CallStore = std::function<checkpoint::Call(const StoreAddress&)>;

/// The folder at one moment. Small files have been read and others opened, so the job can replace them.
struct FrozenFolder {
  struct File {
    int64_t serial = 0;
    std::optional<std::string> bytes;
    std::shared_ptr<Fd> handle;
  };
  FolderView view;
  SavedFiles inherited;
  std::map<std::string, File> files;  ///< By name.
};

class Copier {
 public:
  explicit Copier(CheckpointFolder folder) : folder_(std::move(folder)) {}

  /// Nothing if a save's file is open, or the folder changes meanwhile. It must not run beside `keep`.
  std::optional<FrozenFolder> freeze(SaveWatch& watch, const JobNews& news, const KeepSave& order) const;
  /// Throws std::system_error.
  CheckpointDone keep(FrozenFolder frozen, const KeepSave& order, const CallStore& call_store,
                      const checkpoint::Progress& progress);

 private:
  struct Known {
    int64_t serial = 0;
    SavedFile file;
  };
  const SavedFile* find_known(const SavedFile& file, int64_t serial) const;
  bool read_saved(SavedFile& file, const FrozenFolder::File& frozen, bool stores,
                  const checkpoint::Progress& progress) const;
  bool read_log(SavedFile& file, bool stores, const checkpoint::Progress& progress) const;

  CheckpointFolder folder_;
  std::map<std::string, Known> known_;  ///< What the last copy has read, by name.
};

}  // namespace tpurun::agent
