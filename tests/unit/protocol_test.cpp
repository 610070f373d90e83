#include <algorithm>
#include <array>

#include "launcher/protocol/channel.h"
#include "launcher/protocol/codec.h"
#include "launcher/protocol/leases.h"
#include "launcher/transport/bootstrap.h"
#include "launcher/transport/shell.h"
#include "tests/unit/support.h"

namespace tpurun {

TEST_CASE("a message survives its bytes, and no part of it passes for one") {
  const Start start{
      TaskId{7}, {.arguments = {"a", std::string("\0\xff", 2)}}, {{"A", "$b", Variable::Mode::expanded}}};
  const std::string bytes = encode(Order(start));
  const auto read = std::get<Start>(decode_order(bytes));
  CHECK(read.task == TaskId{7});
  CHECK(read.command.arguments == start.command.arguments);
  CHECK(read.variables.at(0).mode == Variable::Mode::expanded);
  for (size_t length = 0; length < bytes.size(); ++length)
    CHECK_THROWS_AS(decode_order(bytes.substr(0, length)), ProtocolError);
  CHECK_THROWS_AS(decode_order(bytes + "x"), ProtocolError);
}

TEST_CASE("a login script's chatter is no frame") {
  Channel channel;
  channel.feed("You have new mail in /var/mail/tester\n");
  CHECK_THROWS_AS(channel.next(), ProtocolError);
}

TEST_CASE("a side only counts as heard once the other has answered") {
  Channel agent;
  Channel owner;
  const auto carry = [](Channel& from, Channel& to) {
    from.beat(true);
    to.feed(from.unsent());
    from.mark_sent(from.unsent().size());
    CHECK_FALSE(to.next());
  };
  const Time before = agent.confirmed_at() + 1ms;
  while (monotonic_now() < before) continue;
  carry(owner, agent);  // As over a link that is cut in the other direction.
  CHECK(agent.confirmed_at() < before);
  carry(agent, owner);
  carry(owner, agent);
  CHECK(agent.confirmed_at() >= before);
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
      if (dice.one_in(2))
        ends.at(end).post(posted.at(end).emplace_back("m" + dice.text(dice.one_in(20) ? 9000 : 40, "abc")));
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

TEST_CASE("a log travels compressed and noise as it is, and both fill the window with their true size") {
  Dice dice(1);
  std::string noise(50'000, ' ');
  for (char& byte : noise) byte = static_cast<char>(dice.below(256));
  for (const std::string& message : {std::string(50'000, 'a'), noise}) {
    Channel from;
    Channel to;
    from.post(message);
    CHECK((from.unsent().size() < 1000) == (message != noise));
    to.feed(from.unsent());
    CHECK(to.next() == message);
    CHECK(from.kept_bytes() >= message.size());
    CHECK(to.bytes_to_acknowledge() == from.kept_bytes());
  }
}

TEST_CASE("heartbeats slow down with the hosts, but never beyond an eighth of a timeout") {
  const auto heartbeat = [](size_t hosts, Duration host_timeout, Duration linger) {
    Plan plan{.hosts = std::vector<Host>(hosts)};
    plan.timeouts.host = host_timeout;
    plan.finish.linger = linger;
    return leases_of(plan).heartbeat.count();
  };
  CHECK(heartbeat(50, 60s, 30s) == 1000);
  CHECK(heartbeat(100, 60s, 30s) == 2000);
  CHECK(heartbeat(4096, 60s, 30s) == 3750);
  CHECK(heartbeat(4096, 60s, 1s) == 1000);
  CHECK(heartbeat(4096, 4s, 30s) == 500);
}

TEST_CASE("an outbox keeps the order, and what it has handed out stays as it is") {
  const std::string image(300, '#');
  for (uint64_t seed = 0; seed < 50; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    Outbox outbox;
    std::string given;
    std::string taken;
    for (int step = 0; step < 200; ++step) {
      const std::string_view offered = dice.one_in(2) ? outbox.next() : "";
      const std::string text = dice.one_in(9) ? image : dice.text(50, "abc");
      text == image ? outbox.lend(image) : outbox.add(text);
      given += text;
      if (offered.empty()) continue;
      REQUIRE((outbox.next().data() == offered.data() && outbox.next().size() == offered.size()));
      const std::string_view part = offered.substr(0, dice.below(2 * offered.size()));
      taken += part;
      outbox.drop(part.size());
    }
    for (; !outbox.next().empty(); outbox.drop(outbox.next().size())) taken += outbox.next();
    CHECK(taken == given);
  }
}

TEST_CASE("the bootstrap finds its markers however the bytes are cut") {
  const std::string printed =
      "Welcome\nTPURUN-BOOT upload\n" + std::string(9000, 'x') + "\nTPURUN-BOOT ready\nframes";
  for (const size_t size : {1U, 7U, 5000U, 20000U}) {
    const std::array<AgentImage, 1> images{{{"agent", "hash", "x86_64"}}};
    Bootstrap bootstrap(images, 1s);
    std::string replies;
    std::optional<std::string> frames;
    for (size_t at = 0; at < printed.size(); at += size) {
      const std::string bytes = printed.substr(at, size);
      if (frames) {
        *frames += bytes;
        continue;
      }
      const Bootstrap::Step step = bootstrap.feed(bytes);
      if (step.piece) replies += step.piece->bytes;
      frames = step.first_frames;
    }
    CHECK(replies == "agent");
    CHECK(frames == "frames");
  }
}

}  // namespace tpurun
