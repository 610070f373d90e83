#include "launcher/diagnosis/evidence.h"

#include <fmt/core.h>

#include <csignal>

namespace tpurun {

std::string describe_exit(const Exited& exited) {
  const auto [code, signal] = exited.status;
  const std::string path = code == 127 ? fmt::format(" (PATH there is {})", exited.path) : "";
  if (!exited.start_error.empty()) return fmt::format("could not be started: {}{}", exited.start_error, path);
  if (signal != 0) return "was killed by " + signal_name(signal);
  if (code == 127) return "exited with status 127: command not found" + path;
  if (code > 128 && code <= 128 + SIGSYS) {
    return fmt::format("exited with status {}, which is how a shell reports {}", code,
                       signal_name(code - 128));
  }
  return fmt::format("exited with status {}", code);
}

Strings last_lines(std::string_view log, size_t most) {
  constexpr size_t kWidest = 400;
  Strings lines;
  for (std::string_view line : split(log, '\n')) {
    line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
    line.remove_prefix(line.rfind('\r') + 1);  // What a progress bar last showed.
    if (line.empty()) continue;
    lines.push_back(line.size() > kWidest ? std::string(line.substr(0, kWidest)) + " ..."
                                          : std::string(line));
  }
  lines.erase(lines.begin(), lines.end() - static_cast<ptrdiff_t>(std::min(most, lines.size())));
  return lines;
}

}  // namespace tpurun
