// How often a file of the checkpoint has been written. A wrong count makes a whole save look uneven.
#include "launcher/agent/checkpoints/save_watch.h"

#include <fstream>

#include "tests/unit/support.h"

namespace tpurun::agent {

// The watch only sees its own descendants' open files, so this process writes as another host on the same
// kernel would.
TEST_CASE("each write of a file counts once") {
  const TemporaryFolder home;
  const std::string folder = home.path() + "/ckpt";
  SaveWatch watch(CheckpointFolder({.path = folder}, home.path()));
  const auto count = [&] { return must(watch.look({}, true).still).writes.at(0).count; };
  std::filesystem::create_directory(folder);
  std::ofstream file(folder + "/rank1.pt");

  SUBCASE("if it was closed before its folder was seen") {}
  SUBCASE("if it is seen while it is empty") { watch.look({}, false); }
  SUBCASE("if it is seen half written") {
    file << "we" << std::flush;
    watch.look({}, false);
  }
  SUBCASE("if it is seen whole, but still open") {
    file << "weights" << std::flush;
    watch.look({}, false);
  }
  file << std::string("weights").substr(static_cast<size_t>(file.tellp()));
  file.close();
  CHECK(count() == 1);

  file.open(folder + "/rank1.pt");
  file << "more weights";
  file.close();
  CHECK(count() == 2);
}

}  // namespace tpurun::agent
