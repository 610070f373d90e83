// Turns pieces of many tasks' output into whole, tagged lines.
#pragma once

#include <map>

#include "cli/console/terminal.h"
#include "launcher/record/output_store.h"

namespace tpurun {

class LineWriter {
 public:
  LineWriter(Terminal& terminal, OutputReader& logs, bool prefixed)
      : terminal_(terminal), logs_(logs), prefixed_(prefixed) {}

  /// Output of other tasks is ignored.
  void show_task(const TaskLabel& label);
  void forget_tasks();
  /// A person types into this task, so its stdout passes at once and as it is.
  void show_unchanged(TaskId task);
  /// It gives what stands before the lines that end in a piece.
  std::function<std::string(const Piece&)> stamp;
  /// Every piece must pass here, so that a gap in a log shows.
  void write_stored(const Piece& piece, bool is_shown = true);
  void write_unstored(const Output& output);
  /// tpurun's own words, which end with a newline.
  void write_message(std::string_view text);
  /// Shows progress bars that have no line end yet, and flushes.
  void pause();
  void finish();

 private:
  struct Span {
    uint64_t offset, size;
  };
  /// One stream of one task, with the line that it is in the middle of. Only the start of a long line is
  /// held in memory; the rest is read from the log again.
  struct Source {
    std::string prefix, log;
    std::string head;
    std::vector<Span> rest;
    Time since{};
    bool changed = false, is_typed_into = false;
    std::string stamp;
  };

  Source* find(TaskId task, bool is_stderr);
  void write(Source& source, std::string_view bytes, std::optional<uint64_t> offset);
  void hold(Source& source, std::string_view bytes, std::optional<uint64_t> offset);
  /// Writes what is held, and leaves the line open.
  void release(Source& source);
  void end_task(TaskId task);
  void begin_line(const Source* source);

  Terminal& terminal_;
  OutputReader& logs_;
  bool prefixed_;
  std::map<std::pair<TaskId, bool>, Source> sources_;
  std::map<TaskId, uint64_t> read_up_to_;
  std::vector<Source*> unfinished_;
  const Source* open_line_ = nullptr;
  bool previewing_ = false;
};

}  // namespace tpurun
