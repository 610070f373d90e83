#include "base/interruption.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>

#include "base/file.h"

namespace tpurun {
namespace {

std::atomic<int> noted = 0;
std::atomic<int> passing_stop_signal = 0;
int extra_stop_signal = 0;
Pipe queue;

void on_signal(int number) {
  const int saved = errno;
  const int as = number == extra_stop_signal ? SIGTERM : number;
  if (int none = 0; as == SIGINT || as == SIGTERM || as == SIGHUP || as == passing_stop_signal)
    noted.compare_exchange_strong(none, as);
  const auto byte = static_cast<unsigned char>(number);
  [[maybe_unused]] const ssize_t written = write(queue.write.get(), &byte, 1);
  errno = saved;
}

}  // namespace

void note_signals(const std::vector<int>& more) {
  if (!queue.read) queue = make_pipe();
  for (const Fd* end : {&queue.read, &queue.write}) set_nonblocking(end->get());
  if (!more.empty()) extra_stop_signal = more.front();
  for (const int signal : more) std::signal(signal, on_signal);
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGUSR2}) std::signal(signal, on_signal);
  if (std::signal(SIGHUP, on_signal) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);  // nohup
}

void interrupt_on(int signal) {
  if (int former = passing_stop_signal.exchange(signal); former != signal)
    noted.compare_exchange_strong(former, 0);
}

int noted_stop_signal() { return noted; }
int take_stop_signal() { return noted.exchange(0); }
int signals_fd() { return queue.read.get(); }

std::vector<int> take_signals() {
  std::array<unsigned char, 256> bytes{};
  return {bytes.begin(),
          bytes.begin() + std::max<ssize_t>(read(signals_fd(), bytes.data(), bytes.size()), 0)};
}

void pause_for(Duration length) {
  const Time end = monotonic_now() + length;
  for (Duration left = length; noted == 0; left = end - monotonic_now()) {
    if (left <= 0ms) return;
    poll(nullptr, 0, static_cast<int>(std::min<Duration>(left, 50ms).count()));
  }
  throw Interrupted();
}

}  // namespace tpurun
