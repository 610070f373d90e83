#include "base/child.h"
#include "base/time.h"
#include "launcher/agent/prepare/environment.h"
#include "tests/unit/support.h"

namespace tpurun {

TEST_CASE("durations read as people write them") {
  CHECK(parse_duration("90") == 90s);
  CHECK(parse_duration("500ms") == 500ms);
  CHECK(parse_duration("1.5S") == 1500ms);
  CHECK(parse_duration("1h 30m") == 90min);
  CHECK(parse_duration("Off") == kNever);
  CHECK(parse_duration("99999999999999999999h") == kNever);
  for (const char* wrong : {"", "s", "-1", "1h30", "5 minutes", "1..2s", "1e3", "."})
    CHECK_MESSAGE(!parse_duration(wrong), wrong);
}

TEST_CASE("durations and ranks print briefly") {
  CHECK(format_duration(12ms) == "12 ms");
  CHECK(format_duration(300ms) == "0.3 s");
  CHECK(format_duration(9960ms) == "10 s");
  CHECK(format_duration(72400ms) == "1 m 12 s");
  CHECK(format_duration(125min) == "2 h 5 m");
  CHECK(name_ranks({3, 0, 1, 7, 8}) == "ranks 0-1,3,7-8");
  CHECK(name_ranks({2}) == "rank 2");
}

TEST_CASE("a real shell reads any quoted text back") {
  Dice dice(1);
  std::string script = "printf '<%s>'";
  std::string expected;
  for (int i = 0; i < 300; ++i) {
    const std::string text = dice.text(8, "a '\"\\$`!*~#;&\n\t=-\xc3\xa9");
    script += " " + shell_quote(text);
    expected += "<" + text + ">";
  }
  CHECK(must(run_to_end({"sh", "-c", script}, 60s)).out == expected);
}

TEST_CASE("doubling the dollars protects any text from expansion") {
  const agent::Environment environment({"a=1", "ab=2"});
  CHECK(environment.expand("$a ${a}b $ab $b|$1 ${a $(a)") == "1 1b 2 |$1 ${a $(a)");
  Dice dice(2);
  for (int i = 0; i < 1000; ++i) {
    const std::string text = dice.text(10, "ab${}");
    CHECK(environment.expand(replace_all(text, "$", "$$")) == text);
  }
}

}  // namespace tpurun
