// What could make a start slow or large.
#include <ctime>

#include "base/child.h"
#include "base/line_pattern.h"
#include "launcher/record/report.h"
#include "launcher/transport/bootstrap.h"
#include "tests/unit/support.h"

namespace tpurun {
namespace {

/// The real script in a real shell, which is sent at most `most_pieces` of the agent. Gives the percentages
/// that it has confirmed, and whether the agent ran.
std::pair<std::vector<int>, bool> upload(const TemporaryFolder& home, int most_pieces) {
  const std::string agent = "#!/bin/sh\necho TPURUN-BOOT ready\nexit\n" + std::string(40'000, '#');
  const std::string architecture(trim(must(run_to_end({"uname", "-m"}, 1min)).out));
  // With nothing to unpack it, the host asks for the plain bytes.
  for (const std::string tool : {"uname", "id", "mkdir", "chmod", "rm", "head", "cat", "wc", "ln", "mv"})
    run_to_end({"sh", "-c", "mkdir -p $0/bin && ln -sf $(command -v $1) $0/bin", home.path(), tool}, 1min);
  const std::array images{AgentImage{.bytes = agent, .hash = "hash", .architecture = architecture}};
  Bootstrap bootstrap(images, 0ms);
  Child shell({"env", "-i", "HOME=" + home.path(), "PATH=" + home.path() + "/bin", "/bin/sh"}, false);
  write_all(shell.in.get(), bootstrap.script({}));
  std::pair<std::vector<int>, bool> result;
  for (const Time end = monotonic_now() + 1min; shell.out && monotonic_now() < end;) {
    shell.read_output(100ms, [&](std::string_view bytes, bool /*is_stderr*/) {
      const Bootstrap::Step step = bootstrap.feed(bytes);
      if (step.percent_taken) result.first.push_back(*step.percent_taken);
      result.second = result.second || step.first_frames;
      if (!step.piece || !shell.in) return;
      if (most_pieces-- == 0) return shell.in.reset();
      write_all(shell.in.get(), step.piece->header + std::string(step.piece->bytes));
    });
  }
  return result;
}

}  // namespace

TEST_CASE("a host confirms each piece of the agent, so that a slow upload is seen to move") {
  const TemporaryFolder home;
  const auto [percentages, has_run] = upload(home, 100);
  CHECK(percentages == std::vector{20, 40, 61, 81, 100});
  CHECK(has_run);
  CHECK(list_directory(home.path() + "/.cache/tpurun/hash") == Strings{"tpurun-agent"});
}

TEST_CASE("an upload that is cut leaves nothing") {
  const TemporaryFolder home;
  CHECK(!upload(home, 2).second);
  CHECK(list_directory(home.path() + "/.cache/tpurun/hash").empty());
}

TEST_CASE("a pattern whose repeats multiply is refused") {
  for (const char* pattern : {"((a{99}){99}){99}", "a{99}{99}", "(a{0,99}){1,}{50}", "(\\d{50}|b){50}",
                              "([)]{50}){50}", "((((((((((((a+)+)+)+)+)+)+)+)+)+)+)+)+"})
    CHECK_MESSAGE(contains(LinePattern(pattern).error(), "repeats"), std::string(pattern));
  for (const char* pattern :
       {"^epoch \\d+ of \\d{1,6}$", "(a{9}){9}", "[{]{3}\\{9999\\}", "[[:digit:]]{4}(-\\d{2}){2}.{0,500}"})
    CHECK_MESSAGE(LinePattern(pattern).error().empty(), std::string(pattern));
}

TEST_CASE("storing a plan takes linear time in its variables") {
  const auto cpu_time_for = [](int count) {
    Plan plan;
    for (int i = 0; i < count; ++i) plan.env.push_back({"V" + std::to_string(1'000'000 + i), "x"});
    const std::clock_t before = std::clock();
    CHECK_SAYS(stored_plan_json(plan), plan.env.back().name);
    return std::clock() - before;
  };
  // Fifty times as many would take 2,500 times as long if it were quadratic.
  CHECK(cpu_time_for(100'000) < 500 * cpu_time_for(2000));
}

}  // namespace tpurun
