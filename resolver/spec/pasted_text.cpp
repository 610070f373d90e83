#include "resolver/spec/pasted_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace tpurun {
namespace {

constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

/// With no line indented, the first key that can only belong under the one before it.
std::optional<Place> find_lost_indentation(const std::shared_ptr<const Source>& source) {
  static const std::set<std::string> kInnerKeys{
      "address", "chief",    "procs", "ssh_config", "cpus",    "gpus", "network_bandwidth", "username",
      "port",    "key_file", "jump",  "host_keys",  "connect", "host", "python_venv",       "shared_envs",
      "job",     "kill",     "grace", "stall",      "silence", "when", "rendezvous",        "linger",
      "limit",   "file",     "line",  "where",      "ready",   "role"};
  std::optional<Place> found;
  std::string parent;
  int number = 0;
  for (const std::string_view line : split(source->text, '\n')) {
    ++number;
    const std::string_view content = trim(line.substr(0, line.find('#')));
    if (content.empty()) continue;
    if (line[0] == ' ') return std::nullopt;
    const std::string key(content.substr(0, content.find(':')));
    const bool is_variable =
        parent == "env" && key.find_first_of("abcdefghijklmnopqrstuvwxyz") == std::string::npos;
    if (!found && !parent.empty() && (kInnerKeys.contains(lower(key)) || is_variable))
      found = {source, number, 1};
    if (content.ends_with(':')) parent = lower(key);
  }
  return found;
}

}  // namespace

bool check_pasted_text(const std::shared_ptr<const Source>& source, Diagnostics& diagnostics) {
  int number = 0;
  std::optional<size_t> block_indent;  // Inside a `|` or `>` block, any character is the user's own.
  for (const std::string_view line : split(source->text, '\n')) {
    ++number;
    const size_t indent = line.find_first_not_of(' ');
    if (trim(line).empty() || trim(line).starts_with('#') || (block_indent && indent > *block_indent))
      continue;
    const std::string_view last_word = words(line.substr(0, line.find(" #"))).back();
    block_indent =
        last_word.starts_with('|') || last_word.starts_with('>') ? std::optional(indent) : std::nullopt;

    const size_t colon = line.find(':');
    const std::string_view value = colon == std::string_view::npos ? "" : line.substr(colon + 1);
    const Place place{source, number, static_cast<int>(indent) + 1};
    if (line.starts_with("```")) {
      diagnostics.error(place, "this line is a Markdown code fence, not YAML", "remove the ``` lines");
      return false;
    }
    if (line[indent] == '\t') {
      diagnostics.error(place, "this line is indented with a tab", "YAML only allows spaces there");
      return false;
    }
    if (line.substr(indent).starts_with(kNoBreakSpace) || value.starts_with(kNoBreakSpace)) {
      diagnostics.error(place, "this line has no-break spaces, as text pasted from a web page does",
                        "replace them with ordinary spaces");
      return false;
    }
  }
  const std::optional<Place> flattened = find_lost_indentation(source);
  if (flattened) {
    diagnostics.error(*flattened,
                      "this spec has lost its indentation, as happens when one is pasted from a web page",
                      "indent each key by two spaces more than the key that it belongs to");
  }
  return !flattened;
}

}  // namespace tpurun
