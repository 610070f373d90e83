#include "launcher/transport/shell.h"

#include "base/text.h"

namespace tpurun {

std::string last_words(std::string_view text) {
  Strings lines;
  for (const std::string_view line : split(text, '\n')) {
    if (!trim(line).empty()) lines.emplace_back(trim(line).substr(0, 200));
    if (lines.size() > 2) lines.erase(lines.begin());
  }
  return join(lines, "; ");
}

Failure shell_ended(std::string_view errors) {
  const std::string said = last_words(errors);
  return {Problem::no_agent,
          "the connection ended before the agent started" + (said.empty() ? "" : ": " + said),
          "check that this account can run `sh` there, and that its start-up files do not exit"};
}

}  // namespace tpurun
