#include "launcher/transport/shells.h"

#include <fcntl.h>
#include <array>
#include <atomic>

#include "base/child.h"

namespace tpurun {
namespace {

class ChildShell final : public Shell {
 public:
  ChildShell(EventLoop& loop, const Strings& arguments, bool may_prompt, ExplainExit explain)
      : running_(std::make_unique<Running>(loop, arguments, may_prompt)), explain_(std::move(explain)) {
    running_->out.when_readable([this] { read_output(); });
    running_->err.when_readable([this] { read_errors(); });
  }

  void close() override { running_.reset(); }

  Failure timeout_failure() const override {
    const std::string said = last_words(errors_);
    return {Problem::connect_timeout, "timed out waiting for a login" + (said.empty() ? "" : ": " + said),
            "check that the host is up, and that no start-up file there waits for input"};
  }

 private:
  struct Running {
    Running(EventLoop& loop, const Strings& arguments, bool may_prompt)
        : child(arguments, may_prompt),
          in(loop, child.in.get()),
          out(loop, child.out.get()),
          err(loop, child.err.get()),
          exit_poll(loop) {
      for (const Fd* fd : {&child.in, &child.out, &child.err}) set_nonblocking(fd->get());
    }
    Child child;
    Readiness in, out, err;
    Timer exit_poll;
  };

  /// With a wide pipe, ssh goes on while tpurun writes to the disk. All of a user's pipes share 64 MiB, so
  /// only the first few are widened.
  void widen_pipe() {
    static std::atomic<int> widened = 0;
    if (!std::exchange(is_busy_, true) && ++widened <= 16)
      fcntl(running_->child.out.get(), F_SETPIPE_SZ, 1 << 20);
  }

  void flush() override {
    const std::string_view bytes = running_ ? outbox_.next() : "";
    if (bytes.empty()) return;
    const ssize_t count = write(running_->child.in.get(), bytes.data(), bytes.size());
    if (count < 0 && errno != EAGAIN) outbox_ = {};  // Its output ends too, and that is reported.
    if (count > 0) outbox_.drop(static_cast<size_t>(count));
    if (!outbox_.next().empty()) running_->in.when_writable([this] { flush(); });
  }

  void read_output() {
    const auto self = shared_from_this();
    std::array<char, 65536> buffer;
    const ssize_t count = read(running_->child.out.get(), buffer.data(), buffer.size());
    if (count == std::ssize(buffer)) widen_pipe();
    if (count == 0) return await_exit(monotonic_now() + 500ms);
    running_->out.when_readable([this] { read_output(); });
    const auto handler = on_data;
    if (count > 0) handler({buffer.data(), static_cast<size_t>(count)});
  }

  void read_errors() {
    std::array<char, 16384> buffer;
    const ssize_t count = read(running_->child.err.get(), buffer.data(), buffer.size());
    if (count == 0) return;
    if (errors_.size() > buffer.size()) errors_.erase(0, errors_.size() - buffer.size());
    if (count > 0) errors_.append(buffer.data(), static_cast<size_t>(count));
    running_->err.when_readable([this] { read_errors(); });
  }

  void await_exit(Time deadline) {
    const auto self = shared_from_this();
    const std::optional<int> code = running_->child.exit_code();
    if (!code && monotonic_now() < deadline)
      return running_->exit_poll.set(1ms, [this, deadline] { await_exit(deadline); });
    read_errors();
    close();
    const auto handler = on_end;
    handler(explain_(code.value_or(0), errors_));
  }

  std::unique_ptr<Running> running_;
  ExplainExit explain_;
  std::string errors_;
  bool is_busy_ = false;
};

}  // namespace

std::shared_ptr<Shell> open_child_shell(EventLoop& loop, const Strings& arguments, bool may_prompt,
                                        ExplainExit explain) {
  return std::make_shared<ChildShell>(loop, arguments, may_prompt, std::move(explain));
}

}  // namespace tpurun
