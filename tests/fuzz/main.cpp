// One program for all targets; TPURUN_FUZZ names the one to run.
#include <cstdint>
#include <map>

#include "base/text.h"
#include "tests/fuzz/targets.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tpurun::fuzz;
  static const auto kTarget = std::map<std::string, void (*)(std::string_view)>{
      {"spec", spec},         {"peer_link", peer_link}, {"tools_output", tools_output},
      {"records", records},   {"ranges", ranges},       {"hostfile", hostfile},
      {"frames", frames},     {"reports", reports},     {"pmi", pmi},
      {"cluster", cluster},   {"event_log", event_log}, {"peer_messages", peer_messages},
      {"patterns", patterns}, {"saves", saves},         {"scripts", scripts},
      {"replies", replies}}.at(tpurun::environment_value("TPURUN_FUZZ"));
  kTarget({reinterpret_cast<const char*>(data), size});
  return 0;
}
