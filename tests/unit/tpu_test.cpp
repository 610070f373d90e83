#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <random>
#include <tuple>

#include <fmt/core.h>
#include "base/version.h"
#include "launcher/diagnosis/fitness.h"
#include "resolver/tpu/topology.h"
#include "tests/unit/support.h"

using namespace tpurun;

TEST_CASE("every generation has its hosts, chips and cores") {
  struct Row {
    const char* type;
    int hosts, chips, cores;
    const char* grid;
  };
  for (const Row& row : std::vector<Row>{{"v2-8", 1, 4, 8, "2,2,1"},
                                         {"v2-512", 64, 256, 512, "16,16,1"},
                                         {"v3-64", 8, 32, 64, "4,8,1"},
                                         {"v3-256", 32, 128, 256, "8,16,1"},
                                         {"v4-8", 1, 4, 8, "2,2,1"},
                                         {"v4-4096", 512, 2048, 4096, ""},
                                         {"v5p-384", 48, 192, 384, ""},
                                         {"v5litepod-1", 1, 1, 1, "1,1,1"},
                                         {"v5litepod-8", 1, 8, 8, "2,4,1"},
                                         {"v6e-16", 4, 16, 16, "4,4,1"},
                                         {"tpu7x-2", 1, 1, 2, "1,1,1"},
                                         {"tpu7x-128", 16, 64, 128, ""}}) {
    INFO(row.type);
    const Topology found = must(topology_of(row.type));
    CHECK(std::tie(found.hosts, found.chips, found.cores) == std::tie(row.hosts, row.chips, row.cores));
    CHECK(found.chip_grid == row.grid);
  }
  for (const char* unknown : {"", "v9-8", "v3", "v3-0", "v3-7", "v3-12", "v3-99999999999"})
    CHECK(!topology_of(unknown));
  CHECK(must(topology_of("v4-32", "2x2x4")).chip_grid == "2,2,4");
  CHECK(type_of("V5LITE_POD", "4x8") == "v5litepod-32");
  CHECK(type_of("V5P", "2x2x4") == "v5p-32");
}

TEST_CASE("version conditions mean what they mean to pip") {
  for (const auto& [version, condition] :
       std::vector<std::pair<const char*, const char*>>{{"0.4.30", ">=0.4.9"},
                                                        {"2.1.0+cpu", "==2.1"},
                                                        {"3.11.2", "3.11"},
                                                        {"1.13.1", "~=1.13"},
                                                        {"2.1.5", "==2.1.*"},
                                                        {"0.5", ">=0.4, <0.6"},
                                                        {"1.0.post1", ">=1.0"},
                                                        {"1.9rc1", "<2"},
                                                        {"2.0a1", "<2.0rc1"},
                                                        {"unknown", "*"}}) {
    CHECK_MESSAGE(satisfies(version, condition), version, " ", condition);
  }
  for (const auto& [version, condition] :
       std::vector<std::pair<const char*, const char*>>{{"0.4.9", ">=0.4.10"},
                                                        {"3.1", "3.11"},
                                                        {"3.11", "3.1"},
                                                        {"2.0", "~=1.13"},
                                                        {"2.1.5", "==2.1"},
                                                        {"2.1.5", "!=2.1.*"},
                                                        {"2.0.dev3", ">=2.0"},
                                                        {"2.0rc1", "<2"},
                                                        {"unknown", ">=1"}}) {
    CHECK_MESSAGE(!satisfies(version, condition), version, " ", condition);
  }
  for (const char* wrong : {"", "=>1", "=1", "~=1", ">=1.*", "new", "1,", "1.x"})
    CHECK_MESSAGE(!is_version_condition(wrong), wrong);
}

TEST_CASE("releases are ordered by their numbers") {
  std::mt19937 random(4);
  for (int i = 0; i < 2000; ++i) {
    std::array<std::array<uint64_t, 3>, 2> numbers{};
    Strings texts;
    for (auto& parts : numbers) {
      std::ranges::generate(parts, [&] { return random() % 3 * 5; });
      texts.push_back(
          fmt::format("{}.{}{}", parts[0], parts[1], parts[2] == 0 ? "" : fmt::format(".{}", parts[2])));
    }
    REQUIRE(satisfies(texts[0], "<" + texts[1]) == (numbers[0] < numbers[1]));
    REQUIRE(satisfies(texts[0], ">=" + texts[1]) == (numbers[0] >= numbers[1]));
    REQUIRE(satisfies(texts[0], "==" + texts[1]) == (numbers[0] == numbers[1]));
  }
}

TEST_CASE("a clock that is a little off is a warning, and far off a problem") {
  const Surveyed roomy{
      .free_disk = int64_t{1} << 40, .free_shared_memory = int64_t{1} << 30, .can_write = true};
  CHECK(judge_survey(0, roomy, "/job", 1s).empty());
  CHECK(judge_survey(0, roomy, "/job", -30s).at(0).reason == "its clock is 30 s behind this machine's");
  CHECK(!judge_survey(0, roomy, "/job", -30s).at(0).is_fatal);
  CHECK(judge_survey(0, roomy, "/job", 1h).at(0).is_fatal);
}
