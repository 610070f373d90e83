// A thread that follows the logs and writes to one descriptor. However slow the reader, the run goes on.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <variant>

#include "cli/console/line_writer.h"

namespace tpurun {

class Printer : public std::enable_shared_from_this<Printer> {
 public:
  /// Show this task alone, from the start of its output.
  struct Only {
    TaskLabel label;
  };
  /// Show this task's stdout at once and as it is.
  struct Unchanged {
    TaskId task;
  };
  /// A task to show, output that is not in the logs, or tpurun's own words.
  using Item = std::variant<TaskLabel, Only, Unchanged, Output, std::string>;

  /// Shows one stream, or both.
  Printer(int fd, std::optional<Stream> stream, const std::string& run_directory, bool prefixed);

  /// The thread shares the ownership, because one that is stuck in a write is left behind.
  void start();
  void set_stored(uint64_t pieces);
  /// Shown after everything that is stored by now.
  void add(Item item);
  size_t bytes_in_memory();
  uint64_t count_printed();
  /// Waits until everything is written. False if the reader has taken nothing for `timeout`.
  bool drain(Duration timeout);
  const Terminal& terminal() const { return terminal_; }

 private:
  void follow();
  void print_stored(uint64_t first, size_t count);
  void print(const Item& item, uint64_t pieces_printed);

  std::optional<Stream> stream_;
  Terminal terminal_;
  OutputReader logs_;
  LineWriter lines_;

  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t stored_ = 0, printed_ = 0;
  std::deque<std::pair<uint64_t, Item>> items_;
  size_t bytes_in_memory_ = 0;
  bool draining_ = false;
};

}  // namespace tpurun
