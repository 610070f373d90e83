#include "launcher/agent/watch/lines.h"

#include <array>
#include <cstring>

namespace tpurun::agent {
namespace {

constexpr std::string_view kMeshLine = "Waiting to connect to client mesh master";
constexpr size_t kLongestLine = 4096;

/// What a framework prints, again and again, while it can do nothing.
constexpr std::array<std::string_view, 9> kWaitingLines{
    kMeshLine,
    "tasks to connect",
    "Example stragglers:",
    "failed to connect/validate to host",
    "Waiting in store based barrier",
    "Waiting for other workers",
    "still waiting for response from worker",
    "The client socket has failed to connect to",
    "No socket on (",
};

/// What a framework logs at its start for each kind of device that it does not find.
constexpr std::array<std::string_view, 4> kBackendNoise{"Unable to initialize backend",
                                                        "Could not find cuda drivers",
                                                        "Could not load dynamic library", "No GPU/TPU found"};
constexpr size_t kStartUpBytes = size_t{256} * 1024;

/// memmem is several times faster than string_view::find on text.
size_t find(std::string_view text, std::string_view part, size_t from = 0) {
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found != nullptr ? static_cast<size_t>(static_cast<const char*>(found) - text.data())
                          : std::string_view::npos;
}

bool is_ordinary(std::string_view line) {
  // TensorFlow lists its stragglers on lines of their own.
  if (trim(line).empty() || line.starts_with("/job:")) return false;
  return none_of(kWaitingLines, [&](auto known) { return contains(line.substr(0, kLongestLine), known); });
}

bool has_ordinary_line(std::string_view text) {
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (is_ordinary(line)) return true;
  }
  return false;
}

}  // namespace

LineSearch::LineSearch(const std::string& pattern)
    : pattern_(pattern.empty() ? nullptr : std::make_unique<LinePattern>(pattern)) {}

std::optional<std::string> LineSearch::read(std::string_view bytes, bool is_stderr) {
  if (!pattern_) return std::nullopt;
  std::string& unfinished = is_stderr ? unfinished_err_ : unfinished_out_;
  for (size_t end = bytes.find_first_of("\r\n"); end != std::string_view::npos;
       end = bytes.find_first_of("\r\n")) {
    std::string line = std::exchange(unfinished, {}).append(bytes.substr(0, std::min(end, kLongestLine)));
    if (pattern_->matches(line)) {
      pattern_.reset();
      return line;
    }
    bytes.remove_prefix(end + 1);
  }
  unfinished.append(bytes.substr(0, kLongestLine - std::min(unfinished.size(), kLongestLine)));
  return std::nullopt;
}

std::optional<std::string> LineReader::find_last_failing() {
  const std::optional<std::string> line = failing_.read("\n", false);
  return line ? line : failing_.read("\n", true);
}

LinesSeen LineReader::read(std::string_view bytes, bool is_stderr) {
  printed_.anything = true;
  printed_.bytes += bytes.size();
  judge_lines(bytes);
  LinesSeen seen;
  size_t last = 0;
  for (size_t at = find(bytes, kMeshLine); at != std::string_view::npos;
       at = find(bytes, kMeshLine, at + 1)) {
    ++seen.mesh_lines;
    last = at;
  }
  seen.unserved_mpi = is_stderr && bytes_read_ <= kStartUpBytes &&
                      find(bytes, "No PMIx server was reachable") != std::string_view::npos;
  seen.noise = find_noise(bytes);
  seen.ordinary = has_ordinary_line(bytes.substr(last));
  seen.ignores_stop = is_stderr && find(bytes, "SIGTERM caught") != std::string_view::npos;
  seen.awaited = awaited_.read(bytes, is_stderr).has_value();
  seen.failing = failing_.read(bytes, is_stderr);
  return seen;
}

void LineReader::judge_lines(std::string_view bytes) {
  using News = Repeats::News;
  // Once there is progress, a few more lines are only read in order to know them when they come again.
  constexpr size_t kMostAfterProgress = 8192, kMostJudged = size_t{1} << 20;
  const Time wall_clock = wall_clock_now();
  while (!bytes.empty()) {
    if (bytes_judged_ > (printed_.news >= News::figures ? kMostAfterProgress : kMostJudged)) {
      printed_.news = News::progress;
      return repeated_line_.clear();
    }
    const std::string_view line = bytes.substr(0, bytes.find_first_of("\r\n\b"));
    bytes.remove_prefix(std::min(line.size() + 1, bytes.size()));
    bytes_judged_ += line.size() + 1;
    const News news =
        is_ordinary(line) ? repeats_.judge(line.substr(0, kLongestLine), wall_clock) : News::none;
    printed_.news = std::max(printed_.news, news);
    if (news < News::figures) printed_.repeated_bytes += line.size() + 1;
    if (news != News::none) repeated_line_ = news >= News::figures ? "" : line.substr(0, 200);
  }
}

Printed LineReader::take_printed() {
  bytes_judged_ = 0;
  return std::exchange(printed_, {});
}

Strings LineReader::find_noise(std::string_view bytes) {
  Strings found;
  if (std::exchange(bytes_read_, bytes_read_ + bytes.size()) > kStartUpBytes) return found;
  for (const std::string_view fragment : kBackendNoise) {
    const size_t at = find(bytes, fragment);
    // In an exception the same words are fatal.
    if (at == std::string_view::npos || bytes.substr(0, at).ends_with("Error: ") ||
        has(noise_seen_, fragment))
      continue;
    found.push_back(noise_seen_.emplace_back(fragment));
  }
  return found;
}

}  // namespace tpurun::agent
