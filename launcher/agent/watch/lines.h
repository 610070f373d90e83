// What a task's output says of its state. Only a few cheap searches run on every byte.
#pragma once

#include <memory>

#include "base/line_pattern.h"
#include "base/text.h"
#include "launcher/agent/watch/repeats.h"

namespace tpurun::agent {

struct LinesSeen {
  int mesh_lines = 0;
  bool ordinary =
      false;  ///< Any line that is not a known waiting line; after the last mesh line, if there is one.
  bool awaited = false;
  std::optional<std::string> failing;  ///< The first line that `fail.line` matches.
  bool ignores_stop = false;
  bool unserved_mpi = false;  ///< Open MPI 5 has said that each rank is a world of its own.
  Strings noise;              ///< Each kind only once.
};

/// What has been printed between two samples.
struct Printed {
  bool anything = false;
  bool has_other_source = false;             ///< Some of the lines were read from a file.
  Repeats::News news = Repeats::News::none;  ///< The most that any line said.
  uint64_t bytes = 0, repeated_bytes = 0;
};

/// Looks for the first line that a pattern matches, in output that comes in pieces.
class LineSearch {
 public:
  explicit LineSearch(const std::string& pattern);
  std::optional<std::string> read(std::string_view bytes, bool is_stderr);

 private:
  std::unique_ptr<LinePattern> pattern_;
  std::string unfinished_out_, unfinished_err_;
};

class LineReader {
 public:
  explicit LineReader(const std::string& awaited_pattern, const std::string& failing_pattern = "")
      : awaited_(awaited_pattern), failing_(failing_pattern) {}
  /// At the end of the output, whose last lines may lack their ends.
  std::optional<std::string> find_last_failing();

  LinesSeen read(std::string_view bytes, bool is_stderr);
  /// What has gone into a file, and not to the console.
  void read_elsewhere(std::string_view bytes) {
    printed_.has_other_source = true;
    judge_lines(bytes);
  }
  /// Since the last call.
  Printed take_printed();
  bool has_counted_steps() const { return repeats_.has_counted_steps(); }
  /// The latest line, if it was no progress.
  const std::string& repeated_line() const { return repeated_line_; }

 private:
  Strings find_noise(std::string_view bytes);
  void judge_lines(std::string_view bytes);

  Repeats repeats_;
  Printed printed_;
  size_t bytes_judged_ = 0;  ///< Since `printed_` was last taken.
  std::string repeated_line_;
  size_t bytes_read_ = 0;
  Strings noise_seen_;
  LineSearch awaited_, failing_;
};

// Reading the progress bars of tqdm, Lightning and Keras.

struct Bar {
  std::string step;  ///< As in "12/100".
  std::optional<Duration> time_left;
};

/// The latest in this output. One that has run to its end only counts if there is no other.
std::optional<Bar> find_bar(std::string_view output);

}  // namespace tpurun::agent
