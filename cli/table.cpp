#include "cli/table.h"

#include <span>

namespace tpurun {

std::string format_table(const std::vector<Strings>& rows) {
  std::vector<size_t> widths(rows.at(0).size());
  for (const Strings& row : std::span(rows).subspan(1)) {
    for (size_t i = 0; i < row.size(); ++i) widths.at(i) = std::max(widths.at(i), row[i].size());
  }
  std::string text;
  for (const Strings& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) {
      if (widths[i] > 0)
        text += fmt::format("{:{}}  ", i < row.size() && !row[i].empty() ? row[i] : "-",
                            std::max(widths[i], rows[0][i].size()));
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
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
