#include "tests/unit/resolving.h"

namespace tpurun {

TEST_CASE_FIXTURE(Resolving, "appended words go to the end, or after each \"$@\"") {
  request.appended = {"a b"};
  const std::vector<std::pair<const char*, const char*>> cases{
      {"x; # it's", "x 'a b'"},
      {"x '#' \"\\\" #\" y#z", "x '#' \"\\\" #\" y#z 'a b'"},
      {"cd d || exit; cat f | x $(date) 2>&1", "cd d || exit; cat f | x $(date) 2>&1 'a b'"},
      {"echo", "echo 'a b'"},
      {"x <<< done", "x <<< done 'a b'"},
      {R"(x "$@" && y "$@" | tee log)", R"(x "$@" 'a b' && y "$@" 'a b' | tee log)"},
      {R"(f() { "$@"; }; f ${X})", R"(f() { "$@"; }; f ${X} 'a b')"},
      {R"(sh -c 'x "$@"' sh)", R"(sh -c 'x "$@"' sh 'a b')"},
  };
  for (const auto& [command, result] : cases)
    CHECK(trim(plan(fmt::format("command: |\n  {}\n", command)).command.shell) == result);
}

TEST_CASE_FIXTURE(Resolving, "a command whose end would drop appended words is refused") {
  request.appended = {"lr=5"};
  for (const char* command : {"x &", "x & wait", "(x)", "x || true", "x ||\n  true", "x 2>&1 | tee log",
                              "x\n  echo done", "x && cp a b", "x | grep loss", "x; exit $?", "bash -c 'x'",
                              "if x; then y; fi", "x <<'EOF'\n  y\n  EOF"}) {
    INFO(std::string(command));
    CHECK(contains(errors(fmt::format("command: |\n  {}\n", command)), "--append would not reach"));
  }
  CHECK(contains(errors("command: [sh, -c, x]"), "the script of `sh -c`"));
}

}  // namespace tpurun
