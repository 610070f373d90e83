// Files' hashes by what stat says of them, so that an unchanged file is not read again.
#pragma once

#include <unordered_map>

#include "launcher/sync/listing.h"

namespace tpurun::sync {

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
