// Whether a save is whole, and how the hosts' folders make one.
#include "launcher/supervisor/checkpoints/judging.h"
#include "launcher/supervisor/checkpoints/merging.h"
#include "tests/unit/resolving.h"

namespace tpurun::supervision {
namespace {

/// Each word is a file that was written once, by the seat after its colon.
std::vector<Writes> writes_of(std::string_view files) {
  std::map<std::pair<std::string, int>, int64_t> counts;
  for (const std::string_view word : words(files)) {
    const std::vector<std::string_view> parts = split(word, ':');
    ++counts[{slot_of(parts[0]), parts.size() > 1 ? parse_integer(parts[1]).value_or(0) : 0}];
  }
  std::vector<Writes> writes;
  writes.reserve(counts.size());
  for (const auto& [place, count] : counts) writes.push_back({place.first, count, place.second});
  return writes;
}

TEST_CASE("a save of two ranks is judged by its marker, its ranks and the save before it") {
  using enum Wholeness;
  struct Row {
    const char *before, *now;
    Wholeness wholeness;
    const char* marker = "";
  };
  for (const Row& row : std::vector<Row>{
           {"", "s-1/__0_0.distcp s-1/__1_0.distcp:1", torn},
           {"", "s-1/__0_0.distcp s-1/__1_0.distcp:1 s-1/.metadata", certain},
           {"", "__0_0.distcp __0_0.distcp .metadata", odd},
           {"", "c-5/training_args.bin c-5/rng_state_0.pth c-5/rng_state_1.pth:1", torn},
           {"", "c-5/training_args.bin c-5/rng_state_0.pth c-5/trainer_state.json", odd},
           {"", "c-5/rng_state_0.pth c-5/rng_state_1.pth:1 c-5/trainer_state.json", certain},
           {"", "7.orbax-checkpoint-tmp/_CHECKPOINT_METADATA", odd},
           {"", "7/_CHECKPOINT_METADATA 7/d/ab12", certain},
           {"", "model.pt", likely},
           {"", "model.pt.tmp", odd},
           {"", "rank0.pt", odd},
           {"model.pt", "model.pt", certain},
           {"model.pt optimizer.pt", "model.pt", odd},
           {"model.pt config.json", "model.pt", certain},
           {"last.pt best.pt", "last.pt", certain},
           {"s-1/model.pt s-1/eval.json", "s-2/model.pt", certain},
           {"model.pt retrieval.pt", "model.pt", odd},
           {"a-1/rank0.pt a-1/rank1.pt:1", "a-2/rank0.pt a-2/rank1.pt:1 a-3/rank0.pt", odd},
           {"state.pt state.pt:1", "state.pt:1", odd},
           {"", "model.pt", torn, "DONE"},
           {"", "s-1/model.pt s-1/DONE", certain, "DONE"},
       }) {
    INFO(std::string(row.before), " and then ", std::string(row.now));
    SaveSigns signs{writes_of(row.before), {}, row.marker, 2, 2};
    if (!signs.writes.empty()) signs.shape = shape_after(signs);
    signs.writes = writes_of(row.now);
    CHECK(judge_save(signs) == row.wholeness);
  }
}

std::string describe(const SavedFiles& files) {
  Strings parts;
  for (const SavedFile& file : files)
    parts.push_back(fmt::format("{}:{}={}", file.name, file.seat, file.size));
  std::ranges::sort(parts);
  return join(parts, " ");
}

TEST_CASE("a file is replaced by any host, unless each host has its own of that name") {
  const SavedFiles base{{.name = "model", .size = 1},
                        {.name = "old", .size = 1},
                        {.name = "own", .size = 1},
                        {.name = "own", .size = 1, .seat = 1}};
  const FolderChanges changes{{{.name = "model", .size = 2}, {.name = "own", .size = 2}}, {"old"}};
  const Checkpoint merged{.files = merge_changes(base, {{1, &changes}})};
  CHECK(describe(merged.files) == "model:1=2 own:0=1 own:1=2");
  CHECK(describe(files_for(merged, 1)) == "model:1=2 own:1=2");
  CHECK(describe(files_for(merged, 2)) == "model:1=2 own:0=1");
}

TEST_CASE("a host that was cut off cannot outbid a later attempt's checkpoint") {
  const Holdings stale{.checkpoints = {{{1, 9}, "run", 9s, true, {{.name = "stale"}}}}};
  const Holdings fresh{.checkpoints = {{{2, 3}, "run", 5s, true, {{.name = "fresh"}}}}};
  const Checkpoint best = find_candidates({{0, &stale}}, {&fresh}).at(0);
  CHECK(best.files.at(0).name == "fresh");
  CHECK(best.id.generation == 3);
}

TEST_CASE("`checkpoints` names a folder of its own") {
  CHECK(Resolving().plan("{command: x, checkpoints: ./ckpt/}").checkpoints.path == "ckpt");
  for (const char* path : {".", "~", "/", "..", "'*.pt'"})
    CHECK_SAYS(Resolving().errors(fmt::format("{{command: x, checkpoints: {}}}", path)),
               "nothing but checkpoints");
  CHECK_SAYS(Resolving().errors("{command: x, checkpoints: {copies: 2}}"), "no `path`");
}

}  // namespace
}  // namespace tpurun::supervision
