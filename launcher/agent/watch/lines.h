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
  bool ignores_stop = false;
  bool unserved_mpi = false;  ///< Open MPI 5 has said that each rank is a world of its own.
  Strings noise;              ///< Each kind only once.
};

/// What has been printed between two samples.
struct Printed {
  bool anything = false;
  Repeats::News news = Repeats::News::none;  ///< The most that any line said.
  uint64_t repeated_bytes = 0;
};

class LineReader {
 public:
  explicit LineReader(const std::string& awaited_pattern);

  LinesSeen read(std::string_view bytes, bool is_stderr);
  /// Since the last call.
  Printed take_printed();
  /// The latest line, if it was no progress.
  const std::string& repeated_line() const { return repeated_line_; }

 private:
  bool finds_awaited(std::string_view bytes, std::string& unfinished);

  Strings find_noise(std::string_view bytes);
  void judge_lines(std::string_view bytes);

  Repeats repeats_;
  Printed printed_;
  size_t bytes_judged_ = 0;  ///< Since `printed_` was last taken.
  std::string repeated_line_;
  size_t bytes_read_ = 0;
  Strings noise_seen_;
  std::unique_ptr<LinePattern> awaited_;
  std::string unfinished_out_, unfinished_err_;
};

}  // namespace tpurun::agent
