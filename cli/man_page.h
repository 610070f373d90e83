// tpurun(1). Its commands and flags come from the parser, so the two cannot differ.
#pragma once

#include <string>
#include <vector>

#include "cli/completion.h"

namespace tpurun {

std::string man_page(const std::string& description, const std::vector<CommandWords>& commands);

}  // namespace tpurun
