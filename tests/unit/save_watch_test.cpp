// What the agent makes of a real checkpoint folder, and of its store.
#include "launcher/agent/checkpoints/save_watch.h"

#include <fcntl.h>

#include <fstream>

#include "tests/unit/support.h"

namespace tpurun::agent {

// The watch only sees its own descendants' open files, so this process writes as another host on the same
// kernel would.
TEST_CASE("each write of a file counts once") {
  const TemporaryFolder home;
  const std::string folder = home.path() + "/ckpt";
  SaveWatch watch(CheckpointFolder({.path = folder}, home.path(), "h1"), {}, 0ms);
  const auto count = [&] { return watch.view({}).writes.at(0).count; };
  std::filesystem::create_directory(folder);
  std::ofstream file(folder + "/rank1.pt");

  SUBCASE("if it was closed before its folder was seen") {}
  SUBCASE("if it is seen while it is empty") { watch.view({}); }
  SUBCASE("if it is seen half written") {
    file << "we" << std::flush;
    watch.view({});
  }
  SUBCASE("if it is seen whole, but still open") {
    file << "weights" << std::flush;
    watch.view({});
  }
  file << std::string("weights").substr(static_cast<size_t>(file.tellp()));
  file.close();
  CHECK(count() == 1);

  file.open(folder + "/rank1.pt");
  file << "more weights";
  file.close();
  CHECK(count() == 2);
}

namespace {

SavedFile store_text(checkpoint::Store& store, const std::string& text) {
  const SavedFile file{.name = text, .size = std::ssize(text), .hash = sync::hash_of(text)};
  REQUIRE(store.answer(checkpoint::WritePiece{file, 0, text}).error.empty());
  return file;
}

}  // namespace

TEST_CASE("the contents of a list that cannot be read are kept") {
  const TemporaryFolder folder;
  checkpoint::Store store(folder.path());
  const SavedFile old = store_text(store, "weights");
  store.answer(checkpoint::AddCheckpoint{{{1, 1}, {old}}});
  bool is_readable = true;
  SUBCASE("and not those of one that can") {}
  SUBCASE("damaged") { is_readable = folder.write("lists/1-1", "of a later release").empty(); }
  store.answer(checkpoint::AddCheckpoint{{{2, 0}}});
  CHECK(store.has(checkpoint::content_of(old)) == !is_readable);
}

TEST_CASE("a store leaves room for two saves, and drops its oldest copies for that") {
  const TemporaryFolder folder;
  int64_t capacity = 100;
  checkpoint::Store store(
      folder.path(), "", [&](const std::string& path) { return capacity - bytes_under(path + "/contents"); });
  const auto has_room = [&](int64_t size) {
    return store.answer(checkpoint::MakeRoom{{{.size = size, .hash = 1}}, size}).error.empty();
  };
  CHECK((has_room(33) && !has_room(34)));
  const SavedFile older = store_text(store, std::string(20, 'a'));
  store.answer(checkpoint::AddCheckpoint{{.id = {1, 1}, .files = {older}, .is_copied = true}});
  const SavedFile newer = store_text(store, std::string(20, 'b'));
  capacity = 70;
  store.answer(checkpoint::AddCheckpoint{
      {.id = {1, 2}, .files = {newer}, .is_copied = true, .save_bytes = 20, .kept = {{1, 1}}}});
  CHECK((!store.has(checkpoint::content_of(older)) && store.has(checkpoint::content_of(newer))));
  CHECK((!has_room(30) && store.has(checkpoint::content_of(newer))));
}

}  // namespace tpurun::agent
