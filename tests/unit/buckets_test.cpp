#include <doctest/doctest.h>
#include <algorithm>

#include <bit>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/bucket_url.h"
#include "launcher/bucket/replies.h"
#include "launcher/sync/rounds.h"
#include "tests/support/dice.h"

namespace tpurun {
namespace {

struct Outcome {
  int rounds = 0;
  std::vector<int> from_source;  ///< For each file, how often it has gone to a host that is not cut off.
};

/// It holds each round against what the hosts had before it.
Outcome play(const std::vector<int64_t>& sizes, std::vector<sync::Holding>& hosts) {
  Outcome outcome{0, std::vector<int>(sizes.size())};
  for (std::vector<sync::Intake> intakes; !(intakes = sync::plan_round(sizes, hosts)).empty();
       ++outcome.rounds) {
    REQUIRE(outcome.rounds < 100);
    const std::vector<sync::Holding> before = hosts;
    std::vector<int64_t> given(hosts.size());
    for (size_t host = 0; host < hosts.size(); ++host) {
      for (const uint32_t file : intakes[host].from_source) {
        CHECK(!hosts[host].has.at(file));
        hosts[host].has[file] = true;
        outcome.from_source[file] += hosts[host].is_cut_off ? 0 : 1;
      }
      for (const auto& [holder, files] : intakes[host].from_hosts) {
        for (const uint32_t file : files) {
          CHECK((before[holder].has.at(file) && !hosts[host].has.at(file) && !hosts[host].is_cut_off));
          hosts[host].has[file] = true;
          given[holder] += sizes[file];
        }
      }
    }
    CHECK(std::ranges::max(given) <= std::reduce(sizes.begin(), sizes.end()) + (4096 * std::ssize(sizes)));
  }
  return outcome;
}

}  // namespace

TEST_CASE("every file leaves its source at most once, and reaches all hosts in few rounds") {
  for (uint64_t seed = 0; seed < 500; ++seed) {
    Dice dice(seed);
    std::vector<int64_t> sizes(1 + dice.below(30));
    for (int64_t& size : sizes) size = dice.one_in(5) ? 0 : int64_t{1} << dice.between(0, 32);
    std::vector<sync::Holding> hosts(1 + dice.below(40));
    for (sync::Holding& host : hosts) {
      host.is_cut_off = dice.one_in(15);
      const bool takes_part = !dice.one_in(10);
      while (takes_part && host.has.size() < sizes.size())
        host.has.push_back(seed % 2 == 0 && dice.one_in(20));
    }
    const Outcome outcome = play(sizes, hosts);
    INFO("seed ", seed);
    CHECK(std::ranges::max(outcome.from_source) <= 1);
    CHECK(outcome.rounds <= 2 + (2 * static_cast<int>(std::bit_width(hosts.size()))));
    for (const sync::Holding& host : hosts) CHECK(std::ranges::count(host.has, false) == 0);
  }
}

TEST_CASE("a bucket's prefix has one plain form") {
  const auto plain = [](const char* text) {
    return BucketUrl::parse(text).value_or(BucketUrl{"none"}).text();
  };
  CHECK(plain("S3://my-bucket//a b/{run}/") == "s3://my-bucket/a b/{run}");
  CHECK(plain("gs://b") == "gs://b");
  for (const char* wrong :
       {"s3://", "s3:///x", "s3://b/../x", "s3://b,endpoint=x:/y", "s3://b/a\n", "https://b/x", "b/x"})
    CHECK(plain(wrong) == "none://");
}

TEST_CASE(
    "an object's date is read to the nanosecond, and one that does not fit stays on its side of today") {
  const auto date = [](const char* text) { return bucket::object_of({{"ModTime", text}}, "a").modified; };
  CHECK(date("1970-01-01T01:00:02.000000003+01:00") == 2'000'000'003);
  CHECK(date("2400-01-01T00:00:00.999999999Z") > date("2100-01-01T00:00:00Z"));
  CHECK(date("1500-01-01T00:00:00Z") < 0);
}

}  // namespace tpurun
