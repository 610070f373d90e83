#include "launcher/sync/source_tree.h"

#include <fmt/core.h>

#include <array>
#include <filesystem>

#include "launcher/protocol/fields.h"

namespace tpurun::sync {

HashCache::HashCache(const std::string& folder)
    : path_(fmt::format("{}/hashes/{:016x}", state_folder(), hash_of(folder))) {
  for (const auto& [stamp, hash] :
       fields::try_decode<std::vector<Known>>(file_text(path_)).value_or(std::vector<Known>{}))
    known_[stamp] = hash;
}

std::optional<uint64_t> HashCache::hash(const std::string& path, const struct stat& status) {
  const std::array<int64_t, 5> facts{static_cast<int64_t>(status.st_ino), status.st_size, modified_at(status),
                                     status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
  const uint64_t stamp = hash_of({reinterpret_cast<const char*>(facts.data()), sizeof facts});
  const auto found = known_.find(stamp);
  const std::optional<uint64_t> hash = found != known_.end() ? found->second : hash_file(path);
  // One that has just changed may change again within the same tick of its clock.
  if (hash && status.st_ctim.tv_sec < std::time(nullptr) - 2) {
    seen_.push_back({stamp, *hash});
    has_news_ = has_news_ || found == known_.end();
  }
  return hash;
}

void HashCache::save() const {
  make_folders(std::filesystem::path(path_).parent_path());
  if (has_news_) replace_file(path_, fields::encode(seen_));
}

}  // namespace tpurun::sync
