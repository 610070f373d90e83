// A rough reading of a shell string: enough to tell which programs it runs, and with which flags.
#pragma once

#include <string_view>
#include <vector>

#include "base/text.h"

namespace tpurun {

/// The words of each simple command, without their quotes. Nothing is expanded.
std::vector<Strings> simple_commands(std::string_view script);

inline constexpr std::string_view kAllArguments = R"("$@")";
/// The script, byte for byte, with blanks for its comments, and an x for whatever is quoted, escaped or
/// within
/// `$()`. Only `kAllArguments` keeps its quotes.
std::string outline_of(std::string_view script);

}  // namespace tpurun
