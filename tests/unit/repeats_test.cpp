// Which output is progress.
#include <fmt/core.h>

#include <functional>

#include "launcher/agent/watch/lines.h"
#include "tests/unit/support.h"

namespace tpurun::agent {
namespace {

using Printer = std::function<std::string(int)>;

/// How many of 100 outputs are progress, after the first 20.
int count_progress(const Printer& print) {
  LineReader reader("");
  int count = 0;
  for (int i = 0; i < 120; ++i) {
    reader.read(print(i), false);
    count += reader.take_printed().news >= Repeats::News::figures && i >= 20 ? 1 : 0;
  }
  return count;
}

}  // namespace

TEST_CASE("output that only repeats itself is no progress") {
  const std::vector<Printer> printers{
      [](int i) { return fmt::format("{} 38 MB of 38 MB uploaded\r", "/-\\|"[i % 4]); },
      [](int i) { return fmt::format("\x1b[2K\r\xe2\xa0{} uploading", static_cast<char>(0x80 + (i % 10))); },
      [](int i) { return fmt::format("\b{}", "/-\\|"[i % 4]); },
      [](int i) { return "\rWaiting" + std::string(static_cast<size_t>(i), '.'); },
      [](int i) {
        return fmt::format("12:{:02}:{:02} Network error, entering retry loop\n", i / 60, i % 60);
      },
      [](int i) { return fmt::format("2026-01-05T10:{:02}:{:02}.{}Z still here\n", i / 60, i % 60, i * 37); },
      [](int i) { return fmt::format("I0105 10:00:{:02}.{:06} 77 sync.cc:4] waiting\n", i % 60, i * 997); },
      [](int i) { return fmt::format("[{}] waiting\n", (wall_clock_now() / 1s) + i); },
      [](int i) { return fmt::format("waited {:.1f}s ({}m{}s), {} seconds\n", i * 1.5, i / 60, i % 60, i); },
      [](int i) { return fmt::format(" 50%|###   | 5/10 [{:02}:{:02}<00:05]\r", i / 60, i % 60); },
      [](int i) { return fmt::format("Retrying (attempt {}) after error at 0x{:x}\n", i, i * 4099); },
      [](int i) { return fmt::format("step 7 failed {} times; trying again\n", i); },
      [](int i) { return fmt::format("rank {}: waiting\n", i % 8); },
      [](int i) { return fmt::format("connection refused, try {}\n", i); },
      [](int i) { return fmt::format("attempt {}/1000 failed\n", i); },
      [](int) { return "Traceback:\n  File a.py, line 3\n  File a.py, line 9\nOSError\n"; },
  };
  for (const Printer& print : printers) CHECK_MESSAGE(count_progress(print) == 0, print(3));
}

TEST_CASE("any other output is progress") {
  const std::vector<Printer> printers{
      [](int i) { return fmt::format("step {} loss 0.31\n", i); },
      [](int i) { return fmt::format("12:00:{:02} loss 0.{}\n", i % 60, 900 - i); },
      [](int i) { return fmt::format("{} {} MB of 380 MB uploaded\r", "/-\\|"[i % 4], i); },
      [](int i) { return fmt::format("step {}\n", i % 10); },
      [](int i) { return fmt::format("{}\n", i); },
      [](int i) { return fmt::format("transcribed {} hours of audio\n", i); },
      [](int i) { return fmt::format("heard {} minutes of audio\n", i); },
      [](int i) { return fmt::format("scored {}/400 prompts, failed: 0, retry: 0\n", i); },
      [](int i) { return fmt::format("attempt {} has loss 0.3\n", i); },
      [](int i) { return fmt::format("seen={} retry_count=0 retry=0\n", i); },
      [](int i) { return fmt::format("step {} needed a retry\n", i); },
      [](int i) { return fmt::format("/ uploading\rsent part-{:05}.tar to 10.0.0.1:80\n", i); },
      [](int i) { return "\r" + std::string(static_cast<size_t>(i), '#'); },
  };
  for (const Printer& print : printers) CHECK_MESSAGE(count_progress(print) == 100, print(3));
}

TEST_CASE("a counter that rises is progress, whatever stands around it") {
  Dice dice(1);
  for (int round = 0; round < 200; ++round) {
    const std::string before = dice.text(12, "abc /|-.:[]\x1b");
    const std::string after = dice.text(12, "abc /|-.:[]\x1b");
    const Printer print = [&](int i) { return fmt::format("{}x step {} of{}\n", before, i, after); };
    CHECK_MESSAGE(count_progress(print) == 100, print(3));
  }
}

}  // namespace tpurun::agent
