#include "launcher/checkpoint/requests.h"

#include <set>

namespace tpurun::checkpoint {

SavedFiles with_distinct_contents(const SavedFiles& files) {
  std::set<Content> seen;
  SavedFiles distinct;
  for (const SavedFile& file : files) {
    if (file.hash && seen.insert(content_of(file)).second) distinct.push_back(file);
  }
  return distinct;
}

std::optional<std::string> read_pieces(const Call& from, const SavedFile& file, const TakePiece& take) {
  for (int64_t offset = 0;;) {
    Response piece = from(ReadPiece{file, offset});
    if (!piece.error.empty()) return piece.error;
    const int64_t end = offset + std::ssize(piece.bytes);
    if (end == offset && end < file.size) return "a copy is cut short";
    if (std::string error = take(offset, std::move(piece.bytes)); !error.empty()) return error;
    if (end >= file.size) return std::nullopt;
    offset = end;
  }
}

std::optional<std::string> copy_content(const Call& from, const Call& to, const SavedFile& file) {
  return read_pieces(from, file, [&](int64_t offset, std::string bytes) {
    return to(WritePiece{content_of(file), offset, std::move(bytes)}).error;
  });
}

std::optional<std::string> copy_lacking(const Call& from, const Call& to, const MakeRoom& wish) {
  const Response asked = to(wish);
  if (!asked.error.empty()) return asked.error;
  for (const SavedFile& file : asked.lacking) {
    if (auto trouble = copy_content(from, to, file)) return trouble;
  }
  return std::nullopt;
}

}  // namespace tpurun::checkpoint
