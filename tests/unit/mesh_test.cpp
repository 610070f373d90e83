// The mesh master hang, and the jobs that only look like it.
#include "tests/unit/scene.h"

namespace tpurun {
namespace {

using P = ProcessView;
using Kind = Milestone::Kind;

const P kWaiter = with(program(), &P::idle_since_mesh_line);

P child(P process, int pid, int peers_succeeded) {
  process.pid = pid;
  process.parent = 1;
  process.peer_group = 2;
  process.peers_succeeded = peers_succeeded;
  return process;
}

}  // namespace

TEST_CASE("a wait for the mesh is a success once the job has saved and its peers have finished") {
  check_rows({
      {"the chief has exited",
       [](Scene& s) {
         s.files.saved_files = {"model.bin"};
         s.rank(0).exits();
         s.rank(1).shows({kWaiter});
       },
       {0, Problem::none, 12s, {}, "training is over"}},
      {"most have exited",
       [](Scene& s) {
         s.files.saved_files = {"model.bin"};
         s.rank(0).shows({kWaiter});
         s.rank(1).exits();
         s.rank(2).exits();
       },
       {0, Problem::none, 12s}},
      {"a declaration stands for the file",
       [](Scene& s) {
         s.rank(0).reaches(Kind::awaited).exits();
         s.rank(1).shows({kWaiter});
       },
       {0, Problem::none, 12s}},
      {"the hook shows the wait without the line",
       [](Scene& s) {
         s.files.saved_files = {"model.bin"};
         s.rank(0).exits();
         s.rank(1).shows({with(program(), &P::in_mesh_call)});
       },
       {0, Problem::none, 12s}},
      {"the peers are children of one worker",
       [](Scene& s) {
         s.files.saved_files = {"model.bin"};
         s.rank(0).shows({program(), child(kWaiter, 2, 7)}, {.mesh_lines = 1});
       },
       {0, Problem::none, 12s}},
      {"they are tasks of a pool",
       [](Scene& s) {
         s.files.saved_files = {"model.bin"};
         s.rank(0).shows({program(), child(kWaiter, 2, 1), child({.rests_in_pool = true}, 3, 1)});
       },
       {0, Problem::none, 12s}},
      {"without peers, the declared outputs are written",
       [](Scene& s) {
         s.plan.outputs = {{"model"}};
         s.files.outputs = {FileState::written};
         s.plan.timeouts.stall = 5s;
         s.rank(0).shows({kWaiter});
       },
       {0, Problem::none, 40s}},
  });
}

TEST_CASE("any other wait for the mesh is no success") {
  check_rows({
      {"nothing is written",
       [](Scene& s) {
         s.rank(0).exits();
         s.rank(1).shows({kWaiter});
       },
       {124, Problem::left_early, 40s, 0}},
      {"most wait",
       [](Scene& s) {
         s.files.saved_files = {"model.bin"};
         s.rank(0).shows({kWaiter});
         s.rank(1).shows({kWaiter});
         s.rank(2).exits();
       },
       {124, Problem::left_early, 40s, 2}},
      {"a peer has failed",
       [](Scene& s) {
         s.files.saved_files = {"model.bin"};
         s.rank(0)
             .reports(PythonEnded{.pid = 9, .code = 5})
             .shows({program(), with(child(kWaiter, 2, 6), &P::peers_failed, 1)});
       },
       {5, Problem::exit, 40s}},
      {"a peer sleeps",
       [](Scene& s) {
         s.files.saved_files = {"model.bin"};
         s.rank(0)
             .shows({program(), child(kWaiter, 2, 6), child({.wait = Wait::timer}, 3, 6)})
             .at(5min)
             .exits();
       },
       {0, Problem::none, 5min}},
      {"a sibling may be about to upload",
       [](Scene& s) {
         s.files.saved_files = {"model.bin"};
         s.rank(0).exits();
         s.rank(1)
             .shows({shell(), with(with(kWaiter, &P::pid, 2), &P::parent, 1), sleeper(3, 1)})
             .at(5min)
             .exits(4);
       },
       {4, Problem::exit, 5min}},
      {"all ranks printed the line, so they met",
       [](Scene& s) {
         s.files.saved_files = {"model.bin"};
         s.rank(0).exits({.mesh_lines = 1});
         s.rank(1).shows({kWaiter}, {.mesh_lines = 1}).at(5min).exits(3);
       },
       {3, Problem::exit, 5min}},
      {"all children printed it",
       [](Scene& s) {
         s.files.saved_files = {"model.bin"};
         s.rank(0).shows({program(), child(kWaiter, 2, 3)}, {.mesh_lines = 4}).at(5min).exits(3);
       },
       {3, Problem::exit, 5min}},
      {"`when: all`",
       [](Scene& s) {
         s.files.saved_files = {"model.bin"};
         s.plan.finish.when = Finish::When::all;
         s.rank(0).shows({program(), child(kWaiter, 2, 7)});
       },
       {124, Problem::mesh_wait, 40s}},
  });
}

}  // namespace tpurun
