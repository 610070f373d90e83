// What JAX, Inductor and Triton have compiled for the jobs of one name, on one host:
//
//   NAME.cache/files/       their three folders
//   NAME.cache/incoming/    what another host has sent during an attempt. The workers only see it in the
//   next. NAME.cache.lock         held by the runs that use it, and as old as the last of them
//
// Every call blocks.
#pragma once

#include "launcher/checkpoint/store.h"

namespace tpurun::checkpoint {

class CompileCache {
 public:
  /// Which files of another host's it wants, and when they count.
  enum class Taking : uint8_t { for_later, new_names, all };

  explicit CompileCache(std::string folder, Taking taking = Taking::for_later)
      : folder_(std::move(folder)), taking_(taking) {}

  std::string files() const { return folder_ + "/files"; }
  bool is_there() const { return exists(folder_); }
  /// It is not pruned while the result is open.
  Fd hold() const;
  /// Empties it if it has outgrown the bound by itself, and no run holds it.
  void keep_bound() const;
  /// Before an attempt: takes in what has come. Gives its digest.
  uint64_t settle() const;
  bool has_neighbours() const;
  /// Removes other jobs' caches, the longest unused first, until all are within the bound. Gives their size.
  int64_t prune_neighbours() const;

  /// By name, without locks and drafts.
  SavedFiles list() const;
  Response answer(const Request& request);
  // These give what went wrong, if anything.
  std::string take_from(const Call& other);
  std::string send_to(const Call& other, const SavedFiles& files);

 private:
  Call call();
  Response find_lacking(const SavedFiles& files) const;
  Response write(const WritePiece& piece);

  std::string folder_;
  Taking taking_;
  std::shared_ptr<Store> reader_ = std::make_shared<Store>("", files());
  std::string draft_ = folder_ + "/draft." + random_word(12);
};

/// 0 for no files.
uint64_t digest_of(const SavedFiles& files);

}  // namespace tpurun::checkpoint
