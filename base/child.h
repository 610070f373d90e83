// A helper program of tpurun's own, such as ssh. It never outlives its owner.
#pragma once

#include <functional>
#include <optional>

#include "base/file.h"
#include "base/process.h"
#include "base/time.h"

namespace tpurun {

class Child {
 public:
  /// Without `may_prompt` it has no terminal, so it cannot ask anything and Ctrl-C does not reach it.
  /// Throws std::system_error.
  Child(const Strings& arguments, bool may_prompt, Strings environment = current_environment());
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  pid_t pid() const { return pid_; }
  /// Its exit code, as a shell gives it, once it has ended.
  std::optional<int> exit_code() const;

  /// Waits this long at most for what it prints, and passes that on. Returns whether there may be more at
  /// once.
  bool read_output(Duration timeout, const std::function<void(std::string_view bytes, bool is_stderr)>& take);

  Fd in, out, err;

 private:
  pid_t pid_ = 0;
  bool may_prompt_;
};

struct Finished {
  int exit_code = 0;
  std::string out, err;
};
/// Blocks. Nothing if it has not ended in time, or a stop signal has been noted. One that cannot be started
/// has the code 126.
std::optional<Finished> run_to_end(const Strings& arguments, Duration timeout);
/// Its stdout, if it has succeeded.
std::optional<std::string> output_of(const Strings& arguments, Duration timeout);

/// Whether a person is at a terminal on which tpurun is in the foreground.
bool can_prompt();

}  // namespace tpurun
