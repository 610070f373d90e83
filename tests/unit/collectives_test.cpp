// The algorithms against a plain reference, over a fabric that buffers nothing.
#include "runtime/collectives/collectives.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstring>
#include <map>
#include <span>
#include <thread>
#include <utility>

#include <functional>
#include "base/time.h"
#include "tests/unit/support.h"

namespace tpurun::collectives {
namespace {

struct Exchange {
  std::mutex mutex;
  std::condition_variable changed;
  std::map<std::pair<int, int>, Outgoing> posted;
  int faults = 0;
};

class StrictFabric final : public Fabric {
 public:
  StrictFabric(Exchange& exchange, int rank) : exchange_(exchange), rank_(rank) {}

  void round(const Call& /*call*/, std::span<const Outgoing> sends, std::span<Incoming> receives) override {
    std::unique_lock lock(exchange_.mutex);
    auto& posted = exchange_.posted;
    const auto await = [&](const auto& condition) {
      exchange_.changed.notify_all();
      if (exchange_.faults == 0 && !exchange_.changed.wait_for(lock, 20s, condition)) ++exchange_.faults;
      return exchange_.faults == 0;
    };
    lent_.clear();
    for (const Outgoing& send : sends)
      exchange_.faults += posted.emplace(std::pair(rank_, send.to), send).second ? 0 : 1;
    for (Incoming& receive : receives) {
      if (receive.data == nullptr) receive.data = lent_.emplace_back(receive.bytes).data();
      if (!await([&] { return posted.contains({receive.from, rank_}); })) continue;
      const Outgoing message = posted.extract({receive.from, rank_}).mapped();
      exchange_.faults += message.bytes == receive.bytes ? 0 : 1;
      std::copy_n(message.data, std::min(message.bytes, receive.bytes), receive.data);
    }
    await([&] {
      return std::ranges::none_of(sends,
                                  [&](const Outgoing& send) { return posted.contains({rank_, send.to}); });
    });
  }

 private:
  Exchange& exchange_;
  int rank_;
  std::vector<std::vector<std::byte>> lent_;
};

using Numbers = std::vector<int32_t>;
using PerRank = std::vector<Numbers>;

std::byte* bytes_of(Numbers& numbers) { return reinterpret_cast<std::byte*>(numbers.data()); }

struct Trial {
  explicit Trial(uint64_t seed) : dice(seed), hosts(1 + dice.below(seed % 8 == 0 ? 20 : 7)) {
    const size_t host_count = 1 + dice.below(hosts.size());
    const bool even = dice.one_in(2);
    for (size_t i = 0; i < hosts.size(); ++i)
      hosts[i] = static_cast<int>(even ? i % host_count : dice.below(host_count));
    const std::array<size_t, 6> counts{
        0, 1, hosts.size() - 1, hosts.size() + 1, dice.below(20), dice.below(150)};
    call = {.type = TPURUN_INT32,
            .op = static_cast<uint8_t>(dice.below(5)),
            .root = static_cast<int32_t>(dice.below(hosts.size())),
            .count = counts.at(dice.below(6))};
  }

  PerRank random_numbers(size_t count) {
    PerRank all(hosts.size(), Numbers(count));
    for (Numbers& numbers : all)
      std::ranges::generate(numbers, [&] { return static_cast<int32_t>(dice.below(2001)) - 1000; });
    return all;
  }

  void on_all_ranks(const std::function<void(Collectives&, size_t)>& work) const {
    Exchange exchange;
    std::vector<std::jthread> threads;
    threads.reserve(hosts.size());
    for (size_t rank = 0; rank < hosts.size(); ++rank) {
      threads.emplace_back([&, rank] {
        StrictFabric fabric(exchange, static_cast<int>(rank));
        Collectives collectives(
            fabric, hosts, static_cast<int>(rank),
            {.small_bytes = 32, .local_piece = 64, .remote_piece = 128, .small_team = 3, .large_team = 4});
        work(collectives, rank);
      });
    }
    threads.clear();
    REQUIRE(exchange.faults == 0);
  }

  Numbers reference(const PerRank& inputs) const {
    Numbers result;
    for (size_t i = 0; i < inputs[0].size(); ++i) {
      int64_t value = inputs[0][i];
      for (const Numbers& input : std::span(inputs).subspan(1)) {
        const int64_t next = input[i];
        value = std::array<int64_t, 5>{value + next, static_cast<int32_t>(value * next),
                                       std::min(value, next), std::max(value, next), value + next}
                    .at(call.op);
      }
      result.push_back(static_cast<int32_t>(call.op == TPURUN_AVERAGE ? value / std::ssize(inputs) : value));
    }
    return result;
  }

  Numbers block(const Numbers& whole, size_t rank) const {
    const auto part = std::span(whole).subspan(rank * call.count, call.count);
    return {part.begin(), part.end()};
  }

  Dice dice;
  std::vector<int> hosts;
  Call call;
};

}  // namespace

TEST_CASE("the reducing collectives equal a plain reference") {
  for (uint64_t seed = 0; seed < 400; ++seed) {
    INFO("seed ", seed);
    Trial trial(seed);
    const Call& call = trial.call;
    const PerRank inputs = trial.random_numbers(call.count);
    PerRank all = inputs;
    PerRank rooted = inputs;
    PerRank blocks = trial.random_numbers(call.count * inputs.size());
    PerRank scattered = inputs;
    trial.on_all_ranks([&](Collectives& collectives, size_t rank) {
      collectives.all_reduce(call, bytes_of(all[rank]));
      collectives.reduce(call, bytes_of(rooted[rank]));
      collectives.reduce_scatter(call, bytes_of(scattered[rank]), bytes_of(blocks[rank]));
    });
    for (size_t rank = 0; rank < inputs.size(); ++rank) {
      REQUIRE(all[rank] == trial.reference(inputs));
      REQUIRE(rooted[rank] == (std::cmp_equal(rank, call.root) ? all[rank] : inputs[rank]));
      REQUIRE(scattered[rank] == trial.block(trial.reference(blocks), rank));
    }
  }
}

TEST_CASE("the moving collectives equal a plain reference") {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    INFO("seed ", seed);
    Trial trial(seed);
    const Call& call = trial.call;
    PerRank inputs = trial.random_numbers(call.count);
    PerRank broadcast = inputs;
    PerRank blocks = trial.random_numbers(call.count * inputs.size());
    PerRank gathered = blocks;
    PerRank transposed = blocks;
    trial.on_all_ranks([&](Collectives& collectives, size_t rank) {
      collectives.broadcast(call, bytes_of(broadcast[rank]));
      collectives.all_gather(call, bytes_of(gathered[rank]), bytes_of(inputs[rank]));
      collectives.all_to_all(call, bytes_of(transposed[rank]), nullptr, bytes_of(blocks[rank]), nullptr);
    });
    for (size_t rank = 0; rank < inputs.size(); ++rank) {
      REQUIRE(broadcast[rank] == inputs[static_cast<size_t>(call.root)]);
      for (size_t other = 0; other < inputs.size(); ++other) {
        REQUIRE(trial.block(gathered[rank], other) == inputs[other]);
        REQUIRE(trial.block(transposed[rank], other) == trial.block(blocks[other], rank));
      }
    }
  }
}

TEST_CASE("a float average has the same bits on every rank and in every run") {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    INFO("seed ", seed);
    Trial trial(seed);
    trial.call.type = TPURUN_FLOAT32;
    trial.call.op = TPURUN_AVERAGE;
    PerRank first = trial.random_numbers(trial.call.count);
    std::vector<double> expected(trial.call.count);
    for (Numbers& numbers : first) {
      for (size_t i = 0; i < numbers.size(); ++i) {
        const float value = static_cast<float>(numbers[i]) / 7;
        expected[i] += value / static_cast<double>(first.size());
        numbers[i] = std::bit_cast<int32_t>(value);
      }
    }
    PerRank second = first;
    for (PerRank* run : {&first, &second})
      trial.on_all_ranks(
          [&](Collectives& all, size_t rank) { all.all_reduce(trial.call, bytes_of((*run)[rank])); });
    REQUIRE(first == second);
    REQUIRE(std::ranges::count(first, first[0]) == std::ssize(first));
    for (size_t i = 0; i < expected.size(); ++i)
      REQUIRE(std::abs(std::bit_cast<float>(first[0][i]) - expected[i]) < 1e-4);
  }
}

}  // namespace tpurun::collectives
