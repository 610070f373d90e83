// What mpirun says of the rank that made it give up.
#pragma once

#include <string>
#include <string_view>

namespace tpurun {

/// "its rank 2 on h3 exited on signal 11 (Segmentation fault)"; empty if the log names none.
std::string child_named_in(std::string_view log);

}  // namespace tpurun
