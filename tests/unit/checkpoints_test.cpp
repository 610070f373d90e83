// Whether a save is whole, how the hosts' folders make one, and which an attempt gets.
#include "launcher/supervisor/checkpoints/choosing.h"
#include "launcher/supervisor/checkpoints/judging.h"
#include "tests/unit/resolving.h"

namespace tpurun::supervision {
namespace {

/// Each word is a file that is written, a second after the last, by the seat after its colon.
Checkpoint after_writing(Checkpoint state, std::string_view files) {
  for (const std::string_view word : words(files)) {
    const std::vector<std::string_view> parts = split(word, ':');
    const std::string name(parts[0]);
    const auto seat = static_cast<int>(parts.size() > 1 ? parse_integer(parts[1]).value_or(0) : 0);
    const int64_t size = name == "p" ? 8 : 100;  // That is a status file.
    const int64_t turn = ++state.id.number;
    const int64_t date = turn * 1'000'000'000;
    std::erase_if(state.files, [&](const SavedFile& file) { return file.name == name && file.seat == seat; });
    state.files.push_back({.name = name, .size = size, .modified = date, .seat = seat, .generation = 1});
    for (std::string folder = folder_of(name); !folder.empty(); folder = folder_of(folder))
      state.folders.push_back({.name = folder, .generation = 1});
    auto writes = std::ranges::find_if(
        state.writes, [&](const Writes& each) { return each.slot == slot_of(name) && each.seat == seat; });
    if (writes == state.writes.end()) writes = state.writes.insert(writes, {slot_of(name), seat, 0, turn});
    *writes = {writes->slot, seat, writes->count + 1, writes->first_turn,
               writes->turn, turn, writes->modified,  date,
               size,         size};
  }
  return state;
}

const Checkpoint kEmpty{.id = {1, 0}, .ranks = 2};

TEST_CASE("a save is judged by its marker, its library's last file and the saves before it") {
  using enum Basis;
  struct Row {
    const char *before, *now;
    Basis basis;
    const char* marker = "";
  };
  for (const Row& row : std::vector<Row>{
           {"", "model.pt", rest},
           {"", "model_rank0.pt", rest},
           {"", "s-1/__0_0.distcp s-1/__1_0.distcp:1", rest},
           {"", "s-1/__0_0.distcp s-1/__1_0.distcp:1 s-1/.metadata", library},
           {"", "s-1/__0_0.distcp s-1/__0.metadata", rest},
           {"", "c-5/model_0/__0_0.distcp c-5/model_0/.metadata", rest},
           {"", "7/_CHECKPOINT_METADATA", rest},
           {"", "7/_CHECKPOINT_METADATA 7/d/ab12cd34 7/commit_success.txt", library},
           {"7/_CHECKPOINT_METADATA 7/commit_success.txt", "8/_CHECKPOINT_METADATA", doubtful},
           {"__0_0.distcp .metadata", "__0_0.distcp", doubtful},
           {"c-5/model_0/.metadata c-5/optimizer_0/.metadata c-5/trainer_state.json", "c-9/model_0/.metadata",
            doubtful},
           {"c-5/rng_state_1.pth:1 c-5/trainer_state.json", "c-9/trainer_state.json", doubtful},
           {"c-5/rng_state_1.pth:1 c-5/trainer_state.json", "c-9/rng_state_1.pth:1 c-9/trainer_state.json",
            library},
           {"c-5/training_args.bin c-5/trainer_state.json", "final/training_args.bin", rest},
           {"model.pt optimizer.pt", "model.pt", doubtful},
           {"config.json model.pt", "model.pt", rest},
           {"last.pt best.pt", "last.pt", rest},
           {"last.pt last.pt epoch_2.pt last.pt", "last.pt", rest},
           {"p model.pt optim.pt p model.pt optim.pt p", "p p p model.pt", doubtful},
           {"abc/model.pt abc/optim.pt", "xyz/model.pt", doubtful},
           {"s-1/chunk0 s-1/chunk1", "s-2/chunk0", doubtful},
           {"model/w optim/w optim/m", "model/w", doubtful},
           {"state.pt state.pt:1", "state.pt:1", doubtful},
           {"", "model.pt", rest, "DONE"},
           {"", "s-1/model.pt s-1/DONE", marker, "DONE"},
           {"model.pt optim.pt", "model.pt", torn, "optim.pt"},
           {"s-1/model.pt s-1/eval.json s-1/DONE", "s-2/model.pt s-2/DONE", marker, "DONE"},
       }) {
    INFO(std::string(row.before), " and then ", std::string(row.now));
    const Checkpoint before = after_writing(kEmpty, row.before);
    CHECK(judge_save(after_writing(before, row.now), before, {row.marker}).basis == row.basis);
  }
}

TEST_CASE("a save is whole once the job has begun the next, and not when it goes on with the same") {
  for (const auto& [first, then, is_whole] :
       std::vector<std::tuple<const char*, const char*, bool>>{{"model.pt optim.pt", "model.pt", true},
                                                               {"s-1/model.pt", "s-2/model.pt", true},
                                                               {"model.pt", "optim.pt", false},
                                                               {"model.pt", "optim.pt model.pt", false},
                                                               {"rank0.pt", "rank1.pt", false},
                                                               {"s-1/chunk0", "s-1/chunk1", false},
                                                               {"p p p model.pt", "p", false},
                                                               {"a b a b a", "b", false},
                                                               {"a b:1 a b:1 a", "a", false}}) {
    INFO(std::string(first), " and then ", std::string(then));
    const Checkpoint saved = after_writing(kEmpty, first);
    CHECK(has_begun_next(saved, after_writing(saved, then)) == is_whole);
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
  const Checkpoint base{.id = {2, 0},
                        .files = {{.name = "model", .size = 1, .generation = 1},
                                  {.name = "old", .size = 1, .generation = 1},
                                  {.name = "own", .size = 1, .generation = 1},
                                  {.name = "own", .size = 1, .seat = 1, .generation = 1}}};
  const Checkpoint merged =
      merge_views(base, {{2, 1, {{{.name = "model", .size = 2}, {.name = "own", .size = 2}}, {"old"}}}});
  CHECK(describe(merged.files) == "model:1=2 own:0=1 own:1=2");
  CHECK(describe(files_for(merged, 1)) == "model:1=2 own:1=2");
  CHECK(describe(files_for(merged, 2)) == "model:1=2 own:0=1");
}

TEST_CASE("the later attempt's checkpoint wins, unless that attempt has saved nothing") {
  const auto holding = [](CheckpointId id, const char* name) {
    Inventory inventory{.checkpoints = {{id}}};
    if (*name != 0) inventory.checkpoints[0].files = {{.name = name, .generation = id.generation}};
    inventory.checkpoints[0].lineage = id.generation;
    return inventory;
  };
  const Inventory stale = holding({1, 9}, "stale");
  for (const auto& [name, chosen] : {std::pair("fresh", "fresh"), {"", "stale"}}) {
    const Inventory later = holding({2, 3}, name);
    CHECK(choose_checkpoint({{{0, &stale}}, {&later}}, {}).candidates.at(0).files.at(0).name == chosen);
  }
}

TEST_CASE("a copy that fails, and a save in doubt, displace nothing") {
  const auto list = [](int64_t number, Basis basis, bool is_copied) {
    return Checkpoint{
        .id = {1, number}, .files = {{}}, .basis = basis, .is_copied = is_copied, .save = number};
  };
  const auto kept = [](const Checkpoint& newest, const std::vector<Checkpoint>& older) {
    std::vector<int64_t> numbers;
    for (const Checkpoint& each : worth_keeping(newest, older)) numbers.push_back(each.id.number);
    return numbers;
  };
  using enum Basis;
  using Numbers = std::vector<int64_t>;
  CHECK(kept(list(3, marker, true), {list(2, marker, true), list(1, marker, true)}) == Numbers{2});
  CHECK(kept(list(3, doubtful, true), {list(2, marker, true), list(1, marker, true)}) == Numbers{2, 1});
  CHECK(kept(list(4, marker, false),
             {list(3, marker, false), list(2, marker, false), list(1, marker, true)}) == Numbers{3, 1});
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
