#include "launcher/sync/comparison.h"

#include <algorithm>

#include "base/file.h"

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

Comparison::Comparison(std::string folder, const std::vector<Record>& earlier) : folder_(std::move(folder)) {
  earlier_.reserve(earlier.size());
  for (const Record& record : earlier) earlier_.emplace(record.source.path, record);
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
  const auto known = earlier_.extract(entry.path);
  const Record* record = known ? &known.mapped() : nullptr;
  const bool in_new_folder = !replaced_.empty() && entry.path.starts_with(replaced_);
  struct stat here{};
  const bool exists = !in_new_folder && lstat((folder_ + "/" + entry.path).c_str(), &here) == 0;
  const bool untouched = exists && record != nullptr && is_untouched(*record, here);
  const bool source_unchanged = record != nullptr && is_same_content(record->source, entry);
  if (untouched ? source_unchanged : exists && has_content_of(entry, here)) {
    records.push_back({entry, here.st_size, modified_at(here), untouched && record->is_ours});
    if (S_ISREG(entry.mode) &&
        (record != nullptr ? record->source.mode : here.st_mode & (S_IFMT | 0777U)) != entry.mode)
      to_chmod.push_back(index);
    has_news = has_news || !untouched;
    return;
  }
  if (exists && !untouched && (source_unchanged || modified_at(here) > entry.modified)) {
    kept.push_back(entry.path);
    if (record != nullptr) records.push_back(*record);
    return;
  }
  if (exists && S_ISDIR(entry.mode) != S_ISDIR(here.st_mode)) to_remove.push_back(entry.path);
  if (S_ISDIR(entry.mode) && !in_new_folder) replaced_ = entry.path + "/";
  to_write.push_back(index);
}

void Comparison::find_obsolete() {
  for (const auto& [path, record] : earlier_) {
    has_news = true;
    struct stat here{};
    if (record.is_ours && lstat((folder_ + "/" + path).c_str(), &here) == 0 && is_untouched(record, here))
      to_remove.push_back(path);
  }
  std::ranges::sort(to_remove, std::greater());
}

}  // namespace tpurun::sync
