#include "cli/table.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <span>

namespace tpurun {
namespace {

constexpr size_t kGap = 2;

/// The first column names the row, and is never cut.
void narrow(const Strings& headings, const Strings& expendable, std::vector<size_t>& widths) {
  constexpr size_t kReadable = 16, kLeast = 8;
  const size_t most = terminal_size().columns;
  const auto fits = [&](size_t widest) {
    size_t sum = widths[0];
    for (const size_t width : std::span(widths).subspan(1))
      sum += width > 0 ? std::min(width, widest) + kGap : 0;
    return most == 0 || sum <= most;
  };
  for (const std::string& heading : expendable) {
    if (!fits(kReadable))
      widths.at(static_cast<size_t>(std::ranges::find(headings, heading) - headings.begin())) = 0;
  }
  size_t widest = std::ranges::max(widths);
  while (widest > kLeast && !fits(widest)) --widest;
  for (size_t& width : std::span(widths).subspan(1)) width = std::min(width, widest);
}

/// Never within a character.
std::string cut_cell(std::string_view cell, size_t width, bool keeps_end) {
  if (cell.size() <= width) return std::string(cell);
  size_t at = keeps_end ? cell.size() - (width - 3) : width - 3;
  while (at > 0 && at < cell.size() && (cell[at] & 0xC0) == 0x80) keeps_end ? ++at : --at;
  return keeps_end ? "..." + std::string(cell.substr(at)) : std::string(cell.substr(0, at)) + "...";
}

}  // namespace

TerminalSize terminal_size() {
  winsize size{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  return {size.ws_row, size.ws_col > 0 ? size.ws_col : number_in<size_t>(environment_value("COLUMNS"))};
}

std::string format_table(const std::vector<Strings>& rows, const Strings& expendable) {
  const Strings& headings = rows.at(0);
  std::vector<size_t> widths(headings.size());
  for (const Strings& row : std::span(rows).subspan(1)) {
    for (size_t i = 0; i < row.size(); ++i) {
      if (!row[i].empty()) widths.at(i) = std::max({widths.at(i), row[i].size(), headings[i].size()});
    }
  }
  if (!expendable.empty()) narrow(headings, expendable, widths);
  std::string text;
  for (const Strings& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) {
      if (widths[i] == 0) continue;
      const bool is_filled = i < row.size() && !row[i].empty();
      text += fmt::format("{:{}}", is_filled ? cut_cell(row[i], widths[i], headings[i] == "command") : "-",
                          widths[i] + kGap);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string wrap_lines(const std::string& text) {
  const size_t most = terminal_size().columns;
  Strings lines;
  for (std::string_view line : split(text, '\n')) {
    for (size_t space = 0;
         most > 0 && line.size() > most && (space = line.rfind(' ', most)) != std::string_view::npos;
         line.remove_prefix(space + 1))
      lines.emplace_back(line.substr(0, space));
    lines.emplace_back(line);
  }
  return join(lines, "\n");
}

std::string shorten_command(const Command& command, size_t width) {
  const std::string script =
      replace_all(replace_all(std::string(trim(command.shell)), "\\\n", ""), "\n", "; ");
  const std::string text = printable(command.arguments.empty() ? script : shell_words(command.arguments));
  return text.size() <= width
             ? text
             : "..." +
                   text.substr(std::min(text.find(' ', text.size() - width + 3), text.size() - (width / 2)));
}

std::string headline_of_report(const Json& report) {
  if (!report.is_object()) return {};
  if (const Json cause = report.value("cause", Json()); cause.is_object()) return cause.value("message", "");
  const Json warnings = report.value("warnings", Json::array());
  return warnings.empty() ? "" : "warning: " + warnings[0].value("message", "");
}

}  // namespace tpurun
