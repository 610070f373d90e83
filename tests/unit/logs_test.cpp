// Logs within their limit.
#include <fcntl.h>

#include <filesystem>

#include "launcher/record/output_store.h"
#include "tests/support/dice.h"
#include "tests/unit/support.h"

namespace tpurun {

TEST_CASE("a log stays within its limit, and every byte that it keeps stays at its offset") {
  for (uint64_t seed = 0; seed < 10; ++seed) {
    INFO(seed);
    Dice dice(seed);
    const TemporaryFolder temporary;
    const std::string& folder = temporary.path();
    const auto limit = static_cast<int64_t>(1000 + dice.below(5000));
    const TaskLabel label{.log = "rank-0.log"};
    std::string all;
    // A second writer stands for `attach`.
    for (int writers = 0; writers < 2; ++writers) {
      OutputWriter writer(folder, limit);
      writer.add_task(label);
      CHECK(writer.size_of(label.task) == all.size());
      for (int i = 0; i < 1000; ++i) {
        const std::string bytes =
            "x" + dice.text(dice.one_in(100) ? 8000 : 40, "abcdefghijklmnopqrstuvwxyz\n");
        REQUIRE(writer.append(label.task, Stream::out, bytes));
        all += bytes;
        writer.keep_within_limit();
        REQUIRE(std::cmp_less_equal(std::filesystem::file_size(folder + "/" + label.log), limit));
      }
    }
    OutputReader reader(folder);
    CHECK(reader.count_pieces() == 2000);
    const std::vector<Piece> pieces = reader.pieces(0, 2000);
    CHECK(pieces.size() < 1000);
    const LogFile log(folder + "/" + label.log, O_RDONLY);
    uint64_t covered = 0;
    for (const Piece& piece : pieces) {
      for (uint64_t offset = piece.offset; offset < piece.offset + piece.size;) {
        const uint64_t start = offset;
        const std::string bytes = reader.read(label.log, offset, piece.offset + piece.size - offset);
        REQUIRE(bytes ==
                (log.holds(start, 1) ? all.substr(start, offset - start) : left_out_note(offset - start)));
        covered += log.holds(start, 1) ? bytes.size() : 0;
      }
    }
    CHECK(covered + 70 > log.size_for(all.size()));
    CHECK((log.holds(0, 1) && log.holds(all.size() - 1, 1)));
  }
}

TEST_CASE("sizes read as people write them") {
  const std::vector<std::pair<const char*, std::optional<int64_t>>> rows{
      {"4096", 4096}, {"10MB", 10'000'000}, {"1.5 GiB", 3 << 29},
      {"64k", 65536}, {"2Mi", 2 << 20},     {"7 b", 7},
      {"", {}},       {"MB", {}},           {"-1", {}},
      {"1.2.3k", {}}, {"5 bananas", {}},    {"99999999999TB", {}}};
  for (const auto& row : rows) {
    INFO(std::string(row.first));
    CHECK(parse_bytes(row.first) == row.second);
  }
}

}  // namespace tpurun
