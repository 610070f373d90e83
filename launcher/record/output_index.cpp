#include "launcher/record/output_store.h"

#include <fcntl.h>

#include <span>

#include "launcher/record/run_directory.h"

namespace tpurun {
namespace {

/// The task of the first record, whose offset is then the number of pieces that were dropped.
constexpr TaskId kNoTask{INT32_MIN};
constexpr uint64_t kBatch = 4096;

std::string_view bytes_of(std::span<const Piece> pieces) {
  return {reinterpret_cast<const char*>(pieces.data()), pieces.size_bytes()};
}

}  // namespace

OutputIndex::OutputIndex(const std::string& directory, int flags)
    : path_(directory + run_file::kOutputIndex), file_(open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  const std::vector<Piece> first = file_ ? read(0, 1) : std::vector<Piece>{};
  if (!first.empty() && first[0].task == kNoTask) dropped_ = first[0].offset;
}

std::vector<Piece> OutputIndex::read(uint64_t first, uint64_t end) const {
  first = std::max(first, dropped_);
  if (first >= end) return {};
  const std::string bytes =
      read_at(file_.get(), (first - dropped_) * sizeof(Piece), (end - first) * sizeof(Piece));
  std::vector<Piece> pieces(bytes.size() / sizeof(Piece));
  bytes.copy(reinterpret_cast<char*>(pieces.data()), pieces.size() * sizeof(Piece));
  return pieces;
}

bool OutputIndex::write(uint64_t number, const Piece& piece) const {
  return write_at(file_.get(), (number - dropped_) * sizeof piece, bytes_of({&piece, 1}));
}

void OutputIndex::keep_only(const std::function<bool(const Piece&)>& is_kept) {
  const std::string draft = path_ + ".tmp";
  Fd shorter(open(draft.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  const uint64_t all = count();
  uint64_t records = 1;
  bool is_written = true;
  for (uint64_t next = dropped_; next < all; next += kBatch) {
    std::vector<Piece> pieces = read(next, std::min(all, next + kBatch));
    std::erase_if(pieces, [&](const Piece& piece) { return piece.task == kNoTask || !is_kept(piece); });
    is_written = is_written && write_at(shorter.get(), records * sizeof(Piece), bytes_of(pieces));
    records += pieces.size();
  }
  const Piece header{.task = kNoTask, .offset = all - records};
  if (records >= all || !is_written || !write_at(shorter.get(), 0, bytes_of({&header, 1})) ||
      rename(draft.c_str(), path_.c_str()) != 0) {
    unlink(draft.c_str());
    return;
  }
  file_ = std::move(shorter);
  dropped_ = header.offset;
}

}  // namespace tpurun
