// Making the checkpoint folder a checkpoint again, in two steps, so that no host changes its folder before
// all know that they can.
//
// A host may do without the other hosts' large files. Each is then *absent*: a symbolic link to a place in
// the store, which is filled when a Python opens it. Any other reader gets an error, and never wrong bytes.
//
// Every call blocks, and may throw std::system_error.
#pragma once

#include "launcher/agent/checkpoints/copying.h"

namespace tpurun::agent {

class Restoring {
 public:
  Restoring(CheckpointFolder folder, GatherFiles order, bool takes_own = false);

  CheckpointDone gather(const CallStore& call_store, const checkpoint::Progress& progress);
  /// It deletes nothing but a copy that an earlier restore has made.
  CheckpointDone place(const PlaceFiles& order);

  /// Where the links of the absent files lead; empty if there are none.
  std::string absent_folder() const { return absent_.empty() ? "" : all_absent_folder(); }
  /// After `place`. If it fails, the reason is in a file named like the folder of `path`, with ".trouble".
  void fetch_absent(const std::string& path, const CallStore& call_store,
                    const checkpoint::Progress& progress);

 private:
  bool is_in_place(const SavedFile& file, const checkpoint::Progress& progress) const;
  std::string all_absent_folder() const { return store_.folder() + "/absent/"; }
  void leave_absent(SavedFiles& lacking);
  std::string make_room(SavedFiles& lacking);
  std::optional<std::string> download(const SavedFile& file, const checkpoint::Call& from);
  std::optional<std::string> fetch(const SavedFile& file, const CallStore& call_store,
                                   const checkpoint::Progress& progress);
  void set_aside(const std::string& name);
  void take_out(const SavedFile& file);
  void take_out_folders();
  void put_in(const SavedFile& file);

  CheckpointFolder folder_;
  GatherFiles order_;
  bool takes_own_;
  checkpoint::Store store_ = folder_.store();
  SavedFiles wanted_ = files_for(order_.checkpoint, order_.seat);
  FolderListing present_ = folder_.list();
  checkpoint::FolderRecord earlier_;
  std::set<std::string> staying_, emptied_;
  std::map<std::string, std::string> drafts_;  ///< By name. A link's is empty.
  std::map<std::string, SavedFile> absent_;    ///< By their links' targets.
  bool is_placed_ = false;
  std::string stumps_;
  CheckpointDone placed_;
};

}  // namespace tpurun::agent
