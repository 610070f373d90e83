#include "base/interruption.h"

#include <poll.h>

#include <atomic>
#include <csignal>

namespace tpurun {
namespace {

std::atomic<int> noted = 0;

}  // namespace

void note_stop_signals() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    const auto before = std::signal(signal, [](int number) {
      int none = 0;
      noted.compare_exchange_strong(none, number);
    });
    if (signal == SIGHUP && before == SIG_IGN) std::signal(signal, SIG_IGN);  // nohup
  }
  // They are meant for workers, and there are none yet.
  for (const int signal : {SIGUSR1, SIGUSR2}) std::signal(signal, [](int) {});
}

int noted_stop_signal() { return noted; }

void pause_for(Duration length) {
  const Time end = monotonic_now() + length;
  for (Duration left = length; noted == 0; left = end - monotonic_now()) {
    if (left <= 0ms) return;
    poll(nullptr, 0, static_cast<int>(std::min<Duration>(left, 50ms).count()));
  }
  throw Interrupted();
}

}  // namespace tpurun
