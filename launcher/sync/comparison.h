// What a sync has to do to a work folder, which it may only do to what is its own or older.
#pragma once

#include <unordered_map>

#include "launcher/sync/listing.h"

namespace tpurun::sync {

/// What an earlier sync knew of a path.
struct Record {
  Entry source;
  int64_t size = 0, modified = 0;  ///< Of the copy here.
  bool is_ours = false;            ///< A sync put it there.
};

class Comparison {
 public:
  Comparison() = default;
  /// `listed` is the length of the listing.
  Comparison(std::string folder, std::vector<Record> earlier, size_t listed);

  /// In the listing's order.
  void compare(const Entry& entry, uint32_t index);
  /// Once the whole listing has been compared.
  void find_obsolete();
  bool changes_anything() const { return !to_write.empty() || !to_remove.empty() || !to_chmod.empty(); }

  std::vector<uint32_t> to_write, to_chmod;
  Strings to_remove;            ///< What is in a folder comes before it.
  Strings kept;                 ///< The host's own version is newer.
  Strings to_put_aside;         ///< The host's own version is older, and is in the way.
  std::vector<Record> records;  ///< For each entry of the listing; empty where there is none yet.
  bool has_news = false;        ///< The records differ from the earlier ones.

 private:
  /// Nothing for a path that is new.
  std::optional<Record> take_record(const std::string& path);
  bool has_content_of(const Entry& entry, const struct stat& here) const;

  std::string folder_;
  Fd opened_folder_;
  std::vector<Record> earlier_;  ///< Those that have been taken are left empty.
  size_t next_earlier_ = 0;
  std::unordered_map<std::string, size_t> places_;  ///< Only made if the order has changed.
  std::string replaced_;                            ///< A folder that does not exist yet, with its slash.
};

}  // namespace tpurun::sync
