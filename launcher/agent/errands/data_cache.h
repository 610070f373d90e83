// The data sets on this host, which all runs share:
//
//   contents/HASH-SIZE    a file's content, once
//   trees/VERSION/        a data set, whose files are hard links to those; nobody may write there
//   lists/VERSION         its listing, which is written last, and is as old as its last use
//   users/VERSION.*       held by each agent that needs it
//   links/PLACE           leads to a link to a tree that has been made in a work folder
//
// Every call blocks, and may throw std::system_error.
#pragma once

#include <map>
#include "launcher/checkpoint/store.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

class DataCache {
 public:
  explicit DataCache(std::string folder) : folder_(std::move(folder)) {}

  /// It is the same for hosts that share the disk.
  std::string identity() const { return store_.identity(); }
  const std::string& folder() const { return folder_; }
  std::string tree_folder(uint64_t version) const;
  /// Its hash; 0 unless it is whole. It is not dropped while this object lives.
  uint64_t find(uint64_t version);

  // Filling one tree. An entry without a hash is an object, and its date stands for its version.

  /// Gives the hash of each entry whose content is there, and 0 for the others.
  std::vector<uint64_t> begin(uint64_t version, sync::Listing listing);
  sync::Entry& entry(uint32_t index) { return listing_.at(index); }
  /// The pieces of a file come in order. With the last, it is checked against the entry's hash.
  void write(uint32_t index, int64_t offset, std::string_view bytes);
  /// For a file that `fill` writes. Gives its hash. Several threads may call this.
  uint64_t add(uint32_t index, const std::function<void(int file)>& fill);
  /// Gives the tree's hash.
  uint64_t place(const std::vector<uint64_t>& hashes, const sync::Progress& progress);

  /// Drops the trees that no agent holds, the longest unused first, until the rest takes at most so much.
  /// Gives what it then takes.
  int64_t shrink_to(int64_t bytes);
  int64_t size() const { return bytes_under(folder_ + "/contents"); }

  /// Makes `path` a link to the tree, and holds that. `source` is the data's own folder, which may be at
  /// `path`.
  std::variant<Fd, Refused> link(uint64_t version, const std::string& path, const std::string& source,
                                 const std::string& run_id) const;
  /// Removes the links that earlier runs have left in a work folder, but for `wanted` and those of live runs.
  void unlink_others(const std::string& work_folder, const Strings& wanted) const;

 private:
  Fd hold(uint64_t version, const std::string& user) const;
  /// The names of the held files in `users/`. The others are removed.
  Strings list_users() const;
  bool is_link_to_tree(const std::string& path) const;
  void recall_hashes();
  void publish(const std::string& draft, const sync::Entry& entry) const;
  void place_entry(const sync::Entry& entry, const std::string& path) const;
  void remove_loose_contents() const;

  std::string folder_;
  checkpoint::Store store_{folder_};
  std::map<uint64_t, Fd> held_;

  uint64_t version_ = 0;
  sync::Listing listing_;
  Fd filling_;  ///< While any agent holds it, no content is removed.
  Fd draft_;
  std::string draft_path_;
  sync::Hasher hasher_;
};

}  // namespace tpurun::agent
