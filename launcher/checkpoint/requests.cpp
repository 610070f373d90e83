#include "launcher/checkpoint/requests.h"

#include <set>

#include "launcher/sync/transfer.h"

namespace tpurun::checkpoint {

SavedFiles with_distinct_contents(const SavedFiles& files) {
  std::set<Content> seen;
  return without(files,
                 [&](const SavedFile& file) { return !file.hash || !seen.insert(content_of(file)).second; });
}

std::optional<std::string> copy_contents(const Call& from, const Call& to, const SavedFiles& files) {
  // 16 MiB fill a link of 6 Gbit/s whose round trip takes 20 ms.
  constexpr size_t kWindow = 64;
  sync::Transfer transfer(kWindow);
  for (const SavedFile& file : files) transfer.add(file.size);
  std::deque<Pending> reads;
  std::deque<Pending> writes;
  const auto await_first = [](std::deque<Pending>& pending) {
    Response response = pending.front()();
    pending.pop_front();
    return response;
  };
  while (!transfer.is_done() || !writes.empty()) {
    while (const std::optional<sync::Batch> batch = transfer.next()) {
      for (const auto& [file, offset, size] : *batch)
        reads.push_back(from(ReadPiece{files[file], offset, size}));
    }
    for (const auto& [file, offset, size] : transfer.acknowledge()) {
      Response piece = await_first(reads);
      if (!piece.error.empty()) return piece.error;
      if (std::ssize(piece.bytes) != size) return "a copy is cut short";
      writes.push_back(to(WritePiece{files[file], offset, std::move(piece.bytes)}));
    }
    while (writes.size() > (transfer.is_done() ? 0 : kWindow)) {
      if (const Response written = await_first(writes); !written.error.empty()) return written.error;
    }
  }
  return std::nullopt;
}

std::optional<std::string> copy_lacking(const Call& from, const Call& to, const MakeRoom& wish) {
  const Response asked = to(wish)();
  return asked.error.empty() ? copy_contents(from, to, asked.lacking) : asked.error;
}

}  // namespace tpurun::checkpoint
