// Which outputs count as written, on a host and over the attempts of a run.
#include "launcher/run/results.h"
#include "launcher/agent/watch/output_history.h"
#include "launcher/diagnosis/evidence.h"
#include "launcher/supervisor/arbiter.h"
#include "launcher/sync/source_tree.h"
#include "tests/unit/support.h"

namespace tpurun {
namespace {

using agent::Kill;
using agent::Writers;
using enum Condition;

Ending ending_with(Outcome outcome, std::vector<WrittenFiles> written) {
  const Case facts = outcome == Outcome::succeeded ? Case{.workers = {{Rank{0}, Evidence::exited_0}}}
                                                   : Case{.faults = {{outcome}}};
  return {Arbiter::settle(facts, 1s), {.written = std::move(written)}};
}

}  // namespace

TEST_CASE("a file is in doubt if a kill falls into the span in which it was closed") {
  struct Look {
    Time at;
    int64_t size;  ///< Negative while the file is missing.
    Writers writers;
  };
  struct Row {
    const char* story;
    std::vector<Look> looks;
    Kill kill;
    Condition condition;
  };
  const Writers open_in_7{{{"/w/model", {7}}}, {7}};
  const Writers lives_on{{}, {7}};
  const Kill at_5s{4800ms, 5s, 7, true};
  const std::vector<Row> rows{
      {"seen closed before", {{1s, 9}, {6s, 9}}, at_5s, whole},
      {"first seen afterwards", {{1s, -1}, {6s, 9}}, at_5s, doubtful},
      {"written again since it was seen closed", {{1s, 9}, {6s, 10}}, at_5s, doubtful},
      {"written after a later look", {{5001ms, -1}, {6s, 9}}, at_5s, whole},
      {"last seen open in the killed program", {{1s, 9, open_in_7}, {6s, 10}}, at_5s, unfinished},
      {"closed by a death that took long", {{1s, 9, open_in_7}, {2s, 9}}, at_5s, unfinished},
      {"closed by a writer that lived on", {{1s, 9, open_in_7}, {2s, 9, lives_on}}, at_5s, whole},
      {"last seen open in a killed child", {{1s, 9, open_in_7}, {6s, 9}}, {4800ms, 5s, 7, false}, doubtful},
      {"abandoned, and still open at the next look",
       {{1s, -1}, {6s, 9, open_in_7}, {7s, 10}},
       {5s, 5s, 0, false, "/w/model"},
       unfinished},
      {"abandoned, and later written anew", {{6s, 9}, {7s, 10}}, {5s, 5s, 0, false, "/w/model"}, whole},
      {"left by a save that raised", {{6s, 9}}, {5s, 5s, 0, false, "/w/model", std::pair(9, 0)}, unfinished},
      {"the same, and written anew at once",
       {{6s, 10}},
       {5s, 5s, 0, false, "/w/model", std::pair(9, 0)},
       whole},
      {"still open", {{6s, 9, open_in_7}}, {}, unfinished},
      {"a stump that is written anew", {{1s, 9, open_in_7}, {6s, 9}, {7s, 20}}, at_5s, whole},
  };
  for (const Row& row : rows) {
    INFO(std::string(row.story));
    agent::OutputHistory history(0s);
    WrittenFile file{.name = "model", .path = "/w/model"};
    for (const Look& look : row.looks) {
      file.size = look.size;
      history.update(look.size < 0 ? WrittenFiles{} : WrittenFiles{file}, look.writers, look.at, look.at);
    }
    CHECK(history.condition_of(file, {row.kill}) == row.condition);
  }
}

TEST_CASE("doubt only counts in a failure, and then on every host that shares the file") {
  const Plan plan{.hosts = {{.name = "a"}, {.name = "b"}}};
  const WrittenFile shared{.name = "model", .inode = 1};
  const WrittenFile own{.name = "model", .inode = 2};
  WrittenFile doubted = shared;
  doubted.condition = doubtful;
  const auto of_second = [&](Outcome outcome, const WrittenFile& second) {
    return files_of(plan, ending_with(outcome, {{doubted}, {second}})).at(1).file.condition;
  };
  CHECK(of_second(Outcome::succeeded, shared) == whole);
  CHECK(of_second(Outcome::failed, shared) == unfinished);
  CHECK(of_second(Outcome::failed, own) == whole);
}

TEST_CASE("of saves that the chief has deleted, the other hosts' shares are no outputs") {
  const Plan plan{.hosts = {{.name = "a"}, {.name = "b"}}};
  const auto count_of = [&](std::string_view chiefs, std::string_view others) {
    std::vector<WrittenFiles> written(2);
    for (const std::string_view name : words(chiefs)) written[0].push_back({.name = std::string(name)});
    for (const std::string_view name : words(others)) written[1].push_back({.name = std::string(name)});
    return files_of(plan, ending_with(Outcome::succeeded, written)).size() - written[0].size();
  };
  CHECK(count_of("c-9/model c-10/model", "c-1/rng_1 c-2/rng_1 c-9/rng_1 c-10/rng_1") == 2);
  CHECK(count_of("part2/rows part4/rows", "part1/rows part3/rows") == 2);
  CHECK(count_of("fold-2/scores", "fold-1/scores fold-2/scores") == 2);
  CHECK(count_of("c-1/model", "c-1/rng_1 c-2/rng_1") == 2);
}

TEST_CASE("a stump takes back what an earlier attempt had written, and settles no loss") {
  run::History history{.unfetched = {{"a", {.name = "model"}}, {"a", {.name = "metrics"}}}};
  run::note_files(history, {{"b", {.output = 0, .name = "config"}}, {"b", {.output = 1, .name = "other"}}},
                  {});
  run::note_files(history, {{"b", {.output = 0, .name = "model", .condition = unfinished}}}, {"metrics"});
  CHECK(history.outputs_written == std::vector{1});
  CHECK_SAYS(run::describe_loss(history.unfetched, "fit").message, "wrote model on a,");
  run::note_files(history, {{"b", {.name = "model"}}}, {});
  CHECK(history.unfetched.empty());
}

TEST_CASE("a hook's changes go on top of the snapshot, and other edits do not") {
  const auto file = [](const char* path, uint64_t hash) { return sync::Entry{path, S_IFREG, 1, 0, hash}; };
  const sync::Entry folder{"a", S_IFDIR};
  const sync::Listing base{folder, file("a/x", 1), file("a.b", 1), file("edited", 1), file("gone", 1)};
  const sync::Listing before{folder,          file("a/x", 1), file("a.b", 1), file("edited", 2),
                             file("gone", 1), file("new", 2)};
  const sync::Listing after{folder,         file("a/made", 3), file("a/x", 1),
                            file("a.b", 3), file("edited", 2), file("new", 2)};
  CHECK(sync::with_changes(base, before, after) ==
        sync::Listing{folder, file("a/made", 3), file("a/x", 1), file("a.b", 3), file("edited", 1)});
}

TEST_CASE("a missing file is only blamed on the sync if it is one that was left out") {
  const Plan plan{.workdir = {"~/tpurun/fit"},
                  .sync = {.from = "/p", .left_out = {{"data", "a rule"}, {"lib/key.py", "a rule"}}}};
  const std::vector<std::pair<std::string, bool>> lines{
      {"FileNotFoundError: [Errno 2] No such file or directory: 'data/train.csv'", true},
      {"cat: ./data/x: No such file or directory", true},
      {"OSError: /home/ana/tpurun/fit/data/x not found.", true},
      {"ModuleNotFoundError: No module named 'lib.key'", true},
      {"No such file or directory: '/mnt/data/x'", false},
      {"No such file or directory: 'metadata/x'", false},
      {"No such file or directory: 'data.csv'", false},
      {"ValueError: the data is missing a column", false},
      {"ValueError: bad row in data/train.csv", false},
  };
  for (const auto& row : lines) {
    INFO(row.first);
    Finding cause{.evidence = {row.first}};
    hint_at_left_out(plan, cause);
    CHECK(contains(cause.hint, "because of a rule") == row.second);
  }
}

}  // namespace tpurun
