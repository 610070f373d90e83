#include "cli/table.h"

#include <fmt/core.h>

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

}  // namespace tpurun
