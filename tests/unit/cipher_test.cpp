// The encryption between hosts.
#include "launcher/peer/cipher.h"
#include "launcher/protocol/codec.h"
#include "tests/support/dice.h"
#include "tests/unit/support.h"

namespace tpurun::peer {
namespace {

/// Carries up to `most` bytes, and gives the messages that they complete.
Strings carry(Cipher& from, Cipher& to, size_t most = SIZE_MAX) {
  const std::string_view bytes = from.unsent().substr(0, most);
  to.feed(bytes);
  from.mark_sent(bytes.size());
  Strings messages;
  while (const auto message = to.next()) messages.emplace_back(*message);
  return messages;
}

struct Pair {
  explicit Pair(const std::string& callers_key = "key") : caller(Side::caller, callers_key) {
    caller.post("a secret message");
    carry(listener, caller);
  }
  Cipher caller, listener{Side::listener, "key"};
};

}  // namespace

TEST_CASE("messages arrive whole and in order, however the bytes are cut") {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Dice dice(seed);
    Cipher caller(Side::caller, "key");
    Cipher listener(Side::listener, "key");
    Strings sent;
    Strings got;
    for (int i = 0; i < 20; ++i)
      caller.post(sent.emplace_back(dice.below(3) * dice.below(500), static_cast<char>(i)));
    for (int turns = 0; turns < 10'000 && got.size() < sent.size(); ++turns) {
      CHECK(carry(listener, caller, dice.below(40)).empty());
      for (const std::string& message : carry(caller, listener, dice.below(200))) got.push_back(message);
    }
    CHECK(got == sent);
  }
}

TEST_CASE("the link shows nothing, and takes nothing without the key") {
  Pair pair;
  const std::string recorded(pair.caller.unsent());
  CHECK(!contains(recorded, "secret"));
  CHECK(carry(pair.caller, pair.listener) == Strings{"a secret message"});

  Pair stranger("another key");
  CHECK_THROWS_AS(carry(stranger.caller, stranger.listener), ProtocolError);
  CHECK(!stranger.listener.is_trusted());

  Cipher later(Side::listener, "key");
  later.feed(recorded);
  CHECK_THROWS_AS(later.next(), ProtocolError);

  for (size_t i = 0; i < recorded.size(); ++i) {
    Pair tampered;
    std::string bytes(tampered.caller.unsent());
    bytes[i] ^= 1;
    tampered.listener.feed(bytes);
    bool is_taken = false;
    try {
      is_taken = tampered.listener.next().has_value();
    } catch (const ProtocolError&) {
      is_taken = false;
    }
    CHECK(!is_taken);
  }
}

}  // namespace tpurun::peer
