// Within a host: a ring for each direction, in memory that has no name and so goes with its last user.
//
// A message goes in pieces. Each has a cell, whose stamp publishes it. A short piece is in the cell itself,
// and costs one cache line. A longer one is in the data area, at a place that both ends work out alike.
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstring>
#include <utility>

#include "runtime/transport/link.h"

namespace tpurun::peers {
namespace {

/// Processors fetch cache lines in pairs.
constexpr size_t kApart = 128;
constexpr size_t kCells = 32, kPiecesInRing = 4;

struct alignas(kApart) Cell {
  std::atomic<uint64_t> stamp;
  Envelope envelope;
  std::array<std::byte, kApart - sizeof(uint64_t) - sizeof(Envelope)> payload;
};

/// Cells and bytes since the start.
struct Position {
  uint64_t cells = 0, bytes = 0;
};

struct alignas(4096) RingHead {
  std::atomic<uint64_t> freed_cells, freed_bytes;
  alignas(kApart) std::atomic<bool> reader_sleeps, writer_sleeps;
  std::array<Cell, kCells> cells;
};

size_t ring_bytes(size_t piece) { return sizeof(RingHead) + (kPiecesInRing * piece); }

class Ring {
 public:
  Ring(const Fd& memory, size_t piece)
      : piece_(piece),
        head_(static_cast<RingHead*>(
            mmap(nullptr, ring_bytes(piece), PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0))) {
    if (head_ == MAP_FAILED) throw_errno("cannot map shared memory");
  }
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring() { munmap(head_, ring_bytes(piece_)); }

  struct Slot {
    Cell& cell;
    std::byte* data;
    size_t bytes;
    Position end;
  };

  /// Where the next piece of a message with this much left goes.
  Slot next(size_t left) const {
    Cell& cell = head_->cells[position.cells % kCells];
    if (left <= cell.payload.size())
      return {cell, cell.payload.data(), left, {position.cells + 1, position.bytes}};
    const size_t bytes = std::min(left, piece_);
    uint64_t start = position.bytes;
    // Short pieces go round a short way, so that they stay in the cache.
    if (const size_t offset = start & (capacity() - 1); offset >= std::max(3 * bytes, size_t{32} << 10))
      start += capacity() - offset;
    return {cell,
            reinterpret_cast<std::byte*>(head_ + 1) + (start & (capacity() - 1)),
            bytes,
            {position.cells + 1, start + ((bytes + kApart - 1) & ~(kApart - 1))}};
  }

  RingHead& head() const { return *head_; }
  size_t capacity() const { return kPiecesInRing * piece_; }

  Position position;
  Position freed;  ///< As the writer last saw it, or the reader last said.

 private:
  size_t piece_;
  RingHead* head_;
};

class MemoryLink final : public Link {
 public:
  MemoryLink(PrivateFd socket, const Fd& out, const Fd& in, size_t piece)
      : Link(std::move(socket)), out_(out, piece), in_(in, piece) {}

  Progress send(const Call& call, const Outgoing& message) override {
    const Ring::Slot slot = out_.next(message.bytes - sent_);
    if (!has_room(slot.end)) return closed_ ? Progress::closed : Progress::none;
    std::copy_n(message.data + sent_, slot.bytes, slot.data);
    slot.cell.envelope = {call, message.bytes};
    slot.cell.stamp.store(slot.end.cells, std::memory_order_release);
    out_.position = slot.end;
    has_written_ = true;
    return advance(sent_, slot.bytes, message.bytes);
  }

  Progress receive(const Call& call, Incoming& message) override {
    free_what_is_read();
    const Ring::Slot slot = in_.next(message.bytes - received_);
    if (slot.cell.stamp.load(std::memory_order_acquire) != slot.end.cells)
      return closed_ ? Progress::closed : Progress::none;
    envelope_ = slot.cell.envelope;
    if (envelope_ != Envelope{call, message.bytes}) return Progress::mismatch;
    in_.position = slot.end;
    if (message.data == nullptr && slot.bytes == message.bytes) {
      message.data = slot.data;  // It is lent until the next receive.
      return Progress::done;
    }
    if (message.data == nullptr) message.data = inbox(message.bytes);
    std::copy_n(slot.data, slot.bytes, message.data + received_);
    free_what_is_read();
    return advance(received_, slot.bytes, message.bytes);
  }

  void wake_peer() override {
    if (!has_written_ && !has_freed_) return;
    // With the one before sleeping: either the peer sees the news, or this sees its flag.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    const auto takes = [](std::atomic<bool>& flag) {
      return flag.load(std::memory_order_relaxed) && flag.exchange(false);
    };
    const bool reader = std::exchange(has_written_, false) && takes(out_.head().reader_sleeps);
    const bool writer = std::exchange(has_freed_, false) && takes(in_.head().writer_sleeps);
    if (reader || writer) ::send(fd(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  }

  short prepare_to_sleep(bool sending) override {
    (sending ? out_.head().writer_sleeps : in_.head().reader_sleeps) = true;
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return POLLIN;
  }

  void on_ready() override {
    std::array<char, 64> rings;
    const ssize_t count = recv(fd(), rings.data(), rings.size(), MSG_DONTWAIT);
    closed_ = closed_ || count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
  }

  bool is_in_memory() const override { return true; }

 private:
  bool has_room(Position end) {
    const auto fits = [&] {
      return end.cells - out_.freed.cells <= kCells && end.bytes - out_.freed.bytes <= out_.capacity();
    };
    if (fits()) return true;
    out_.freed = {out_.head().freed_cells.load(std::memory_order_acquire),
                  out_.head().freed_bytes.load(std::memory_order_acquire)};
    return fits();
  }

  /// Cells are given back in batches, which keeps that cache line out of a short message's way.
  void free_what_is_read() {
    if (in_.position.bytes == in_.freed.bytes && in_.position.cells - in_.freed.cells < kCells / 4) return;
    in_.freed = in_.position;
    in_.head().freed_bytes.store(in_.freed.bytes, std::memory_order_release);
    in_.head().freed_cells.store(in_.freed.cells, std::memory_order_release);
    has_freed_ = true;
  }

  static Progress advance(size_t& done, size_t more, size_t all) {
    done = done + more == all ? 0 : done + more;
    return done == 0 ? Progress::done : Progress::some;
  }

  Ring out_, in_;
  bool has_written_ = false, has_freed_ = false, closed_ = false;
};

}  // namespace

Fd make_ring(size_t piece) {
  Fd memory(memfd_create("tpurun-ring", MFD_CLOEXEC));
  if (!memory || ftruncate(memory.get(), static_cast<off_t>(ring_bytes(piece))) != 0)
    throw_errno("cannot make shared memory");
  return memory;
}

std::unique_ptr<Link> make_memory_link(PrivateFd socket, const Fd& out, const Fd& in, size_t piece) {
  return std::make_unique<MemoryLink>(std::move(socket), out, in, piece);
}

}  // namespace tpurun::peers
