// The hosts' names in short, as "n{0001..4096},login". Every worker gets the whole list.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/text.h"

namespace tpurun {

/// The first is what travels, and the agent makes the second of it.
inline constexpr const char* kFoldedHostsVariable = "TPURUN_FOLDED_HOSTS";
inline constexpr const char* kHostsVariable = "TPURUN_HOSTS";
/// Linux refuses to start a program with a longer variable.
inline constexpr size_t kLongestValue = (128 * 1024) - 64;

/// No name may hold a comma or a brace.
std::string fold_names(const Strings& names);
/// The names with commas between them; nothing if that is longer than `most_bytes`.
std::optional<std::string> unfold_names(std::string_view folded, size_t most_bytes);

}  // namespace tpurun
