#include "resolver/hosts/diagnostics.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/file.h"

namespace tpurun {
namespace {

constexpr size_t kMostFileBytes = size_t{4} << 20;
constexpr size_t kMostErrors = 50;

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t cost = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)});
      diagonal = std::exchange(row[j], cost);
    }
  }
  return row.back();
}

std::string quote_line(const Place& place) {
  constexpr size_t kWidth = 100;
  const auto lines = split(place.source->text, '\n');
  if (static_cast<size_t>(place.line) > lines.size()) return {};
  std::string_view line = lines[static_cast<size_t>(place.line) - 1];
  size_t column = std::min(static_cast<size_t>(std::max(place.column, 1)) - 1, line.size());
  if (column > kWidth) {
    line.remove_prefix(column - (kWidth / 2));
    column = kWidth / 2;
  }
  const std::string shown = printable(std::string(line.substr(0, column + kWidth)));
  const auto letters =
      std::ranges::count_if(line.substr(0, column), [](char c) { return (c & 0xC0) != 0x80; });
  return fmt::format("{:>5} | {}\n      | {:>{}}\n", place.line, shown, "^", letters + 1);
}

}  // namespace

void Diagnostics::error(const Place& place, std::string message, std::string help) {
  // An alias or a range repeats one mistake many times.
  const bool repeated = std::ranges::any_of(errors_, [&](const Diagnostic& other) {
    return other.place.line == place.line && other.message == message;
  });
  if (!repeated && errors_.size() < kMostErrors)
    errors_.push_back({place, std::move(message), std::move(help)});
}

std::string Diagnostics::render() const {
  std::vector<Diagnostic> sorted = errors_;
  std::ranges::stable_sort(sorted, {}, [](const Diagnostic& error) {
    return std::pair(error.place.source ? error.place.source->name : "", error.place.line);
  });
  std::string text;
  for (const auto& [place, message, help] : sorted) {
    text += fmt::format("tpurun: error: {}\n", message);
    if (place.source && place.line > 0) {
      text +=
          fmt::format("  --> {}:{}:{}\n{}", place.source->name, place.line, place.column, quote_line(place));
    } else if (place.source) {
      text += fmt::format("  --> {}\n", place.source->name);
    }
    if (!help.empty()) text += fmt::format("  help: {}\n", help);
  }
  if (errors_.size() == kMostErrors)
    text += fmt::format("tpurun: only the first {} are shown\n", kMostErrors);
  return text;
}

Place flag_place(std::string flag) { return {make_source(std::move(flag), "")}; }

std::shared_ptr<const Source> make_source(std::string name, std::string text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  text = replace_all(replace_all(std::move(text), "\r\n", "\n"), "\r", "\n");
  return std::make_shared<const Source>(Source{std::move(name), std::move(text)});
}

std::shared_ptr<const Source> load_source(const std::string& path, const Place& named_at,
                                          Diagnostics& diagnostics) {
  std::optional<std::string> text = read_file(path, kMostFileBytes);
  if (!text) {
    const std::string reason = errno == EFBIG ? "it is larger than 4 MiB" : error_text(errno);
    diagnostics.error(named_at, fmt::format("cannot read {}: {}", path, reason));
    return nullptr;
  }
  if (text->find('\0') != std::string::npos) {
    diagnostics.error(named_at, fmt::format("{} is not UTF-8 text", path), "save it with the encoding UTF-8");
    return nullptr;
  }
  return make_source(path, std::move(*text));
}

std::string suggest(std::string_view word, const Strings& known) {
  if (known.empty()) return {};
  const std::string typed = lower(word.substr(0, 64));
  const auto distance = [&](const std::string& name) { return edit_distance(typed, lower(name)); };
  const std::string& nearest = *std::ranges::min_element(known, {}, distance);
  if (distance(nearest) <= std::max<size_t>(2, typed.size() / 3)) {
    return fmt::format("did you mean `{}`?", nearest);
  }
  for (const std::string& name : known) {
    if (typed.size() > 2 && (name.starts_with(typed) || typed.starts_with(name) || typed.ends_with(name))) {
      return fmt::format("did you mean `{}`?", name);
    }
  }
  return "expected one of: " + join_some(known, 24);
}

}  // namespace tpurun
