#include "launcher/protocol/channel.h"

#include <cstring>
#include <utility>

#include "launcher/protocol/codec.h"

namespace tpurun {
namespace {

/// A frame of size 0 is a heartbeat, and its number is the last one that its sender has received.
struct Header {
  uint64_t size, number;
};

std::string frame(uint64_t number, std::string_view message) {
  const Header header{message.size(), number};
  std::string bytes;
  bytes.reserve(sizeof header + message.size());
  return std::move(bytes.append(reinterpret_cast<const char*>(&header), sizeof header).append(message));
}

}  // namespace

void Channel::post(std::string_view message) {
  kept_.push_back(frame(++posted_, message));
  kept_bytes_ += kept_.back().size();
  out_ += kept_.back();
}

void Channel::beat(bool acknowledge) {
  if (acknowledge) {
    acknowledged_ = received_;
    bytes_to_acknowledge_ = 0;
  }
  out_ += frame(acknowledged_, {});
}

void Channel::restart() {
  in_.clear();
  out_.clear();
  in_done_ = out_done_ = 0;
  for (const std::string& kept : kept_) out_ += kept;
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
    std::memcpy(&header, in_.data() + in_done_, sizeof header);
    if (header.size > kLargestMessage) throw ProtocolError("a frame is too large");
    if (in_.size() - in_done_ < sizeof header + header.size) break;
    const auto message = std::string_view(in_).substr(in_done_ + sizeof header, header.size);
    in_done_ += sizeof header + header.size;
    if (message.empty()) {
      forget_through(header.number);
    } else if (header.number == received_ + 1) {
      ++received_;
      bytes_to_acknowledge_ += sizeof header + header.size;
      return message;
    } else if (header.number > received_) {
      throw ProtocolError("a frame is missing");
    }
  }
  return std::nullopt;
}

std::vector<std::string_view> Channel::kept_messages() const {
  std::vector<std::string_view> messages;
  messages.reserve(kept_.size());
  for (const std::string_view kept : kept_) messages.push_back(kept.substr(sizeof(Header)));
  return messages;
}

void Channel::forget_through(uint64_t number) {
  if (number > posted_) throw ProtocolError("a frame was acknowledged before it was sent");
  while (posted_ - kept_.size() < number) {
    kept_bytes_ -= kept_.front().size();
    kept_.pop_front();
  }
}

}  // namespace tpurun
