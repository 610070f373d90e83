// Who waits for whom, and when that ends a job.
#include <fmt/core.h>
#include <csignal>
#include <numeric>

#include "launcher/agent/watch/lines.h"
#include "launcher/agent/watch/recorder.h"
#include "launcher/diagnosis/fitness.h"
#include "tests/support/dice.h"
#include "tests/unit/scene.h"
#include "tests/unit/support.h"

namespace tpurun {
namespace {

using supervision::Pace;

Recorded record(int rank, int64_t entered, const char* operation = nullptr, Duration longest_step = {}) {
  Recorded recorded{
      .pid = 1, .rank = rank, .has_recorder = true, .groups = {{"0", entered}}, .longest_step = longest_step};
  if (operation != nullptr) recorded.awaited = {"0", entered, operation};
  return recorded;
}

ProcessStack busy_in(const char* function) {
  return {.pid = 1, .threads = {{"", {{"train.py", 8, function}}}}, .is_python = true, .is_busy = true};
}

/// All three are busy, as ranks are that wait in NCCL.
void two_wait_for_the_third(Scene& s, Duration longest_step = {}) {
  for (const int rank : {0, 1}) {
    s.rank(rank).reports(record(rank, 7, "all_reduce", longest_step));
    s.about[rank].stacks = {busy_in("step")};
  }
  s.rank(2).reports(record(2, 6));
  s.about[2].stacks = {busy_in("spin")};
}

void all_finish_at(Scene& s, Time time) {
  for (const int rank : {0, 1, 2}) s.rank(rank).at(time).reports(record(rank, 7)).exits(0);
}

TEST_CASE("a rank that others wait for") {
  const auto moves = [](const std::function<void(ProcessStack&)>& change) {
    return [change](Scene& s) {
      two_wait_for_the_third(s);
      s.on_question = [&s, change] { change(s.about[2].stacks[0]); };
      all_finish_at(s, 2h);
    };
  };
  const Expected left_alone{0, Problem::none, 2h, {}, "rank 2 on h2 has not entered it", "nothing has moved"};
  check_rows({
      {"does not move",
       [](Scene& s) { two_wait_for_the_third(s); },
       {124, Problem::stall, 15s + 15min, 2,
        "ranks 0-1 have waited 5 s in all_reduce 7 (train.py:8); rank 2 on h2 has not entered it, and is in "
        "spin"}},
      {"reaches new lines", moves([](ProcessStack& p) { ++p.threads[0].frames[0].line; }), left_alone},
      {"takes more memory", moves([](ProcessStack& p) { p.memory_bytes += 1 << 20; }), left_alone},
      {"writes a little", moves([](ProcessStack& p) { p.python_bytes += 4; }), left_alone},
      {"is busy, and shows no stack", moves([](ProcessStack& p) { p.threads.clear(); }), left_alone},
      {"waits for its GPU", moves([](ProcessStack& p) {
         p.has_accelerator = true;
         p.threads[0].native = {"cudaStreamSynchronize"};
       }),
       left_alone},
      {"goes round the same few lines",
       moves([](ProcessStack& p) { p.threads[0].frames[0].line ^= 1; }),
       {124, Problem::stall, 19s + 15min, 2}},
      {"moves, under `timeouts.collective`",
       [&](Scene& s) {
         moves([](ProcessStack& p) { ++p.python_bytes; })(s);
         s.plan.timeouts.collective = 1min;
       },
       {124, Problem::collective_timeout, 70s, 2}},
      {"is late by less than a step",
       [](Scene& s) {
         two_wait_for_the_third(s, 1min);
         all_finish_at(s, 80s);
       },
       {0, Problem::none, 80s, {}, "", "waited"}},
      {"has made another call",
       [](Scene& s) {
         two_wait_for_the_third(s);
         s.rank(2).at(12s).reports(record(2, 7, "broadcast"));
       },
       {1, Problem::mismatch, 12s, 2, "rank 2 called broadcast (train.py:8); ranks 0-1 called all_reduce"}},
      {"outlasts NCCL's watchdog",
       [](Scene& s) {
         two_wait_for_the_third(s);
         s.rank(0).at(10min).exits(
             {.status = {.signal = SIGABRT},
              .tail = "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, "
                      "OpType=ALLREDUCE)\n"
                      "[Rank 0] To avoid data inconsistency, we are taking the entire process down.\n"});
       },
       {134, Problem::rank_missing, 10min, 2, "is in spin"}},
      {"outlasts a timeout, and a waiter breaks when it is asked for its last stacks",
       [](Scene& s) {
         two_wait_for_the_third(s);
         s.broken_by_dump = {1};
         s.rank(0).at(10min).exits(
             {.status = {.signal = SIGABRT}, .tail = "Watchdog caught collective operation timeout\n"});
       },
       {134, Problem::rank_missing, 10min, 2, "is in spin"}},
  });
}

TEST_CASE("a worker that waits for its accelerator is not taken for finished") {
  const auto script = [](const char* function) {
    return [function](Scene& s) {
      s.plan.finish.when = Finish::When::chief;
      s.rank(0).exits(0);
      s.rank(1).reports(Opened{.device = "tpu"}).shows({program()}).at(5min).exits(0);
      s.about[1].stacks = {{.pid = 1,
                            .threads = {{"", {{"site-packages/jax/api.py", 8, function}}}},
                            .has_accelerator = true}};
    };
  };
  check_rows({{"it waits", script("block_until_ready"), {0, Problem::none, 5min}},
              {"it does not", script("other"), {0, Problem::none, 40s}}});
}

TEST_CASE("NCCL's records are read in the shape that its source gives") {
  const auto entry = [](int number, const char* name, const char* state, int second) {
    return fmt::format(
        R"({{"collective_seq_id": {}, "p2p_seq_id": 0, "is_p2p": {}, "process_group": ["0", "default_pg"], "profiling_name": "nccl:{}",
      "input_sizes": [[3, 4]], "input_dtypes": ["BFloat16"], "state": "{}", "retired": false, "time_created_ns": {}000000000}})",
        number, contains(name, "send"), name, state, second);
  };
  const std::string dump =
      fmt::format(R"({{"version": "2.10", "entries": [{}, {}, {}, {}]}})",
                  entry(1, "broadcast", "completed", 2), entry(2, "all_reduce", "started", 5),
                  entry(3, "all_reduce", "scheduled", 5), entry(3, "send 0->1", "scheduled", 6));
  agent::RankLog log({}, 0, 2, 1'000'000);
  CHECK(log.update(must(agent::parse_recorder(dump)), 9'000'000));
  CHECK(log.state().awaited == Collective{"0", 2, "all_reduce", "12 BFloat16", "nccl"});
  CHECK(
      (log.state().waited == 4s && log.state().longest_step == 3s && log.state().groups.at(0).entered == 3));
  CHECK(!log.update(must(agent::parse_recorder(dump)), 10'000'000));
  for (const char* nonsense : {"", "{", R"({"entries": [{}]})", R"({"entries": [3]})"})
    CHECK(!agent::parse_recorder(nonsense));
}

TEST_CASE("a batch of sends waits until the entry that follows it has ended") {
  for (const bool has_ended : {true, false}) {
    agent::RankLog log({}, 0, 2, 0);
    log.update({{{"0", 0, "send 0->1", "", "nccl"}, 1},
                {{"0", 0, "recv 0<-1", "", "nccl"}, 2},
                {{"0", 0, "coalesced", "", "nccl"}, 3, has_ended}},
               9'000'000);
    CHECK(log.state().awaited.has_value() != has_ended);
  }
}

TEST_CASE("NCCL's times name no slow rank, and nothing is known during a capture") {
  agent::RankLog log({}, 0, 2, 0);
  const agent::RecorderEntries entries{{{"0", 1, "all_reduce", "", "nccl"}, 1}};
  log.update(entries, 9'000'000);
  CHECK(log.take_arrivals(9'000'000).empty());
  log.set_capturing(true);
  CHECK((!log.update(entries, 10'000'000) && !log.state().awaited && log.state().groups.empty()));
}

TEST_CASE("the back ends of one group count their collectives apart") {
  const auto script = [](Scene& s) {
    const Collective on_cpu{"0", 1, "broadcast", "", "gloo"};
    const Collective on_gpu{"0", 1, "all_reduce", "4 Float", "nccl"};
    s.rank(0)
        .reports(Recorded{.rank = 0,
                          .has_recorder = true,
                          .groups = {{"0", 1, "gloo"}, {"0", 1, "nccl"}},
                          .latest = {on_cpu, on_gpu},
                          .awaited = on_gpu})
        .at(1min)
        .exits();
    s.rank(1)
        .reports(Recorded{.rank = 1, .has_recorder = true, .groups = {{"0", 1, "gloo"}}, .latest = {on_cpu}})
        .at(1min)
        .exits();
  };
  check_rows({{"one rank is late", script, {0, Problem::none, 1min, {}, "rank 1 on h1 has not entered it"}}});
}

TEST_CASE("a slow rank is named whatever the hosts' clocks say, and jitter names nobody") {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    Dice dice(seed);
    const int slow = seed % 2 == 0 ? dice.between(0, 3) : -1;
    const std::array<int64_t, 4> skew{dice.between(0, 9'000'000), dice.between(0, 9'000'000), 0, 5000};
    std::array<Arrivals, 4> unsent;
    Pace pace;
    int64_t now = 1'000'000;
    for (int64_t number = 1; number <= 400; ++number) {
      const int64_t began = now;
      for (int rank = 0; rank < 4; ++rank) {
        const int64_t at =
            began + (rank == slow ? 120'000 : 100'000) + dice.between(0, slow < 0 ? 40'000 : 3000);
        now = std::max(now, at);
        unsent.at(static_cast<size_t>(rank))
            .arrivals.push_back({number, at + skew.at(static_cast<size_t>(rank))});
      }
      for (size_t rank = 0; rank < 4 && number % 20 == 0; ++rank) {
        const Arrivals report{{}, static_cast<int>(rank), "0",
                              4,  now + skew.at(rank),    std::exchange(unsent.at(rank).arrivals, {})};
        pace.note(report, report.rank, Time((now / 1000) + dice.between(0, 2)));
      }
    }
    CHECK(pace.straggler().value_or(supervision::Straggler{-1}).rank == slow);
    if (slow >= 0) CHECK(std::abs(must(pace.straggler()).percent - 15) <= 2);
  }
}

TEST_CASE("progress bars") {
  for (const auto& [output, step, left] : std::vector<std::tuple<const char*, const char*, int>>{
           {"\r 11%|#| 11/100 [00:03<00:21, 4it/s]\r 12%|#| 12/100 [00:03<01:20, 4it/s]", "12/100", 80},
           {"Epoch 3/9: 5%|#| 5/100 [00:01<1:00:02,  1.00it/s, loss=0.3]\nsaved\n", "5/100", 3602},
           {" 7/100 [00:01<00:09]\nWriting shards: 100%|#| 1/1 [00:00<00:00]\n", "7/100", 9},
           {" 7/100 [00:01<00:09]\r100/100 [00:10<00:00]\n", "100/100", -1},
           {"\b\b\r\x1b[1m 12/938\x1b[0m \x1b[32m━\x1b[0m\x1b[37m━━━\x1b[0m \x1b[1m4s\x1b[0m 5ms/step",
            "12/938", 4},
           {" 12/938 [>....] - ETA: 1:05 - loss: 2.1", "12/938", 65},
           {"Epoch 0/9 ━━━ 12/100 0:00:03 • 0:00:20 3.2it/s", "12/100", 20},
           {"0/100 [00:00<?, ?it/s]", "0/100", -1},
           {"accuracy 12/100 today\n", "", -1}}) {
    const agent::Bar bar = agent::find_bar(output).value_or(agent::Bar{});
    CHECK(bar.step == step);
    CHECK(bar.time_left.value_or(-1s) == std::chrono::seconds(left));
  }
}

TEST_CASE("whichever host has the slow link, it alone is named") {
  for (size_t count = 3; count < 8; ++count) {
    std::vector<size_t> hosts(count);
    std::iota(hosts.begin(), hosts.end(), 0);
    for (const size_t slow : hosts) {
      std::vector<PairMeasured> measured;
      for (const std::vector<PairMeasured>& round : pair_hosts(hosts)) {
        std::set<size_t> busy;
        for (const PairMeasured& pair : round) {
          CHECK((busy.insert(pair.from).second && busy.insert(pair.to).second));
          measured.push_back({pair.from, pair.to, pair.from == slow || pair.to == slow ? 10 : 100, 50});
        }
      }
      const HostProblems problems = find_slow_links(speeds_of(count, measured));
      CHECK((problems.size() == 1 && problems[0].host == slow));
    }
  }
}

}  // namespace
}  // namespace tpurun
