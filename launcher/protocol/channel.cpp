#include "launcher/protocol/channel.h"

#include <lz4.h>

#include <cstring>

#include "launcher/protocol/codec.h"

namespace tpurun {
namespace {

/// A frame of size 0 is a heartbeat, and its number is the last one that its sender has received.
struct Header {
  uint32_t size = 0;
  uint32_t unpacked_size = 0;  ///< 0 unless it is compressed.
  uint64_t number = 0;
  Time clock{}, echo{};  ///< The sender's, and the latest that it has had from the receiver.
};

/// Compressing a log costs less than encrypting what that saves. A short message would save little.
constexpr size_t kShortestToCompress = 2048;
/// On a log, a fifth less time for 2% more bytes.
constexpr int kAcceleration = 4;

}  // namespace

void Channel::add_frame(uint64_t number, std::string_view message) {
  const size_t start = out_.size();
  out_.resize(start + sizeof(Header) + message.size());
  char* const body = out_.data() + start + sizeof(Header);
  const auto room = static_cast<int>(message.size());  // It gives up, with 0, on what would grow.
  const int packed =
      message.size() < kShortestToCompress
          ? 0
          : LZ4_compress_fast(message.data(), body, static_cast<int>(message.size()), room, kAcceleration);
  if (packed == 0) message.copy(body, message.size());
  const Header header{static_cast<uint32_t>(packed > 0 ? packed : room),
                      static_cast<uint32_t>(packed > 0 ? room : 0), number, monotonic_now(), others_clock_};
  std::memcpy(out_.data() + start, &header, sizeof header);
  out_.resize(start + sizeof header + header.size);
}

void Channel::post(std::string message) {
  add_frame(++posted_, message);
  kept_bytes_ += sizeof(Header) + message.size();
  kept_.push_back(std::move(message));
}

void Channel::beat(bool acknowledge) {
  if (acknowledge) {
    acknowledged_ = received_;
    bytes_to_acknowledge_ = 0;
  }
  add_frame(acknowledged_, {});
}

void Channel::restart() {
  in_.clear();
  out_.clear();
  in_done_ = out_done_ = 0;
  uint64_t number = posted_ - kept_.size();
  for (const std::string& kept : kept_) add_frame(++number, kept);
}

void Channel::mark_sent(size_t bytes) {
  out_done_ += bytes;
  if (out_done_ > out_.size() / 2) out_.erase(0, std::exchange(out_done_, 0));
}

void Channel::feed(std::string_view bytes) {
  in_.erase(0, std::exchange(in_done_, 0));
  in_ += bytes;
}

std::optional<std::string_view> Channel::next() {
  Header header{};
  while (in_.size() - in_done_ >= sizeof header) {
    std::memcpy(static_cast<void*>(&header), in_.data() + in_done_, sizeof header);
    if (std::max(header.size, header.unpacked_size) > kLargestMessage)
      throw ProtocolError("a frame is too large");
    others_clock_ = header.clock;
    confirmed_at_ = std::max(confirmed_at_, std::min(header.echo, monotonic_now()));
    if (in_.size() - in_done_ < sizeof header + header.size) break;
    const auto message = std::string_view(in_).substr(in_done_ + sizeof header, header.size);
    in_done_ += sizeof header + header.size;
    if (message.empty()) {
      forget_through(header.number);
    } else if (header.number == received_ + 1) {
      ++received_;
      const std::string_view plain =
          header.unpacked_size > 0 ? unpack(message, header.unpacked_size) : message;
      bytes_to_acknowledge_ += sizeof header + plain.size();
      return plain;
    } else if (header.number > received_) {
      throw ProtocolError("a frame is missing");
    }
  }
  return std::nullopt;
}

std::string_view Channel::unpack(std::string_view packed, size_t size) {
  unpacked_.resize(size);
  if (std::cmp_not_equal(LZ4_decompress_safe(packed.data(), unpacked_.data(), static_cast<int>(packed.size()),
                                             static_cast<int>(size)),
                         size))
    throw ProtocolError("a frame is damaged");
  return unpacked_;
}

void Channel::forget_through(uint64_t number) {
  if (number > posted_) throw ProtocolError("a frame was acknowledged before it was sent");
  while (posted_ - kept_.size() < number) {
    kept_bytes_ -= sizeof(Header) + kept_.front().size();
    kept_.pop_front();
  }
}

}  // namespace tpurun
