#include "launcher/diagnosis/evidence.h"

#include <fmt/core.h>

#include <csignal>

namespace tpurun {
namespace {

constexpr size_t kMostEvidence = 16;

std::string cut_to(std::string_view line, size_t width) {
  return std::string(line.substr(0, width)) + (line.size() > width ? " ..." : "");
}

/// PyTorch puts "[rank3]: " before each line of a traceback.
Strings plain_lines(std::string_view log) {
  Strings lines = last_lines(log, 400);
  for (std::string& line : lines) {
    const size_t end = line.find("]:");
    if (line.starts_with("[rank") && end < 16) line.erase(0, end + 3);
  }
  // The carets under a line of source, and the frame of tpurun's own hook.
  std::erase_if(lines,
                [](const std::string& line) { return line.find_first_not_of(" ^~") == std::string::npos; });
  for (auto line = lines.begin(); line != lines.end();) {
    const bool ours = contains(*line, "/python/_tpurun_");
    const bool has_source = ours && line + 1 != lines.end() && (line + 1)->starts_with("    ");
    line = ours ? lines.erase(line, line + (has_source ? 2 : 1)) : line + 1;
  }
  return lines;
}

/// The lines of the last traceback, down to its exception, as a range of indices.
std::pair<size_t, size_t> last_traceback(const Strings& lines) {
  for (size_t first = lines.size(); first-- > 0;) {
    if (!contains(lines[first], "Traceback (most recent call last)")) continue;
    // One that Python itself passed over, in its shutdown, is not why it failed.
    if (first > 0 && lines[first - 1].starts_with("Exception ignored")) continue;
    size_t end = first + 1;
    while (end < lines.size() && lines[end].starts_with(' ')) ++end;
    return {first, std::min(end + 1, lines.size())};
  }
  return {0, 0};
}

Strings slice(const Strings& lines, size_t first, size_t end) {
  return {lines.begin() + static_cast<ptrdiff_t>(first),
          lines.begin() + static_cast<ptrdiff_t>(std::min(end, lines.size()))};
}

/// faulthandler lists every thread, each with its innermost frame first.
Strings crash_report(const Strings& lines) {
  const auto fatal =
      std::ranges::find_if(lines, [](auto& line) { return line.starts_with("Fatal Python error"); });
  if (fatal == lines.end()) return {};
  Strings report{*fatal};
  // What a native library said just before it aborted.
  if (contains(*fatal, "Abort"))
    report.insert(report.begin(), fatal - std::min<ptrdiff_t>(fatal - lines.begin(), 4), fatal);
  auto line = std::find_if(fatal, lines.end(), [](auto& text) { return text.starts_with("Current thread"); });
  if (line == lines.end()) return report;
  for (++line; line != lines.end() && line->starts_with(' ') && report.size() < 10; ++line)
    report.emplace_back(trim(*line));
  return report;
}

}  // namespace

Strings lines_that_matter(std::string_view log) {
  const Strings lines = plain_lines(log);
  if (Strings report = crash_report(lines); !report.empty()) return report;
  const auto [first, end] = last_traceback(lines);
  if (first == end) return slice(lines, lines.size() - std::min<size_t>(lines.size(), 8), lines.size());
  Strings shown = slice(lines, first, end);
  // The program's own frames come first, and the ones that raised last.
  if (shown.size() > kMostEvidence) {
    shown.erase(shown.begin() + 5, shown.end() - (kMostEvidence - 7));
    shown.insert(shown.begin() + 5, "  ...");
  }
  if (end < lines.size()) shown.push_back(lines.back());
  return shown;
}

std::string last_exception(std::string_view log) {
  const Strings lines = plain_lines(log);
  const auto [first, end] = last_traceback(lines);
  return first != end && lines.size() - end <= 3 && !lines[end - 1].starts_with(' ') ? lines[end - 1] : "";
}

std::string error_before_exit(std::string_view log) {
  if (std::string exception = last_exception(log); !exception.empty()) return exception;
  Strings lines = last_lines(log, 12);
  // Hydra ends with that advice, and begins the paragraph before it with a wrong override's fault.
  if (!lines.empty() && contains(lines.back(), "HYDRA_FULL_ERROR")) {
    const std::string* fault = find_first(lines, [](const std::string& line) {
      return line.starts_with("Could not ") || line.starts_with("Cannot ");
    });
    return fault != nullptr ? *fault : lines[lines.size() - std::min<size_t>(lines.size(), 2)];
  }
  return !lines.empty() && contains(lower(lines.back()), "error: ") ? lines.back() : "";
}

std::string headline_of(std::string_view text) { return cut_to(trim(text.substr(0, text.find('\n'))), 200); }

std::string describe_exit(const Exited& exited) {
  const auto [code, signal] = exited.status;
  const std::string path = code == 127 ? fmt::format(" (PATH there is {})", exited.path) : "";
  if (!exited.start_error.empty()) return fmt::format("could not be started: {}{}", exited.start_error, path);
  if (exited.is_out_of_memory) return "was killed for lack of memory (OOM)";
  if (signal != 0) return "was killed by " + signal_name(signal);
  if (code == 127) return "exited with status 127: command not found" + path;
  if (code > 128 && code <= 128 + SIGSYS) {
    return fmt::format("exited with status {}, which is how a shell reports {}", code,
                       signal_name(code - 128));
  }
  return fmt::format("exited with status {}", code);
}

Strings last_lines(std::string_view log, size_t most) {
  Strings lines;
  for (std::string_view line : split(log, '\n')) {
    line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
    line.remove_prefix(line.rfind('\r') + 1);  // What a progress bar last showed.
    if (!line.empty()) lines.push_back(cut_to(line, 400));
  }
  lines.erase(lines.begin(), lines.end() - static_cast<ptrdiff_t>(std::min(most, lines.size())));
  return lines;
}

}  // namespace tpurun
