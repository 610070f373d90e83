#include "launcher/transport/shells.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <array>

#include "launcher/transport/libssh2_login.h"

namespace tpurun {
namespace {

using Progress = Libssh2Login::Progress;

class Libssh2Shell final : public Shell {
 public:
  Libssh2Shell(EventLoop& loop, std::shared_ptr<Access> access, Duration connect_patience)
      : loop_(loop), access_(std::move(access)), connect_patience_(connect_patience), timer_(loop) {
    timer_.set(0ms, [this] { connect_next(EHOSTUNREACH); });
  }

  void close() override {
    running_ = false;
    timer_.cancel();
    ready_.reset();
    connecting_.reset();
    login_.reset();
  }

  Failure timeout_failure() const override {
    if (running_) {
      return {Problem::connect_timeout, "logged in, but timed out waiting for the shell",
              "a start-up file there may hang or read its input; try `" + access_->ssh_command + " true`"};
    }
    return login_ ? login_->timeout_failure() : connect_failed(ETIMEDOUT, access_->ssh.port);
  }

 private:
  void connect_next(int last_error) {
    ready_.reset();
    if (endpoints_tried_ == access_->endpoints.size())
      return end(connect_failed(last_error, access_->ssh.port));
    connecting_ = begin_connect(access_->endpoints[endpoints_tried_++]);
    if (!connecting_) return connect_next(errno);
    const bool last = endpoints_tried_ == access_->endpoints.size();
    timer_.set(last ? connect_patience_ : std::min<Duration>(connect_patience_ / 2, 3s),
               [this] { connect_next(ETIMEDOUT); });
    ready_ = std::make_unique<Readiness>(loop_, connecting_.get());
    ready_->when_writable([this] {
      const int error = socket_error(connecting_.get());
      if (error == ECONNRESET) return end(dropped_early());
      if (error != 0) return connect_next(error);
      timer_.cancel();
      login_ = std::make_shared<Libssh2Login>(std::move(connecting_), access_);
      log_in(Progress::again);
    });
  }

  void log_in(Progress progress) {
    while (progress == Progress::again && !login_->next_step_blocks()) progress = login_->advance();
    if (progress == Progress::failed) return end(Failure(login_->failure()));
    if (progress == Progress::wait) return wait([this] { log_in(Progress::again); });
    if (progress == Progress::done) {
      running_ = true;
      return pump();
    }
    const auto result = std::make_shared<Progress>();
    loop_.offload([login = login_, result] { *result = login->advance(); },
                  [this, weak = weak_from_this(), result] {
                    if (const auto self = weak.lock(); self && login_) log_in(*result);
                  });
  }

  void wait(Callback then) {
    // sshd leaves Nagle's algorithm on, so a delayed acknowledgement would hold its next packet for 40 ms.
    const int on = 1;
    setsockopt(login_->socket(), IPPROTO_TCP, TCP_QUICKACK, &on, sizeof on);
    login_->waits_to_write() ? ready_->when_writable(std::move(then))
                             : ready_->when_readable(std::move(then));
  }

  void flush() override {
    if (running_) pump_soon();
  }

  void pump_soon() {
    if (std::exchange(pump_scheduled_, true)) return;
    timer_.set(0ms, [this] {
      pump_scheduled_ = false;
      pump();
    });
  }

  /// A call that stopped in the middle of sending a packet must be repeated before any other is made.
  void pump() {
    const auto self = shared_from_this();
    for (int turn = 0; turn < 8; ++turn) {
      const bool wrote = (stuck_ == Call::none || stuck_ == Call::write) && write_some();
      const bool read = running_ && (stuck_ == Call::none || stuck_ == Call::read) && read_some(0);
      if (!running_) return;
      unsigned long buffered = 0;
      libssh2_channel_window_read_ex(login_->channel(), &buffered, nullptr);
      if (buffered > 0 && !read && stuck_ == Call::none) read_some(SSH_EXTENDED_DATA_STDERR);
      if (!running_) return;
      if (buffered == 0 && libssh2_channel_eof(login_->channel()) == 1) return end(shell_ended(errors_));
      if (stuck_ != Call::none || (!wrote && !read && buffered == 0)) return wait([this] { pump(); });
    }
    pump_soon();  // Other hosts get their turn.
  }

  bool write_some() {
    const std::string_view bytes = outbox_.next();
    if (bytes.empty()) return false;
    const ssize_t count = libssh2_channel_write(login_->channel(), bytes.data(), bytes.size());
    if (count > 0) outbox_.drop(static_cast<size_t>(count));
    return settle(count, Call::write);
  }

  bool read_some(int stream) {
    std::array<char, 131072> buffer;
    const ssize_t count = libssh2_channel_read_ex(login_->channel(), stream, buffer.data(), buffer.size());
    if (!settle(count, Call::read)) return false;
    const std::string_view bytes(buffer.data(), static_cast<size_t>(count));
    if (stream == 0) {
      const auto handler = on_data;
      handler(bytes);
    } else if (errors_.size() < 16384) {
      errors_ += bytes;
    }
    return true;
  }

  enum class Call : uint8_t { none, read, write };

  bool settle(ssize_t result, Call call) {
    const bool blocked = result == LIBSSH2_ERROR_EAGAIN;
    stuck_ = blocked && login_->waits_to_write() ? call : Call::none;
    // A shell that has exited takes no input, but may have left an explanation to read.
    if (result == LIBSSH2_ERROR_CHANNEL_CLOSED && call == Call::write) {
      outbox_ = {};
    } else if (result < 0 && !blocked) {
      end(shell_ended(errors_));
    }
    return result > 0;
  }

  void end(const Failure& failure) {
    const auto self = shared_from_this();
    close();
    const auto handler = on_end;
    handler(failure);
  }

  EventLoop& loop_;
  std::shared_ptr<Access> access_;
  Duration connect_patience_;
  size_t endpoints_tried_ = 0;
  Fd connecting_;
  std::shared_ptr<Libssh2Login> login_;
  std::unique_ptr<Readiness> ready_;
  Timer timer_;
  bool running_ = false, pump_scheduled_ = false;
  Call stuck_ = Call::none;
  std::string errors_;
};

}  // namespace

std::shared_ptr<Shell> open_libssh2_shell(EventLoop& loop, std::shared_ptr<Access> access,
                                          Duration connect_patience) {
  return std::make_shared<Libssh2Shell>(loop, std::move(access), connect_patience);
}

}  // namespace tpurun
