// What the agent makes of a task's processes, and whom it signals.
#include "launcher/agent/watch/tree.h"

#include "launcher/agent/watch/mesh_marks.h"
#include "launcher/agent/workers/recipients.h"
#include "tests/unit/support.h"

namespace tpurun::agent {
namespace {

constexpr size_t kChild = 7;

ProcessSnapshot process(pid_t pid, pid_t parent, size_t kind = 1) {
  return {.stat = {.pid = pid, .parent = parent, .name = "python", .state = 'S'}, .identity = {kind}};
}

struct Watched {
  void look(std::vector<ProcessSnapshot> processes, uint64_t repeated_bytes = 0) {
    now += 1s;
    tree.update({now, now, true, std::move(processes)});
    tree.judge(now, repeated_bytes);
  }
  PythonState& python(pid_t pid) { return tree.members().at(pid).python.emplace(); }
  ProcessView view(pid_t pid) const {
    const std::vector<ProcessView> views = tree.views();
    return *std::ranges::find(views, pid, &ProcessView::pid);
  }

  Tree tree;
  Time now{};
};

}  // namespace

TEST_CASE("what counts as work") {
  struct Row {
    const char* story;
    void (*use)(ProcessSnapshot&);
    uint64_t repeated_bytes;
    bool is_work;
  };
  const std::vector<Row> rows{
      {"a poll now and then", [](ProcessSnapshot& p) { p.stat.cpu = 20ms; }, 0, false},
      {"computing", [](ProcessSnapshot& p) { p.stat.cpu = 500ms; }, 0, true},
      {"writing", [](ProcessSnapshot& p) { p.written = 100'000; }, 0, true},
      {"an upload through send()", [](ProcessSnapshot& p) { p.sockets[1].bytes = 100'000; }, 0, true},
      {"a fast spinner", [](ProcessSnapshot& p) { p.written = 100'000; }, 100'000, false},
      {"reading", [](ProcessSnapshot& p) { p.read = 100'000; }, 0, true},
      {"a shell whose `sleep`s load their libraries",
       [](ProcessSnapshot& p) {
         p.read = 100'000;
         p.identity.is_shell = true;
       },
       0, false},
  };
  for (const Row& row : rows) {
    INFO(std::string(row.story));
    Watched task;
    ProcessSnapshot only = process(1, 0);
    task.look({only});
    row.use(only);
    task.look({only}, row.repeated_bytes);
    CHECK(task.view(1).busy == row.is_work);
  }
}

TEST_CASE("every peer's end counts, however many have come and gone") {
  Watched task;
  const std::vector<ProcessSnapshot> lasting{process(1, 0), process(2, 1, kChild)};
  constexpr int kPeers = 1500;
  task.look(lasting);
  for (pid_t pid = 10; pid < 10 + kPeers; ++pid) {
    task.tree.admit(process(pid, 1).stat, {kChild}, task.now, task.now);
    task.python(pid).ended_with = pid == 9 + kPeers ? 1 : 0;
    task.tree.retire(pid);
  }
  for (const Duration later : {0s, 100s}) {
    task.now += later;
    task.look(lasting);
    CHECK(task.view(2).peers_succeeded == kPeers - 1);
    CHECK(task.view(2).peers_failed == 1);
  }
}

TEST_CASE("the end of a pool's task is the end of a peer") {
  Watched task;
  task.look({process(1, 0), process(2, 1, kChild), process(3, 1, kChild)});
  task.python(2).pool_tasks_returned = 1;
  task.python(3) = {.rests_in_pool = true, .pool_tasks_returned = 2};
  CHECK(task.view(2).peers_succeeded == 3);
  CHECK(task.view(3).rests_in_pool);
  CHECK(task.view(1).peer_group == 0);
}

TEST_CASE("done reaches down to later children, and neither up nor sideways") {
  Watched task;
  task.look({process(1, 0), process(2, 1), process(3, 1)});
  task.tree.mark_done(2);
  task.look({process(1, 0), process(2, 1), process(3, 1), process(4, 2), process(5, 1)});
  const std::map<pid_t, Done> expected{
      {1, Done::above}, {2, Done::yes}, {3, Done::no}, {4, Done::yes}, {5, Done::no}};
  for (const auto& entry : expected) CHECK(task.view(entry.first).done == entry.second);
}

TEST_CASE("the mesh line is evidence until its writer works, or the hook sees the rendezvous return") {
  Watched task;
  MeshMarks marks;
  ProcessSnapshot writer = process(1, 0);
  writer.written = 100;
  task.tree.update({.processes = {writer}});
  PythonState& python = task.python(1);
  marks.on_lines(1, false, task.tree);
  const auto waits = [&] {
    task.look({writer});
    std::vector<ProcessView> views = task.tree.views();
    marks.review(task.tree, views);
    return views.at(0).idle_since_mesh_line;
  };
  CHECK(waits());
  SUBCASE("work") { writer.stat.cpu = 1s; }
  SUBCASE("the return") { python.mesh = PythonState::Mesh::returned; }
  CHECK(!waits());
}

TEST_CASE("mesh lines that a peer too brief to be seen may have printed are no evidence") {
  struct Row {
    const char* story;
    int lines;
    Duration age;
    bool has_hook, waits;
  };
  const std::vector<Row> rows{
      {"two peers were seen, and a third may have come and gone", 4, 0s, false, false},
      {"the only line is the waiter's", 1, 0s, false, true},
      {"every peer has lived long enough to be seen", 4, 10s, false, true},
      {"the hook announces every peer", 4, 0s, true, true},
  };
  for (const Row& row : rows) {
    INFO(std::string(row.story));
    Watched task;
    MeshMarks marks;
    ProcessSnapshot writer = process(2, 1, kChild);
    task.now = row.age;
    task.look({process(1, 0), writer, process(3, 1, kChild), process(4, 1, kChild)});
    if (row.has_hook) task.python(3).ended_with = task.python(4).ended_with = 0;
    writer.written = 100;
    task.look({process(1, 0), writer});
    marks.on_lines(row.lines, false, task.tree);
    std::vector<ProcessView> views = task.tree.views();
    marks.review(task.tree, views);
    CHECK(views.at(1).idle_since_mesh_line == row.waits);
  }
}

TEST_CASE("who gets SIGTERM first") {
  struct Row {
    const char* story;
    Candidates tree;
    std::vector<pid_t> recipients, awaited, paused;
  };
  const Candidate script{.pid = 1, .is_shell = true};
  const Candidate trap{.pid = 1, .handles = true, .is_shell = true};
  const Candidate trainer{2, 1, true};
  const std::vector<Row> rows{
      {"all, if none handles it", {script, {2, 1}, {3, 2}}, {1, 2, 3}, {}},
      {"the trainer, and not its data loaders", {{1, 0, true}, {2, 1, true}, {3, 1}}, {1}, {1}},
      {"its script too, but not the tee beside it", {script, trainer, {3, 1}}, {1, 2}, {2}},
      {"not a Python that has spawned it", {{1, 0}, trainer}, {2}, {2}},
      {"the command in front of a trap, whose shell waits", {trap, trainer, {3, 1}}, {2}, {2}, {1}},
      {"that shell, once the command has gone", {trap}, {1}, {1}},
      {"the same without a handler", {trap, {2, 1}}, {1, 2}, {1}},
      {"not a background job, to which the trap may pass it", {trap, {2, 1, true, false, true}}, {1}, {1}},
      {"not one that has had it from outside",
       {{.pid = 1, .handles = true, .has_had_it = true}, {2, 1}},
       {},
       {1}},
  };
  for (const Row& row : rows) {
    INFO(std::string(row.story));
    const Wave wave = next_wave(row.tree);
    CHECK(wave.recipients == row.recipients);
    CHECK(wave.awaited == row.awaited);
    CHECK(wave.paused == row.paused);
  }
}

}  // namespace tpurun::agent
