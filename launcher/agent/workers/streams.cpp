#include "launcher/agent/workers/streams.h"

#include <sys/ioctl.h>

#include <fcntl.h>
#include <termios.h>
#include <array>

namespace tpurun::agent {
namespace {

constexpr size_t kChunk = 65536;
/// A prompt or a progress bar has no line end, and is passed on after this long.
constexpr Duration kLongestHold = 100ms;

}  // namespace

Pipe open_terminal(TerminalShape shape) {
  Pipe sides{Fd(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC))};
  std::array<char, 64> name{};
  if (sides.read && unlockpt(sides.read.get()) == 0 &&
      ptsname_r(sides.read.get(), name.data(), name.size()) == 0)
    sides.write.reset(open(name.data(), O_RDWR | O_NOCTTY | O_CLOEXEC));
  termios modes{};
  if (tcgetattr(sides.write.get(), &modes) != 0) throw_errno("cannot open a terminal");
  modes.c_oflag &= ~tcflag_t{ONLCR};  // The log keeps plain line ends.
  tcsetattr(sides.write.get(), TCSANOW, &modes);
  const winsize size{shape.rows, shape.columns};
  ioctl(sides.write.get(), TIOCSWINSZ, &size);
  return sides;
}

void OutputPipe::watch(Poller& poller, const std::function<bool()>& has_room) {
  if (!pipe_ || !has_room()) return;
  if (!held_.empty() && poller.due(held_since_ + kLongestHold)) {
    read_some();
    if (poller.due(held_since_ + kLongestHold)) deliver_held(held_.size());
  }
  if (!pipe_ || !poller.due(rest_until_)) return;
  poller.on(pipe_.get(), POLLIN, [this, has_room] {
    // After a small read, let the pipe fill a little: a frame for every line would cost ten times the CPU.
    if (has_room() && read_some() < kChunk / 8) rest_until_ = monotonic_now() + 1ms;
  });
}

size_t OutputPipe::waiting_bytes() const {
  int bytes = 0;
  return pipe_ && ioctl(pipe_.get(), FIONREAD, &bytes) == 0 ? static_cast<size_t>(bytes) : 0;
}

void OutputPipe::drain() {
  // A terminal only counts its last bytes once they are asked for.
  for (size_t left = is_terminal_ ? kChunk : waiting_bytes(); left > 0;) {
    const size_t count = read_some();
    left = count == 0 ? 0 : left - std::min(left, count);
  }
  deliver_held(held_.size());
}

size_t OutputPipe::read_some() {
  if (!pipe_) return 0;
  std::array<char, kChunk> buffer;
  const ssize_t count = read(pipe_.get(), buffer.data(), buffer.size());
  if (count <= 0) {
    if (count == 0 || errno == EIO) {
      deliver_held(held_.size());
      pipe_.reset();
    }
    return 0;
  }
  const std::string_view bytes(buffer.data(), static_cast<size_t>(count));
  const size_t last_line_end = bytes.rfind('\n');
  if (held_.empty() || last_line_end != std::string_view::npos) held_since_ = monotonic_now();
  held_ += bytes;
  if (last_line_end != std::string_view::npos && !is_terminal_) {
    deliver_held(held_.size() - bytes.size() + last_line_end + 1);
  } else if (held_.size() >= kChunk || is_terminal_) {
    deliver_held(held_.size());
  }
  return bytes.size();
}

void OutputPipe::deliver_held(size_t bytes) {
  // Taken out first, because the receiver may drain this pipe in turn.
  const std::string lines = std::exchange(held_, held_.substr(bytes));
  if (bytes > 0) deliver_(std::string_view(lines).substr(0, bytes));
}

}  // namespace tpurun::agent
