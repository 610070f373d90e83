// What is written from the command line's definition.
#pragma once

#include "base/text.h"

namespace tpurun {

// Completion scripts for shells, from the command line's own description.

struct CommandWords {
  std::string name, help;
  Strings flags;
  std::vector<std::pair<std::string, std::string>> options;  ///< As they are typed, and what they do.
  bool takes_run = false;
};

/// The first command is the default one. Throws UsageError for a shell that it does not know.
std::string completion_script(const std::string& shell, const std::vector<CommandWords>& commands);

// tpurun(1). Its commands and flags come from the parser, so the two cannot differ.

std::string man_page(const std::string& description, const std::vector<CommandWords>& commands);

}  // namespace tpurun
