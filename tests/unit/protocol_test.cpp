#include <algorithm>
#include <array>

#include "launcher/protocol/channel.h"
#include "launcher/protocol/codec.h"
#include "launcher/transport/bootstrap.h"
#include "tests/unit/support.h"

namespace tpurun {

TEST_CASE("a message survives its bytes, and no part of it passes for one") {
  const Start start{
      7, {.arguments = {"a", std::string("\0\xff", 2)}}, {{"A", "$b", Variable::Mode::expanded}}};
  const std::string bytes = encode(Order(start));
  const auto read = std::get<Start>(decode_order(bytes));
  CHECK(read.task == 7);
  CHECK(read.command.arguments == start.command.arguments);
  CHECK(read.variables.at(0).mode == Variable::Mode::expanded);
  for (size_t length = 0; length < bytes.size(); ++length)
    CHECK_THROWS_AS(decode_order(bytes.substr(0, length)), ProtocolError);
  CHECK_THROWS_AS(decode_order(bytes + "x"), ProtocolError);
}

TEST_CASE("a login script's chatter is no frame") {
  Channel channel;
  channel.feed("You have new mail in /var/mail\n");
  CHECK_THROWS_AS(channel.next(), ProtocolError);
}

TEST_CASE("messages arrive once and in order over links that break at any byte") {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    std::array<Channel, 2> ends;
    std::array<Strings, 2> posted;
    std::array<Strings, 2> received;
    const auto carry = [&](size_t from, size_t count) {
      ends.at(1 - from).feed(ends.at(from).unsent().substr(0, count));
      ends.at(from).mark_sent(count);
      while (const auto message = ends.at(1 - from).next()) received.at(1 - from).emplace_back(*message);
    };
    for (int step = 0; step < 300; ++step) {
      const size_t end = dice.below(2);
      if (dice.one_in(2)) ends.at(end).post(posted.at(end).emplace_back("m" + dice.text(40, "abc")));
      if (dice.one_in(5)) ends.at(end).beat(dice.one_in(2));
      carry(end, dice.below(ends.at(end).unsent().size() + 1));
      if (dice.one_in(15)) std::ranges::for_each(ends, &Channel::restart);
    }
    for (const size_t end : {0U, 1U, 0U}) {
      ends.at(end).beat();
      carry(end, ends.at(end).unsent().size());
    }
    CHECK(received[0] == posted[1]);
    CHECK(received[1] == posted[0]);
    CHECK(ends[0].kept_bytes() + ends[1].kept_bytes() == 0);
  }
}

TEST_CASE("the bootstrap finds its markers however the bytes are cut") {
  const std::string printed =
      "Welcome\nTPURUN-BOOT upload\n" + std::string(9000, 'x') + "\nTPURUN-BOOT ready\nframes";
  for (const size_t size : {1U, 7U, 5000U, 20000U}) {
    Bootstrap bootstrap({"agent", "hash", "x86_64"});
    std::string replies;
    std::optional<std::string> frames;
    for (size_t at = 0; at < printed.size(); at += size) {
      const std::string bytes = printed.substr(at, size);
      if (frames) {
        *frames += bytes;
        continue;
      }
      const Bootstrap::Step step = bootstrap.feed(bytes);
      replies += step.reply;
      frames = step.first_frames;
    }
    CHECK(replies == "agent");
    CHECK(frames == "frames");
  }
}

}  // namespace tpurun
