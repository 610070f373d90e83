// What is read from a script's text, and from a tool's command line.
#include "launcher/agent/watch/scripts.h"

#include "launcher/agent/watch/processes.h"
#include "tests/unit/support.h"

namespace tpurun::agent {

TEST_CASE("a pipe only hides a failure if the script shows no way of seeing it") {
  for (const auto& [text, is_hidden] : std::vector<std::pair<std::string, bool>>{
           {"python train.py | tee log", true},
           {"mkdir out || true\npython train.py \\\n  --lr 1 | tee log\necho $?", true},
           {"# set -o pipefail\npython train.py | tee log; rm x || true", true},
           {"set -euo pipefail\npython train.py | tee log", false},
           {"python train.py \\\n | tee log || true", false},
           {"python train.py | tee log\nexit ${PIPESTATUS[0]}", false},
           {"{ python train.py; echo $? >status; } | tee log", false},
           {"python $SCRIPT | tee log || true", false},
           {"python train.py", false},
           {"", false}})
    CHECK_MESSAGE(hides_failure(parse_script(text), "train.py") == is_hidden, text);
}

TEST_CASE("a shell that may become another program is not traced") {
  CHECK(may_exec(parse_script("trap x TERM;exec sudo id")));
  CHECK(!may_exec(parse_script("exec > >(tee log) 2>&1\nexec python train.py")));
}

TEST_CASE("a monitor is endless unless it has been told how often to report") {
  using enum Tool;
  for (const auto& [command, tool] :
       std::vector<std::pair<std::string, Tool>>{{"vmstat -t 1", monitor},
                                                 {"vmstat 1 5", finite_monitor},
                                                 {"/usr/bin/top -b -d 3", monitor},
                                                 {"top -bn1", finite_monitor},
                                                 {"nvidia-smi --query-gpu=power.draw -lms 500", monitor},
                                                 {"nvidia-smi dmon", monitor},
                                                 {"nvidia-smi -lgc 1200", finite_monitor},
                                                 {"/bin/sh /opt/bin/nvidia-smi -l 1", monitor},
                                                 {"python3 -m http.server", server},
                                                 {"python3 top.py", none},
                                                 {"python3", none}}) {
    const std::vector<std::string_view> parts = words(command);
    CHECK_MESSAGE(recognise_tool(Strings(parts.begin(), parts.end())) == tool, command);
  }
}

}  // namespace tpurun::agent
