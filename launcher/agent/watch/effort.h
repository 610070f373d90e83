// Whether a process uses more than next to no CPU, or moves more than next to no data.
//
// The allowances are rates with a little credit, so that neither the coarse ticks of /proc nor a waiting
// program's occasional poll counts as work. PyTorch's rank 0 waits at 2% of a core and 4 kB/s.
#pragma once

#include <cstdint>
#include <utility>

#include "base/time.h"

namespace tpurun::agent {

struct Usage {
  Duration cpu{};
  uint64_t bytes = 0;
};

class Effort {
 public:
  /// Takes what was used in `elapsed`, and returns whether that is work.
  bool spend(Usage used, Duration elapsed) {
    const double seconds = static_cast<double>(elapsed.count()) / 1000;
    const bool by_cpu =
        charge(cpu_ms_, static_cast<double>(used.cpu.count()), seconds * kCpuMsPerSecond, kMostCpuMs);
    const bool by_data =
        charge(bytes_, static_cast<double>(used.bytes), seconds * kBytesPerSecond, kMostBytes);
    const bool settling = std::exchange(settling_, std::max<Duration>(settling_ - elapsed, 0ms)) > 0ms;
    return by_cpu || (by_data && !settling);
  }

  /// Whether so much CPU time in `elapsed` is work, whatever credit a process has.
  static bool is_surely_work(Duration cpu, Duration elapsed) {
    return static_cast<double>(cpu.count()) >
           kMostCpuMs + (static_cast<double>(elapsed.count()) / 1000 * kCpuMsPerSecond);
  }

  /// For a process that is about to dial and then wait. Dialling loads libraries and looks names up.
  void let_settle() {
    cpu_ms_ = kMostCpuMs;
    bytes_ = kMostBytes;
    settling_ = 1s;
  }
  bool is_settling() const { return settling_ > 0ms; }

 private:
  static constexpr double kCpuMsPerSecond = 40, kMostCpuMs = 100;
  static constexpr double kBytesPerSecond = 8192, kMostBytes = 32768;

  static bool charge(double& credit, double used, double earned, double most) {
    const double left = credit + earned - used;
    credit = left < 0 ? 0 : left > most ? most : left;
    return left < 0;
  }

  double cpu_ms_ = 10, bytes_ = 8192;
  Duration settling_{};
};

}  // namespace tpurun::agent
