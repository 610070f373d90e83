// The first cause.
#include <csignal>

#include "tests/unit/scene.h"

namespace tpurun {
namespace {

using Kind = Milestone::Kind;

const Exited kEcho{.status = {.code = 1}, .tail = "RuntimeError: Connection closed by peer\n"};
const PoolFailed kRaised{.pid = 1, .error = "ValueError: bad batch", .is_awaited = true};

}  // namespace

TEST_CASE("kinds rank before times") {
  check_rows({
      {"a worker's own status",
       [](Scene& s) {
         s.rank(0).exits();
         s.rank(1).exits(7);
       },
       {7, Problem::exit, 10s, 1}},
      {"a signal before an error",
       [](Scene& s) {
         s.rank(0).exits(1);
         s.rank(1).at(10s + 50ms).exits({.status = {.signal = SIGKILL}});
       },
       {137, Problem::signal, 10s, 1}},
      {"an error before an echo",
       [](Scene& s) {
         s.rank(0).exits(kEcho);
         s.rank(1).at(10s + 500ms).exits(3);
       },
       {3, Problem::exit, 10s, 1}},
      {"a rank that left early before an echo",
       [](Scene& s) {
         s.rank(0).exits(kEcho);
         s.rank(1).exits();
       },
       {1, Problem::left_early, 10s, 1}},
      {"a lost host before an echo",
       [](Scene& s) {
         s.rank(0).exits(kEcho);
         s.rank(1);
         s.happens(10s + 500ms, LinkChanged{1, LinkState::lost, Problem::host_lost});
       },
       {75, Problem::host_lost, 10s}},
      {"a launcher's rank before the launcher",
       [](Scene& s) { s.rank(0).reports(ChildFailed{.status = {.signal = SIGSEGV}}).exits(1); },
       {139, Problem::signal, 10s}},
      {"but not before a later Python, even if the rank's death is only noticed after that",
       [](Scene& s) {
         s.rank(0)
             .reports(ChildFailed{.pid = 2, .status = {.signal = SIGABRT}})
             .reports(PythonEnded{.pid = 3, .crashed = true, .code = 1, .error = "ZeroDivisionError"})
             .reports(PythonEnded{.pid = 2, .crashed = true, .code = 134, .error = "Fatal Python error"})
             .exits({.status = {.code = 1}, .tail = "ZeroDivisionError: division by zero\n"});
       },
       {1, Problem::exception, 10s, 0, "ZeroDivisionError"}},
      {"the launcher's rank, even where a cut link holds the launcher's exit up",
       [](Scene& s) {
         s.rank(0).reports(ChildFailed{.status = {.signal = SIGSEGV}}).at(61s).exits(1);
         s.happens(12s, LinkChanged{0, LinkState::quiet});
         s.happens(60s, LinkChanged{0});
       },
       {139, Problem::signal, 61s}},
      {"a crash that a pipe has hidden",
       [](Scene& s) { s.rank(0).exits({.piped_crash = "ValueError"}); },
       {1, Problem::exception, 10s}},
      {"MPI_Abort",
       [](Scene& s) { s.rank(0).reports(MpiCalled{.kind = MpiCalled::Kind::abort, .code = 9}); },
       {9, Problem::mpi_abort, 10s}},
      {"an MPI that aborts because a peer has gone, and crashes as it does so",
       [](Scene& s) {
         const std::string tail =
             "Abort(15) on node 0: Connection reset by peer\nCaught signal 11 (Segmentation fault)\n";
         s.rank(0).reports(MpiCalled{.kind = MpiCalled::Kind::abort, .code = 15, .tail = tail});
         s.rank(1).at(10s + 50ms).exits(3);
       },
       {3, Problem::exit, 10s, 1}},
      {"an MPI that takes a peer's end for a message of the wrong size",
       [](Scene& s) {
         const std::string tail =
             "Abort(15) on node 0: message sizes do not match across processes in the collective routine\n";
         s.rank(0).reports(MpiCalled{.kind = MpiCalled::Kind::abort, .code = 15, .tail = tail});
         s.rank(1).at(10s + 50ms).exits(3);
       },
       {3, Problem::exit, 10s, 1}},
  });
}

TEST_CASE("a replica that hears no other host suspects its own") {
  const auto loses = [](int hosts, int silent) {
    return [=](Scene& s) {
      s.rank(hosts - 1);
      s.happens(10s, LinkChanged{.host = 0, .is_handover = true});
      for (int host = 1; host <= silent; ++host) {
        s.happens(20s, LinkChanged{host, LinkState::quiet});
        s.happens(30s + host * 1s, LinkChanged{host, LinkState::lost, Problem::host_lost});
      }
    };
  };
  check_rows({
      {"one of three", loses(3, 1), {75, Problem::host_lost, 31s, {}, "h1 was lost", "cut off"}},
      {"two of three", loses(3, 2), {75, Problem::host_lost, 31s, {}, "h0 lost all 2 other hosts"}},
      {"one of two", loses(2, 1), {75, Problem::host_lost, 31s, {}, "h0 itself may have been cut off"}},
  });
}

TEST_CASE("a pool's exception is the cause once all has been idle") {
  check_rows({
      {"while the program waits for the pool",
       [](Scene& s) { s.rank(0).reports(kRaised).shows({program()}); },
       {1, Problem::exception, 40s, 0, "ValueError: bad batch"}},
      {"not while another rank works",
       [](Scene& s) {
         s.rank(0).reports(kRaised).shows({program()});
         s.rank(1).at(5min).shows({program()});
       },
       {1, Problem::exception, 5min + 30s, 0}},
      {"not once the program has dealt with it",
       [](Scene& s) {
         s.rank(0).reports(kRaised).shows({program()}).at(20s).reports(PoolFailed{.pid = 1}).at(5min).exits();
       },
       {0, Problem::none, 5min}},
      {"not just as the last task ends, however long that has waited",
       [](Scene& s) {
         const ProcessView task{.pid = 2, .parent = 1, .python = Python::child};
         s.rank(0).reports(kRaised).shows({program(), task});
         s.rank(0).at(5min).shows({program(), with(task, &ProcessView::rests_in_pool)}).at(5min + 1s).exits();
       },
       {0, Problem::none, 5min + 1s}},
      {"not while the program does something else",
       [](Scene& s) {
         s.rank(0).reports(PoolFailed{.pid = 1, .error = "ValueError"}).shows({program()}).at(5min).exits();
       },
       {0, Problem::none, 5min}},
      {"even in a job that is declared finished",
       [](Scene& s) { s.rank(0).reaches(Kind::awaited).reports(kRaised).shows({program()}); },
       {1, Problem::exception, 40s}},
      {"at once where it explains another rank's echo",
       [](Scene& s) {
         s.rank(0).reports(kRaised);
         s.rank(1).exits(kEcho);
       },
       {1, Problem::exception, 10s, 0}},
  });
}

TEST_CASE("a worker that leaves on a SIGTERM from outside has not finished") {
  check_rows({
      {"it exits 0",
       [](Scene& s) { s.rank(0).reaches(Kind::terminated).at(20s).exits(); },
       {75, Problem::terminated, 20s, 0}},
      {"the others then lose it",
       [](Scene& s) {
         s.rank(0).exits(kEcho);
         s.rank(1).reaches(Kind::terminated).exits();
       },
       {75, Problem::terminated, 10s, 1}},
      {"it prints the finish line on its way out, and hangs",
       [](Scene& s) {
         s.rank(0).reaches(Kind::terminated).at(11s).reaches(Kind::awaited).shows({program()});
       },
       {75, Problem::terminated, 41s}},
      {"it keeps a status of its own",
       [](Scene& s) { s.rank(0).reaches(Kind::terminated).exits(3); },
       {3, Problem::exit, 10s}},
      {"the finish line may have overtaken the news of the signal",
       [](Scene& s) {
         s.rank(0).reaches(Kind::awaited).exits();
         s.rank(1).at(11s).reaches(Kind::terminated).exits();
       },
       {75, Problem::terminated, 11s, 1}},
      {"the job had finished before",
       [](Scene& s) { s.rank(0).reaches(Kind::awaited).at(20s).reaches(Kind::terminated).exits(); },
       {0, Problem::none, 20s}},
  });
}

TEST_CASE("an abort in PyTorch's shutdown is a failure, with its cure") {
  static const std::string kLine = "terminate called without an active exception\n";
  check_rows({
      {"by itself",
       [](Scene& s) { s.rank(0).exits({.status = {.signal = SIGABRT}, .tail = kLine}); },
       {134, Problem::signal, 10s, 0, "destroy_process_group"}},
      {"but not after another error",
       [](Scene& s) { s.rank(0).exits({.status = {.signal = SIGABRT}, .tail = kEcho.tail + kLine}); },
       {134, Problem::signal, 10s, 0, "", "destroy_process_group"}},
  });
}

TEST_CASE("a failure that a script passes over draws a warning") {
  static const PythonEnded kProbe{.pid = 3, .code = 1, .error = "sys.exit(1)"};
  check_rows({
      {"a sys.exit in the background",
       [](Scene& s) {
         s.rank(0)
             .reports(PythonEnded{.pid = 2, .code = 3, .error = "sys.exit(3)", .in_background = true})
             .exits();
       },
       {0, Problem::none, 10s, {}, "had failed: sys.exit(3)"}},
      {"but not one whose status the script may have tested",
       [](Scene& s) { s.rank(0).reports(kProbe).exits(); },
       {0, Problem::none, 10s, {}, "", "went on"}},
      {"a crash, even if such a test follows it",
       [](Scene& s) {
         s.rank(0)
             .reports(PythonEnded{.pid = 2, .crashed = true, .code = 1, .error = "ValueError"})
             .reports(kProbe)
             .exits();
       },
       {0, Problem::none, 10s, {}, "had crashed: ValueError"}},
  });
}

TEST_CASE("a success must pass its last checks") {
  check_rows({
      {"an output is missing",
       [](Scene& s) {
         s.plan.outputs = {{"model"}};
         s.rank(0).exits();
       },
       {1, Problem::output_missing, 10s}},
      {"the device was never opened",
       [](Scene& s) {
         s.plan.require.device = "gpu";
         s.gpus = 1;
         s.rank(0).exits();
       },
       {1, Problem::device_unused, 10s}},
      {"Google says that the TPU was preempted",
       [](Scene& s) {
         s.plan.tpu.slices = {{}};
         s.cloud = {Problem::preempted};
         s.rank(0).exits();
       },
       {75, Problem::preempted, 10s}},
      {"a worker was stopped, and nobody knows why",
       [](Scene& s) { s.rank(0).exits({.stopped = true}); },
       {1, Problem::no_evidence, 10s}},
  });
}

}  // namespace tpurun
