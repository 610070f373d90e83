// Workers whose work is declared over, by themselves or by the spec.
#include <csignal>

#include "tests/unit/scene.h"

namespace tpurun {
namespace {

using P = ProcessView;
using Kind = Milestone::Kind;

const P kDone = with(program(), &P::done, Done::yes);
const P kAbove = with(shell(), &P::done, Done::above);
const DoneEnded kFailsWith9{.status = {.code = 9}};
const PythonEnded kOtherRaises{.pid = 3, .crashed = true, .code = 1, .error = "ValueError"};

PythonEnded parent_raises(bool relays) {
  return {.pid = 1,
          .own = true,
          .crashed = true,
          .code = 1,
          .error = "Error",
          .done = Done::above,
          .relays = relays};
}

}  // namespace

TEST_CASE("done excuses the process that said it, and ancestors that only pass its status on") {
  check_rows({
      {"it hangs", [](Scene& s) { s.rank(0).shows({kDone}); }, {0, Problem::none, 40s}},
      {"it hangs under a script",
       [](Scene& s) { s.rank(0).shows({kAbove, with(with(kDone, &P::pid, 2), &P::parent, 1)}); },
       {0, Problem::none, 40s}},
      {"it crashes",
       [](Scene& s) { s.rank(0).exits({.status = {.signal = SIGSEGV}, .done = Done::yes}); },
       {0, Problem::none, 10s, {}, "had said that it was done"}},
      {"its script passes its status on",
       [](Scene& s) { s.rank(0).reports(kFailsWith9).exits({.status = {.code = 9}, .done = Done::above}); },
       {0, Problem::none, 10s}},
      {"its parent raises because of it",
       [](Scene& s) {
         s.rank(0)
             .reports(kFailsWith9)
             .reports(parent_raises(true))
             .exits({.status = {.code = 1}, .done = Done::above});
       },
       {0, Problem::none, 10s}},
      {"it raises, and a thread sleeps on, in a job that has printed its finish line",
       [](Scene& s) {
         s.rank(0)
             .reaches(Kind::awaited)
             .reports(PythonEnded{.pid = 1, .own = true, .crashed = true, .code = 1, .done = Done::yes})
             .shows({with(kDone, &P::main_ended)});
       },
       {0, Problem::none, 40s}},
  });
}

TEST_CASE("done excuses nobody else") {
  check_rows({
      {"a sibling raises, and the parent exits 1",
       [](Scene& s) {
         s.rank(0)
             .reaches(Kind::said_done)
             .reports(DoneEnded{})
             .reports(kOtherRaises)
             .exits({.status = {.code = 1}, .done = Done::above});
       },
       {1, Problem::exception, 10s}},
      {"both fail, with the same status",
       [](Scene& s) {
         s.rank(0)
             .reports(kOtherRaises)
             .reports(DoneEnded{.status = {.code = 1}, .lifetime = 5s})
             .exits({.status = {.code = 1}, .done = Done::above});
       },
       {1, Problem::exception, 10s}},
      {"the next command of the script fails",
       [](Scene& s) {
         s.rank(0).reports(DoneEnded{}).at(20s).exits({.status = {.code = 4}, .done = Done::above});
       },
       {4, Problem::exit, 20s}},
      {"the script goes on after its failure, and fails alike",
       [](Scene& s) {
         s.rank(0)
             .reports(kFailsWith9)
             .exits({.status = {.code = 9}, .done = Done::above, .has_other_work = true});
       },
       {9, Problem::exit, 10s}},
      {"its parent raises for a reason of its own",
       [](Scene& s) { s.rank(0).reports(kFailsWith9).reports(parent_raises(false)); },
       {1, Problem::exception, 40s}},
      {"the next command sleeps",
       [](Scene& s) { s.rank(0).reaches(Kind::said_done).shows({kAbove, program(3, 1)}).at(5min).exits(); },
       {0, Problem::none, 5min}},
      {"a sibling sleeps while it hangs",
       [](Scene& s) {
         s.rank(0).shows({kAbove, with(with(kDone, &P::pid, 2), &P::parent, 1), program(3, 1)});
       },
       {124, Problem::stall, 10s + 15min}},
      {"another rank sleeps",
       [](Scene& s) {
         s.rank(0).shows({kDone});
         s.rank(1).shows({program()}).at(5min).exits(3);
       },
       {3, Problem::exit, 5min}},
      {"nobody, under `when: all`",
       [](Scene& s) {
         s.plan.finish.when = Finish::When::all;
         s.rank(0).exits({.status = {.code = 9}, .done = Done::yes});
       },
       {9, Problem::exit, 10s}},
  });
}

TEST_CASE("a job that is declared finished ends once it is idle") {
  check_rows({
      {"by its chief",
       [](Scene& s) {
         s.plan.finish.when = Finish::When::chief;
         s.rank(0).exits();
         s.rank(1).at(2min).shows({program()});
       },
       {0, Problem::none, 2min + 30s}},
      {"by a line",
       [](Scene& s) { s.rank(0).reaches(Kind::awaited).shows({program()}); },
       {0, Problem::none, 40s}},
      {"by a file",
       [](Scene& s) {
         s.files.finish_file = FileState::written;
         s.rank(0).reaches(Kind::finish_file).shows({program()});
       },
       {0, Problem::none, 40s}},
      {"not by a file that is still open",
       [](Scene& s) {
         s.files.finish_file = FileState::open;
         s.rank(0).reaches(Kind::finish_file).shows({program()});
       },
       {124, Problem::stall, 10s + 15min}},
      {"a failure still counts",
       [](Scene& s) { s.rank(0).reaches(Kind::awaited).at(20s).exits(4); },
       {4, Problem::exit, 20s}},
      {"work may last until the limit",
       [](Scene& s) { s.rank(0).reaches(Kind::awaited); },
       {124, Problem::finish_limit, 10s + 10min}},
      {"the members of a rendezvous go together",
       [](Scene& s) {
         s.rank(0).reaches(Kind::awaited).shows({program()}, {.connected = true});
         s.rank(1).reaches(Kind::entered_rendezvous).at(5min).exits();
       },
       {0, Problem::none, 5min + 30s}},
  });
}

}  // namespace tpurun
