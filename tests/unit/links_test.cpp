#include <doctest/doctest.h>
#include <sys/socket.h>

#include <array>
#include <deque>

#include "runtime/rendezvous/framing.h"
#include "runtime/transport/link.h"
#include "tests/unit/support.h"

namespace tpurun::peers {
namespace {

constexpr size_t kPiece = 16384;

std::array<std::unique_ptr<Link>, 2> make_pair(bool in_memory) {
  std::array<int, 2> ends{};
  REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  PrivateFd first{Fd(ends[0])};
  PrivateFd second{Fd(ends[1])};
  if (!in_memory) return {make_tcp_link(std::move(first)), make_tcp_link(std::move(second))};
  const Fd forth = make_ring(kPiece);
  const Fd back = make_ring(kPiece);
  return {make_memory_link(std::move(first), forth, back, kPiece),
          make_memory_link(std::move(second), back, forth, kPiece)};
}

}  // namespace

TEST_CASE("a link delivers every message, however its two ends take turns") {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    INFO("seed ", seed);
    Dice dice(seed);
    const auto [sender, receiver] = make_pair(seed % 4 != 0);
    std::vector<std::vector<std::byte>> messages;
    messages.reserve(150);
    for (int i = 0; i < 150; ++i)
      messages.emplace_back(dice.below(size_t{1} << (dice.below(17) + 1)), static_cast<std::byte>(i));
    size_t sent = 0;
    size_t received = 0;
    Incoming incoming;
    const auto send = [&, &link = sender] {
      if (sent < messages.size() &&
          link->send({.number = sent}, {0, messages[sent].data(), messages[sent].size()}) == Progress::done)
        ++sent;
    };
    for (int turn = 0; received < messages.size(); ++turn) {
      REQUIRE(turn < 20'000);
      for (size_t i = dice.below(seed + 2); i > 0; --i) send();
      incoming.bytes = messages[received].size();
      if (receiver->receive({.number = received}, incoming) != Progress::done) continue;
      // What is lent must outlast whatever the sender does next.
      for (size_t i = dice.below(40); i > 0; --i) send();
      REQUIRE(std::equal(messages[received].begin(), messages[received].end(), incoming.data));
      incoming = {};
      ++received;
    }
  }
}

TEST_CASE("a link tells of another call, and of its peer's end after the last message") {
  for (const bool in_memory : {false, true}) {
    auto [sender, receiver] = make_pair(in_memory);
    Incoming incoming;
    REQUIRE(sender->send({.number = 1}, {}) == Progress::done);
    REQUIRE(sender->send({.number = 2}, {}) == Progress::done);
    sender.reset();
    receiver->on_ready();
    CHECK(receiver->receive({.number = 1}, incoming) == Progress::done);
    CHECK(receiver->receive({.number = 2}, incoming) == Progress::done);
    CHECK(receiver->receive({.number = 3}, incoming) == Progress::closed);

    const auto [short_sender, long_receiver] = make_pair(in_memory);
    REQUIRE(short_sender->send({.count = 0}, {}) == Progress::done);
    incoming = {.bytes = 400};
    CHECK(long_receiver->receive({.count = 100}, incoming) == Progress::mismatch);
  }
}

TEST_CASE("fields survive any cut, and nonsense gives none") {
  const Strings fields{"put", "", std::string("a\0b", 3)};
  const std::string packed = wire::pack(fields);
  std::string bytes;
  for (const char byte : packed) {
    CHECK(!wire::unpack(bytes, 100));
    bytes += byte;
  }
  CHECK(wire::unpack(bytes, 100) == fields);
  CHECK(bytes.empty());
  for (std::string nonsense : {std::string("GET / HTTP/1.1"), std::string("\5\0\0\0\7\0\0\0x", 9)})
    CHECK(wire::unpack(nonsense, 100) == Strings{});
}

}  // namespace tpurun::peers
