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
std::atomic<bool> interrupted = false;
Pipe queue;

void on_signal(int number) {
  const int saved = errno;
  if (int none = 0; number == SIGINT || number == SIGTERM || number == SIGHUP)
    noted.compare_exchange_strong(none, number);
  const auto byte = static_cast<unsigned char>(number);
  [[maybe_unused]] const ssize_t written = write(queue.write.get(), &byte, 1);
  errno = saved;
}

}  // namespace

void note_signals() {
  if (!queue.read) queue = make_pipe();
  for (const Fd* end : {&queue.read, &queue.write}) set_nonblocking(end->get());

  for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGUSR2}) std::signal(signal, on_signal);
  if (std::signal(SIGHUP, on_signal) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);  // nohup
}

void set_interrupted(bool is_interrupted) { interrupted = is_interrupted; }

int noted_stop_signal() { return noted == 0 && interrupted ? SIGTERM : noted.load(); }
int take_stop_signal() { return noted.exchange(0); }
int signals_fd() { return queue.read.get(); }

std::vector<int> take_signals() {
  std::array<unsigned char, 256> bytes{};
  return {bytes.begin(),
          bytes.begin() + std::max<ssize_t>(read(signals_fd(), bytes.data(), bytes.size()), 0)};
}

void pause_for(Duration length) {
  const Time end = monotonic_now() + length;
  for (Duration left = length; noted_stop_signal() == 0; left = end - monotonic_now()) {
    if (left <= 0ms) return;
    poll(nullptr, 0, static_cast<int>(std::min<Duration>(left, 50ms).count()));
  }
  throw Interrupted();
}

}  // namespace tpurun
