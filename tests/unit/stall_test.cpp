// Jobs that do not get on.
#include <csignal>

#include "tests/unit/scene.h"

namespace tpurun {
namespace {

using P = ProcessView;
using Kind = Milestone::Kind;

const P kBusy = with(program(), &P::busy);

Scene::Actor meets(Scene& scene, int rank) {
  return scene.rank(rank).reaches(Kind::entered_rendezvous).reaches(Kind::left_rendezvous);
}

ProcessStack stack(Wait wait) {
  return {.pid = 1, .threads = {{"", {{"train.py", 3, "step"}}}}, .wait = wait};
}

}  // namespace

TEST_CASE("a job in which nothing moves has a deadline") {
  check_rows({
      {"all are idle", [](Scene& s) { s.rank(0).shows({program()}); }, {124, Problem::stall, 10s + 15min}},
      {"its output only repeats itself",
       [](Scene& s) {
         s.about[0].repeated_line = "Network error";
         s.rank(0).shows({program()}, {.talking = true, .repeating = true});
       },
       {124, Problem::stall, 10s + 15min, {}, "only repeated `Network error`"}},
      {"a new line is progress",
       [](Scene& s) { s.rank(0).shows({program()}, {.has_news = true}).at(1h).exits(); },
       {0, Problem::none, 1h}},
      {"one rank has waited long for another, which has only just exited",
       [](Scene& s) {
         s.rank(0).shows({program()}).at(1h + 5s).exits();
         s.rank(1).at(1h).exits();
       },
       {0, Problem::none, 1h + 5s}},
      {"its process has gone when time is up, and its exit is still on the way",
       [](Scene& s) { s.rank(0).shows({program()}).at(10s + 15min + 1ms).shows({}).at(11s + 15min).exits(); },
       {0, Problem::none, 11s + 15min}},
      {"its heartbeats have ended",
       [](Scene& s) { s.rank(0).shows({kBusy}, {.beating = true}).at(20s).shows({kBusy}); },
       {124, Problem::stall, 20s + 15min}},
      {"it is busy but silent for too long",
       [](Scene& s) {
         s.plan.timeouts.silence = 1min;
         s.rank(0);
       },
       {124, Problem::stall, 1min}},
      {"a process is stopped, in a job that is declared finished",
       [](Scene& s) {
         s.plan.finish.limit = kNever;
         s.rank(0).reaches(Kind::awaited).shows({with(program(), &P::suspended)});
       },
       {124, Problem::stall, 10s + 15min}},
      {"a leftover sleeps, and there is no limit",
       [](Scene& s) {
         s.plan.finish.limit = kNever;
         s.rank(0).exits({}, {program()});
       },
       {124, Problem::stall, 10s + 15min}},
      {"time in which a host is not heard does not count",
       [](Scene& s) {
         s.rank(0).shows({program()});
         s.happens(1min, LinkChanged{0, LinkState::quiet});
         s.happens(2min, LinkChanged{0});
       },
       {124, Problem::stall, 10s + 16min}},
  });
}

TEST_CASE("a stall names the crash that came before it") {
  const PythonEnded crash{.pid = 3, .crashed = true, .code = 1, .error = "ValueError"};
  const Time verdict = 10s + 15min;
  check_rows({
      {"the job stirs while its stacks are taken",
       [&](Scene& s) {
         s.rank(0).reports(crash).shows({sleeper()}).at(verdict + 2ms).shows({with(sleeper(), &P::busy)});
       },
       {124, Problem::stall, verdict, 0, "crashed with ValueError, and then"}},
      {"a Python only crashes while they are taken",
       [&](Scene& s) { s.rank(0).shows({program()}).at(verdict + 2ms).reports(crash); },
       {124, Problem::stall, verdict, {}, "", "crashed with"}},
  });
}

TEST_CASE("a host's preparation only stalls while the host is heard") {
  const auto prepares = [](Scene& s) {
    s.rank(1);
    s.stuck_host = 1;
  };
  check_rows({
      {"it is heard all along", prepares, {124, Problem::stall, 15min}},
      {"it falls silent, and is lost",
       [&](Scene& s) {
         prepares(s);
         s.happens(14min, LinkChanged{1, LinkState::quiet});
         s.happens(16min, LinkChanged{.host = 1, .state = LinkState::lost, .kind = Problem::host_lost});
       },
       {125, Problem::host_lost, 16min}},
      {"it falls silent, and comes back",
       [&](Scene& s) {
         prepares(s);
         s.happens(14min, LinkChanged{1, LinkState::quiet});
         s.happens(16min, LinkChanged{1});
       },
       {124, Problem::stall, 17min}},
  });
}

TEST_CASE("a rank has only left early if another is seen to wait for it") {
  check_rows({
      {"the other idles a moment, and ends too",
       [](Scene& s) {
         meets(s, 1).exits();
         meets(s, 0).shows({program()}).at(11s).exits();
       },
       {0, Problem::none, 11s, {}, "", "left early"}},
      {"the other sleeps for ever",
       [](Scene& s) {
         s.about[0].stacks = {stack(Wait::timer)};
         meets(s, 1).exits();
         meets(s, 0).shows({program()});
       },
       {124, Problem::stall, 10s + 15min, 0, "", "left early"}},
      {"the other waits inside its framework",
       [](Scene& s) {
         s.about[0].stacks = {stack(Wait::lock)};
         meets(s, 1).exits();
         meets(s, 0).shows({program()});
       },
       {124, Problem::left_early, 10s + 15min, 1, "the others wait for it"}},
  });
}

TEST_CASE("a rendezvous that cannot be met") {
  check_rows({
      {"a rank is idle and never comes",
       [](Scene& s) {
         s.rank(0).reaches(Kind::entered_rendezvous).shows({program()}, {.listening = true});
         s.rank(1).shows({program()});
       },
       {124, Problem::rank_missing, 10s + 10min, 1}},
      {"it has exited",
       [](Scene& s) {
         s.rank(0).reaches(Kind::entered_rendezvous).shows({program()}, {.listening = true});
         s.rank(1).exits();
       },
       {124, Problem::left_early, 40s, 1}},
      {"a rank never joins a group of tpurun's",
       [](Scene& s) {
         s.rank(0).reports(Called{.fields = {"join", "world", "0", "2", "", "x"}}).shows({program()});
         s.rank(1).shows({program()});
       },
       {124, Problem::rank_missing, 10s + 10min, 1}},
  });
}

TEST_CASE("a worker that breaks when it is asked for its last stacks is not the cause") {
  check_rows({
      {"of a stall",
       [](Scene& s) {
         s.broken_by_dump = {0};
         s.rank(0).shows({program()});
       },
       {124, Problem::stall, 10s + 15min}},
      {"of a rendezvous that is not met",
       [](Scene& s) {
         s.broken_by_dump = {0};
         s.rank(0).reaches(Kind::entered_rendezvous).shows({program()}, {.listening = true});
         s.rank(1).shows({program()});
       },
       {124, Problem::rank_missing, 10s + 10min, 1}},
      {"of a group that is not joined",
       [](Scene& s) {
         s.broken_by_dump = {0};
         s.rank(0).reports(Called{.fields = {"join", "world", "0", "2", "", "x"}}).shows({program()});
         s.rank(1).shows({program()});
       },
       {124, Problem::rank_missing, 10s + 10min, 1}},
  });
}

TEST_CASE("a job that is ended from outside") {
  check_rows({
      {"by Ctrl-C",
       [](Scene& s) {
         s.rank(0);
         s.happens(1min, Signalled{SIGINT});
       },
       {130, Problem::interrupted, 1min}},
      {"by `timeouts.job`, which earlier attempts have drawn on",
       [](Scene& s) {
         s.plan.timeouts.job = 5min;
         s.plan.time_spent = 1min;
         s.rank(0);
       },
       {124, Problem::job_timeout, 4min}},
      {"by Slurm, although its workers exit 0",
       [](Scene& s) {
         s.happens(10s, FromAgent{0, Cancelled{}});
         s.rank(0).exits();
       },
       {143, Problem::cancelled, 10s}},
  });
}

}  // namespace tpurun
