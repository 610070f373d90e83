// Pythons whose main programs have ended.
#include "tests/unit/scene.h"

namespace tpurun {
namespace {

using P = ProcessView;
using Kind = Milestone::Kind;

const P kEnded = with(program(), &P::main_ended);

Scene::Actor ends(Scene& scene, int rank) {
  return scene.rank(rank).reports(PythonEnded{.pid = 1, .own = true}).shows({kEnded});
}

}  // namespace

TEST_CASE("what follows the main program is bounded") {
  check_rows({
      {"an untimed wait is ended",
       [](Scene& s) {
         s.holder = {.untimed = true};
         ends(s, 0);
       },
       {0, Problem::none, 40s}},
      {"a pool's process that is only just leaving is not held, however long all has been idle",
       [](Scene& s) {
         const P leaving{.pid = 2, .parent = 1, .main_ended = true};
         s.rank(0).shows({program()}).at(1min).shows({program(), leaving}).at(61s).exits();
       },
       {0, Problem::none, 61s, {}, "", "held by"}},
      {"an untimed wait is not ended under `when: all`",
       [](Scene& s) {
         s.holder = {.untimed = true};
         s.plan.finish.when = Finish::When::all;
         ends(s, 0);
       },
       {124, Problem::hung_shutdown, 40s}},
      {"it is ended where another member of the rendezvous has said done, and hangs",
       [](Scene& s) {
         s.holder = {.untimed = true};
         ends(s, 0).reaches(Kind::entered_rendezvous).reaches(Kind::left_rendezvous);
         s.rank(1).shows({with(program(), &P::done, Done::yes)}, {.connected = true});
       },
       {0, Problem::none, 70s}},
      {"a thread that backs off is left to finish",
       [](Scene& s) { ends(s, 0).at(5min).exits(); },
       {0, Problem::none, 5min, {}, "left alone"}},
      {"a tracker's spinner is named, and gets the limit",
       [](Scene& s) {
         s.holder.holder = "the exit handler upload";
         ends(s, 0);
       },
       {124, Problem::finish_limit, 10s + 10min, 0, "held by the exit handler upload"}},
      {"so does a handler that works",
       [](Scene& s) { ends(s, 0).shows({with(kEnded, &P::busy)}, {.has_news = true}); },
       {124, Problem::finish_limit, 10s + 10min}},
      {"in a job that is declared finished, the spinner is named and stopped",
       [](Scene& s) {
         s.holder.holder = "the exit handler upload";
         ends(s, 0).reaches(Kind::awaited);
       },
       {0, Problem::none, 40s, {}, "held by the exit handler upload"}},
      {"the limit counts from the last rank to end",
       [](Scene& s) {
         ends(s, 0);
         s.rank(1).at(1h).exits();
       },
       {124, Problem::finish_limit, 1h + 10min}},
      {"a child in its shutdown does not bound a parent that prints its steps",
       [](Scene& s) {
         s.rank(0)
             .shows({program(), {.pid = 2, .parent = 1, .main_ended = true}}, {.has_news = true})
             .at(1h)
             .exits();
       },
       {0, Problem::none, 1h}},
      {"a Python of a script that fails and then hangs has failed",
       [](Scene& s) {
         s.rank(0)
             .reports(PythonEnded{.pid = 1, .crashed = true, .code = 1, .error = "ValueError"})
             .shows({kEnded});
       },
       {1, Problem::exception, 43s}},
  });
}

}  // namespace tpurun
