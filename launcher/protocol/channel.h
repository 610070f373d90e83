// Delivers messages once and in order over a series of links that may each break at any byte.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "base/time.h"

namespace tpurun {

/// One end of the conversation. It owns no socket: bytes go in through `feed` and out through `unsent`.
class Channel {
 public:
  static constexpr size_t kLargestMessage = size_t{16} << 20;

  /// Queues a message, and keeps it until the other end has acknowledged it.
  void post(std::string message);
  /// Queues a heartbeat, which acknowledges what has been received, unless `acknowledge` is false.
  void beat(bool acknowledge = true);
  /// A new link begins: forgets half-sent and half-received frames, and sends the kept ones again.
  void restart();

  std::string_view unsent() const { return std::string_view(out_).substr(out_done_); }
  void mark_sent(size_t bytes);

  void feed(std::string_view bytes);
  /// The next new message, valid until the next call of this, `feed` or `restart`. Throws ProtocolError.
  std::optional<std::string_view> next();

  /// Whether a part of a message has come, and the rest has not.
  bool is_midway() const { return in_done_ < in_.size(); }

  /// The other end has heard this one at that time or later, by this end's clock. Unlike the time when bytes
  /// came, that cannot be misled by a link which delays them, or works one way only.
  Time confirmed_at() const { return confirmed_at_; }
  const std::deque<std::string>& kept_messages() const { return kept_; }
  // These count the messages as they are uncompressed, which is what it costs to work them off.
  size_t kept_bytes() const { return kept_bytes_; }
  size_t bytes_to_acknowledge() const { return bytes_to_acknowledge_; }

 private:
  std::string_view unpack(std::string_view packed, size_t size);
  void forget_through(uint64_t number);
  void add_frame(uint64_t number, std::string_view message);

  std::deque<std::string> kept_;
  size_t kept_bytes_ = 0;
  uint64_t posted_ = 0;
  std::string out_;
  size_t out_done_ = 0;

  uint64_t received_ = 0;
  uint64_t acknowledged_ = 0;
  size_t bytes_to_acknowledge_ = 0;
  std::string in_, unpacked_;
  size_t in_done_ = 0;
  Time confirmed_at_ = monotonic_now(), others_clock_{};
};

}  // namespace tpurun
