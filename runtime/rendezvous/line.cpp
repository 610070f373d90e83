#include "runtime/rendezvous/line.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <span>

#include <sys/syscall.h>
#include "base/local_socket.h"
#include "runtime/rendezvous/framing.h"
#include "runtime/wire.h"

namespace tpurun::rendezvous {
namespace {

constexpr Duration kLongestDoze = 100ms;
constexpr size_t kLargestAnswer = size_t{16} << 20;

std::atomic<int (*)()> interrupt_check = nullptr;

}  // namespace

void set_interrupt_check(int (*check)()) { interrupt_check = check; }

void doze(std::span<pollfd> descriptors, Duration longest) {
  if (poll(descriptors.data(), descriptors.size(),
           static_cast<int>(std::min(longest, kLongestDoze).count())) > 0)
    return;
  const auto check = interrupt_check.load();
  if (check != nullptr && syscall(SYS_gettid) == getpid() && check() != 0) throw Interruption();
}

bool runs_under_tpurun() { return !environment_value(wire::kControlVariable).empty(); }

std::runtime_error unreachable() {
  return std::runtime_error("cannot reach tpurun (" + error_text(errno) +
                            "); is this a worker of a running job?");
}

Line::Line() {
  Fd socket = connect_local(environment_value(wire::kControlVariable) + wire::kLineSuffix, SOCK_STREAM);
  if (!socket) throw unreachable();
  const timeval patience{30, 0};
  setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  socket_ = PrivateFd(std::move(socket));
}

void Line::say(const Strings& fields) {
  const std::string message = wire::pack(fields);
  for (std::string_view rest = message; !rest.empty();) {
    const ssize_t count = send(fd(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return void(shutdown(fd(), SHUT_WR));
    rest.remove_prefix(static_cast<size_t>(std::max<ssize_t>(count, 0)));
  }
}

std::optional<Strings> Line::hear() {
  while (true) {
    if (auto message = wire::unpack(heard_, kLargestAnswer); message && !message->empty()) return message;
    std::array<char, 16384> buffer;
    const ssize_t count = recv(fd(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
    if (count <= 0) return Strings{"error", "tpurun's agent is gone"};
    heard_.append(buffer.data(), static_cast<size_t>(count));
  }
}

Strings Line::ask(const Strings& fields) {
  say(fields);
  while (true) {
    if (const std::optional<Strings> answer = hear()) {
      if (answer->front() != "ok") throw std::runtime_error(answer->back());
      return {answer->begin() + 1, answer->end()};
    }
    pollfd input{fd(), POLLIN, 0};
    doze({&input, 1});
  }
}

}  // namespace tpurun::rendezvous
