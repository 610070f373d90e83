// A connection between two ranks, used by one thread at a time. No call on it blocks.
#pragma once

#include <memory>

#include "runtime/collectives/fabric.h"
#include "runtime/rendezvous/private_fd.h"

namespace tpurun::peers {

using collectives::Call;
using collectives::Incoming;
using collectives::Outgoing;

/// What precedes each message.
struct Envelope {
  Call call;
  uint64_t bytes = 0;

  bool operator==(const Envelope&) const = default;
};

enum class Progress : uint8_t { none, some, done, closed, mismatch };

class Link {
 public:
  explicit Link(PrivateFd socket) : socket_(std::move(socket)) {}
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  // Each is called with the same message until it is done.
  virtual Progress send(const Call& call, const Outgoing& message) = 0;
  virtual Progress receive(const Call& call, Incoming& message) = 0;

  /// Wakes the peer, if it sleeps and now has something to do.
  virtual void wake_peer() {}
  /// What to poll its socket for. After this, try the transfer once more before sleeping.
  virtual short prepare_to_sleep(bool sending) = 0;
  virtual void on_ready() {}
  /// Whether trying again costs no system call.
  virtual bool is_in_memory() const { return false; }

  int fd() const { return socket_.get(); }
  /// After a mismatch, what came.
  const Envelope& envelope() const { return envelope_; }

 protected:
  /// Where a message goes that has no place of its own.
  std::byte* inbox(size_t bytes) {
    constexpr size_t kCacheLine = 64;
    if (inbox_.size() < bytes + kCacheLine) inbox_.resize(bytes + kCacheLine);
    return inbox_.data() + (-reinterpret_cast<uintptr_t>(inbox_.data()) % kCacheLine);
  }

  Envelope envelope_;
  size_t sent_ = 0, received_ = 0;  ///< Of the current messages.

 private:
  PrivateFd socket_;
  std::vector<std::byte> inbox_;
};

std::unique_ptr<Link> make_tcp_link(PrivateFd socket);

/// The memory for one direction. Throws std::system_error.
Fd make_ring(size_t piece);
/// `socket` carries only wake-ups, and the news of the peer's end. Throws std::system_error.
std::unique_ptr<Link> make_memory_link(PrivateFd socket, const Fd& out, const Fd& in, size_t piece);

}  // namespace tpurun::peers
