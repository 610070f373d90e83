#include "cli/commands.h"

#include <fmt/core.h>

#include "launcher/record/run_directory.h"
#include "resolver/hosts/diagnostics.h"

namespace tpurun {

/// An entry is a paragraph that begins with its kinds, as in "**`exit`, `signal`.** A worker ...".
std::string explain(const std::string& kind) {
  const std::string wanted = replace_all(lower(trim(kind)), "_", "-");
  const std::string page = replace_all(std::string(troubleshooting_page()), "\n\n", "\f");
  Strings kinds;
  for (const std::string_view paragraph : split(page, '\f')) {
    const size_t end = paragraph.find(".**");
    if (!paragraph.starts_with("**`") || end == std::string_view::npos) continue;
    const std::vector<std::string_view> parts = split(paragraph.substr(0, end), '`');
    for (size_t i = 1; i < parts.size(); i += 2) {
      if (parts[i] == wanted) return fmt::format("{}: {}\n", wanted, trim(paragraph.substr(end + 3)));
      kinds.emplace_back(parts[i]);
    }
  }
  if (wanted.empty()) return join(kinds, "\n") + "\n";
  const std::string near = suggest(wanted, kinds);
  throw UsageError(fmt::format("there is no kind `{}`\n  help: {}", kind,
                               near.starts_with("did") ? near : "`tpurun explain` lists them"));
}

}  // namespace tpurun
