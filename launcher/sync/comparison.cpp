#include "launcher/sync/comparison.h"

#include <fcntl.h>

namespace tpurun::sync {
namespace {

bool is_same_kind(uint32_t a, uint32_t b) { return (a & S_IFMT) == (b & S_IFMT); }

bool is_same_content(const Entry& a, const Entry& b) {
  return is_same_kind(a.mode, b.mode) && a.size == b.size && a.hash == b.hash && a.target == b.target;
}

bool is_untouched(const Record& record, const struct stat& here) {
  return is_same_kind(record.source.mode, here.st_mode) &&
         (S_ISDIR(here.st_mode) || (record.size == here.st_size && record.modified == modified_at(here)));
}

}  // namespace

Comparison::Comparison(std::string folder, std::vector<Record> earlier, size_t listed)
    : records(listed),
      folder_(std::move(folder)),
      opened_folder_(open(folder_.c_str(), O_PATH | O_CLOEXEC)),
      earlier_(std::move(earlier)) {}

std::optional<Record> Comparison::take_record(const std::string& path) {
  if (next_earlier_ >= earlier_.size() || earlier_[next_earlier_].source.path != path) {
    for (size_t i = places_.empty() ? 0 : earlier_.size(); i < earlier_.size(); ++i)
      places_.emplace(earlier_[i].source.path, i);
    const auto place = places_.find(path);
    if (place == places_.end()) return std::nullopt;
    next_earlier_ = place->second;
  }
  return std::exchange(earlier_[next_earlier_++], {});
}

bool Comparison::has_content_of(const Entry& entry, const struct stat& here) const {
  const std::string path = folder_ + "/" + entry.path;
  // A folder may be a link to a larger disk there.
  if (struct stat behind{}; S_ISDIR(entry.mode))
    return stat(path.c_str(), &behind) == 0 && S_ISDIR(behind.st_mode);
  if (!is_same_kind(entry.mode, here.st_mode)) return false;
  return S_ISLNK(entry.mode) ? read_link(path) == entry.target
                             : here.st_size == entry.size && hash_file(path) == entry.hash;
}

void Comparison::compare(const Entry& entry, uint32_t index) {
  std::optional<Record> record = take_record(entry.path);
  const bool in_new_folder = !replaced_.empty() && entry.path.starts_with(replaced_);
  struct stat here{};
  const bool exists =
      !in_new_folder && fstatat(opened_folder_.get(), entry.path.c_str(), &here, AT_SYMLINK_NOFOLLOW) == 0;
  const bool untouched = exists && record && is_untouched(*record, here);
  const bool source_unchanged = record && is_same_content(record->source, entry);
  if (untouched ? source_unchanged : exists && has_content_of(entry, here)) {
    const bool has_new_mode = !record || record->source.mode != entry.mode;
    if (S_ISREG(entry.mode) && has_new_mode && mode_of(here) != entry.mode) to_chmod.push_back(index);
    if (untouched) record->source.mode = entry.mode;
    records[index] = untouched ? std::move(*record) : Record{entry, here.st_size, modified_at(here)};
    has_news = has_news || !untouched || has_new_mode;
    return;
  }
  if (exists && !untouched && (source_unchanged || modified_at(here) > entry.modified)) {
    kept.push_back(entry.path);
    if (record) records[index] = std::move(*record);
    return;
  }
  if (exists && !untouched) to_put_aside.push_back(entry.path);
  if (untouched && S_ISDIR(entry.mode) != S_ISDIR(here.st_mode)) to_remove.push_back(entry.path);
  if (S_ISDIR(entry.mode) && !in_new_folder) replaced_ = entry.path + "/";
  to_write.push_back(index);
}

void Comparison::find_obsolete() {
  for (const Record& record : earlier_) {
    const std::string& path = record.source.path;
    if (path.empty()) continue;
    has_news = true;
    if (record.is_ours && is_untouched(record, status_of(folder_ + "/" + path))) to_remove.push_back(path);
  }
  std::ranges::sort(to_remove, std::greater());
}

}  // namespace tpurun::sync
