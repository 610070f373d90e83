// tpurun explain
#pragma once

#include <string>
#include <string_view>

namespace tpurun {

/// docs/troubleshooting.md, which the build puts inside this program.
std::string_view troubleshooting_page();
/// That page's entry for a kind, or with none the list of kinds. Throws UsageError.
std::string explain(const std::string& kind);

}  // namespace tpurun
