#include "launcher/diagnosis/evidence.h"

#include <fmt/format.h>

namespace tpurun {
namespace {

/// What follows the first `mark`, to the end of that line.
std::string_view after(std::string_view text, std::string_view mark) {
  const size_t at = text.find(mark);
  if (at == std::string_view::npos) return {};
  text.remove_prefix(at + mark.size());
  return text.substr(0, text.find('\n'));
}

std::string_view first_word(std::string_view text) { return text.substr(0, text.find_first_of(" ]")); }

}  // namespace

std::string child_named_in(std::string_view log) {
  // Open MPI's three forms.
  if (const std::string_view line = after(log, "noticed that process rank "); !line.empty())
    return fmt::format("its rank {} on {} was killed by signal {}", first_word(line),
                       first_word(after(line, "on node ")),
                       first_word(after(log.substr(log.find(line)), "signal ")));
  if (const std::string_view line = after(log, "MPI_ABORT was invoked on rank "); !line.empty())
    return fmt::format("its rank {} called MPI_Abort", first_word(line));
  if (const std::string_view line = after(log, "Process name: [["); !line.empty())
    return fmt::format("its rank {} exited with status {}", first_word(after(line, "],")),
                       trim(after(log, "Exit code:")));
  // MPICH's.
  if (const std::string_view line = after(log, "=   PID "); contains(line, " RUNNING AT "))
    return fmt::format("its process {} on {} ended with the code {}", first_word(line),
                       trim(after(line, "RUNNING AT ")), trim(after(log, "EXIT CODE:")));
  return {};
}

}  // namespace tpurun
