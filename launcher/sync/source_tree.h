// The code on this machine.
#pragma once

#include <system_error>
#include <unordered_map>

#include "launcher/sync/listing.h"
#include "resolver/plan/plan.h"

namespace tpurun::sync {

// The files of this machine that a job's `sync` names.

struct SourceTree {
  std::string folder;
  Listing listing;
  std::vector<LeftOut> left_out;  ///< Without what is in a folder that is left out. An output has no rule.
  bool has_missed_git = false;    ///< Files that git tracks may be among them, since it could not be asked.
  std::string store;              ///< The folder that holds the contents of a snapshot; empty for none.

  std::string content_path(const Entry& entry) const {
    return store.empty() ? folder + "/" + entry.path : store + "/" + content_of(entry).name();
  }
};

/// Something in the tree cannot be sent.
struct SourceError : std::system_error {
  SourceError(int error_number, const std::string& what)
      : std::system_error(error_number, std::generic_category(), what) {}
};

/// Blocks. Throws SourceError and Interrupted.
SourceTree read_source_tree(const Plan& plan);
/// The same with all that is in the folder, or behind its links.
SourceTree read_whole_folder(const std::string& folder);
/// "data (12 GiB)" for each of the skipped things that is large or a virtual environment, as far as a short
/// look tells.
Strings name_large_skipped(const SourceTree& tree);

// What git knows of the code. Every call blocks, within a deadline.

/// The top folder of the repository that `folder` is in; empty if there is none.
std::string find_repository(const std::string& folder);
/// The tree is dirty if a tracked file has changed, as for `git describe --dirty`.
GitState read_git_state(const std::string& folder);
/// Sorted, and relative to `top`. Nothing if git cannot tell.
std::optional<Strings> list_tracked(const std::string& top);

// The code that runs were started with, stored by content in tpurun's state folder:
//
//   snapshots/contents/NAME   each file's content, once
//   snapshots/trees/ID        a compressed Listing
//
// A run's directory lists the ids of the snapshots that it needs. Every call blocks.

/// Copies what the store lacks, and gives the id. From then on the tree's contents are the store's. Throws
/// std::system_error and Interrupted.
std::string store_snapshot(SourceTree& tree, const std::string& run_directory);
/// Nothing unless it is all there.
std::optional<SourceTree> load_snapshot(const std::string& id, const std::string& folder);
/// Removes whatever none of these runs needs.
void remove_unused_snapshots(const std::function<Strings()>& list_run_directories);

/// `base` with the changes that lead from `before` to `after`.
Listing with_changes(const Listing& base, const Listing& before, const Listing& after);

// Files' hashes by what stat says of them, so that an unchanged file is not read again.

class HashCache {
 public:
  explicit HashCache(const std::string& folder);

  /// Nothing if the file cannot be read, with the reason in errno.
  std::optional<uint64_t> hash(const std::string& path, const struct stat& status);
  void save() const;

 private:
  struct Known {
    uint64_t stamp = 0, hash = 0;
  };

  std::string path_;
  std::unordered_map<uint64_t, uint64_t> known_;
  std::vector<Known> seen_;
  bool has_news_ = false;
};

}  // namespace tpurun::sync
