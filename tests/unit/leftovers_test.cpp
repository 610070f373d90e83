// What the workers leave behind when their commands exit.
#include "tests/unit/scene.h"

namespace tpurun {
namespace {

using P = ProcessView;

}  // namespace

TEST_CASE("leftovers that are provably inert go at once") {
  check_rows({
      {"a lone sleep",
       [](Scene& s) { s.rank(0).exits({}, {sleeper()}); },
       {0, Problem::none, 10s, {}, "sleep (pid 2)"}},
      {"a daemon that only listens",
       [](Scene& s) { s.rank(0).exits({}, {listener()}); },
       {0, Problem::none, 10s}},
      {"the shell that started that daemon",
       [](Scene& s) { s.rank(0).exits({}, {shell(), listener(2, 1)}); },
       {0, Problem::none, 10s}},
      {"but only once every worker has exited",
       [](Scene& s) {
         s.rank(0).exits({}, {listener()});
         s.rank(1).at(5min).exits();
       },
       {0, Problem::none, 5min}},
  });
}

TEST_CASE("leftovers that cannot do any more work get linger") {
  check_rows({
      {"a process whose threads all wait for a lock",
       [](Scene& s) { s.rank(0).exits({}, {{.pid = 2, .wait = Wait::lock, .cannot_wake = true}}); },
       {0, Problem::none, 40s}},
      {"an ssh tunnel",
       [](Scene& s) { s.rank(0).exits({}, {with(with(listener(), &P::name, "ssh"), &P::calls_out)}); },
       {0, Problem::none, 40s}},
      {"a shell loop that only repeats a line",
       [](Scene& s) {
         s.rank(0).exits({}, {shell(), sleeper(2, 1)}).shows({shell(), sleeper(2, 1)}, {.repeating = true});
       },
       {0, Problem::none, 40s}},
  });
}

TEST_CASE("any other leftover is awaited, and its failure counts") {
  check_rows({
      {"a subshell that sleeps before its upload",
       [](Scene& s) { s.rank(0).exits({}, {shell(), sleeper(2, 1)}).at(5min).empties(); },
       {0, Problem::none, 5min, {}, "waiting"}},
      {"a curl that waits for its server",
       [](Scene& s) {
         s.rank(0).exits({}, {{.pid = 2, .wait = Wait::events, .calls_out = true}}).at(5min).empties();
       },
       {0, Problem::none, 5min}},
      {"a server that waits for another",
       [](Scene& s) { s.rank(0).exits({}, {with(listener(), &P::calls_out)}).at(5min).empties(); },
       {0, Problem::none, 5min}},
      {"a program under nohup that sleeps and then fails",
       [](Scene& s) {
         s.rank(0)
             .exits({}, {with(program(), &P::wait, Wait::timer)})
             .at(5min)
             .reports(LeftoverFailed{.status = {.code = 3}})
             .empties();
       },
       {3, Problem::exit, 5min}},
      {"the same while it serves its metrics",
       [](Scene& s) {
         s.rank(0).exits({}, {with(with(program(), &P::wait, Wait::timer), &P::listens)}).at(5min).empties();
       },
       {0, Problem::none, 5min}},
      {"one that never ends",
       [](Scene& s) { s.rank(0).exits({}, {shell(), sleeper(2, 1)}); },
       {124, Problem::finish_limit, 10s + 10min}},
      {"a main program that is deadlocked",
       [](Scene& s) { s.rank(0).exits({}, {with(program(), &P::cannot_wake)}); },
       {124, Problem::finish_limit, 10s + 10min}},
      {"the chief's own upload, although the chief has exited",
       [](Scene& s) {
         s.plan.finish.when = Finish::When::chief;
         s.rank(0).exits({}, {shell(), sleeper(2, 1)}).at(5min).empties();
         s.rank(1).shows({program()});
       },
       {0, Problem::none, 5min}},
  });
}

}  // namespace tpurun
