#include "launcher/checkpoint/requests.h"

#include <set>

namespace tpurun::checkpoint {

Contents contents_of(const SavedFiles& files) {
  std::set<Content> contents;
  for (const SavedFile& file : files) {
    if (file.hash) contents.insert({*file.hash, file.size});
  }
  return {contents.begin(), contents.end()};
}

std::optional<std::string> copy_content(const Call& from, const Call& to, const Content& content) {
  for (int64_t offset = 0;;) {
    Response piece = from(ReadPiece{content, offset});
    if (!piece.error.empty()) return piece.error;
    const int64_t end = offset + std::ssize(piece.bytes);
    if (end == offset && end < content.size) return "a copy is cut short";
    if (const Response taken = to(WritePiece{content, offset, std::move(piece.bytes)}); !taken.error.empty())
      return taken.error;
    if (end >= content.size) return std::nullopt;
    offset = end;
  }
}

std::optional<std::string> copy_lacking(const Call& from, const Call& to, const Contents& contents) {
  const Response asked = to(FindLacking{contents});
  if (!asked.error.empty()) return asked.error;
  for (const Content& content : asked.lacking) {
    if (auto trouble = copy_content(from, to, content)) return trouble;
  }
  return std::nullopt;
}

}  // namespace tpurun::checkpoint
