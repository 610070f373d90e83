// Between hosts. An envelope and its message share one system call, and arrive straight in their place.
#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "runtime/transport/link.h"

namespace tpurun::peers {
namespace {

class TcpLink final : public Link {
 public:
  using Link::Link;

  Progress send(const Call& call, const Outgoing& message) override {
    Envelope envelope{call, message.bytes};
    msghdr rest = remainder(envelope, const_cast<std::byte*>(message.data), message.bytes, sent_);
    return account(sendmsg(fd(), &rest, MSG_DONTWAIT | MSG_NOSIGNAL), sent_, message.bytes);
  }

  Progress receive(const Call& call, Incoming& message) override {
    if (message.data == nullptr) message.data = inbox(message.bytes);
    msghdr rest = remainder(envelope_, message.data, message.bytes, received_);
    const Progress progress = account(recvmsg(fd(), &rest, MSG_DONTWAIT), received_, message.bytes);
    const bool has_envelope = progress == Progress::done || received_ >= sizeof envelope_;
    return has_envelope && envelope_ != Envelope{call, message.bytes} ? Progress::mismatch : progress;
  }

  short prepare_to_sleep(bool sending) override { return sending ? POLLOUT : POLLIN; }

 private:
  msghdr remainder(Envelope& envelope, std::byte* data, size_t bytes, size_t done) {
    const size_t of_envelope = std::min(done, sizeof envelope);
    const size_t of_data = done - of_envelope;
    parts_ = {{{reinterpret_cast<std::byte*>(&envelope) + of_envelope, sizeof envelope - of_envelope},
               {data + of_data, bytes - of_data}}};
    return {.msg_iov = parts_.data(), .msg_iovlen = parts_.size()};
  }

  static Progress account(ssize_t count, size_t& done, size_t bytes) {
    if (count <= 0)
      return count < 0 && (errno == EAGAIN || errno == EINTR) ? Progress::none : Progress::closed;
    done += static_cast<size_t>(count);
    if (done < sizeof(Envelope) + bytes) return Progress::some;
    done = 0;
    return Progress::done;
  }

  std::array<iovec, 2> parts_{};
};

}  // namespace

std::unique_ptr<Link> make_tcp_link(PrivateFd socket) { return std::make_unique<TcpLink>(std::move(socket)); }

}  // namespace tpurun::peers
