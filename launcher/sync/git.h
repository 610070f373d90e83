// What git knows of the code. Every call blocks, within a deadline.
#pragma once

#include <optional>

#include "base/text.h"
#include "resolver/plan/plan.h"

namespace tpurun::sync {

/// The top folder of the repository that `folder` is in; empty if there is none.
std::string find_repository(const std::string& folder);
/// The tree is dirty if a tracked file has changed, as for `git describe --dirty`.
GitState read_git_state(const std::string& folder);
/// Sorted, and relative to `top`. Nothing if git cannot tell.
std::optional<Strings> list_tracked(const std::string& top);

}  // namespace tpurun::sync
