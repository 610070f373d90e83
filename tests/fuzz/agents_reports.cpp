// Well-formed reports that make no sense, in any order, into the supervisor of a running job.
#include <boost/pfr/core.hpp>

#include <array>
#include <csignal>
#include "launcher/protocol/codec.h"
#include "launcher/protocol/fields.h"
#include "launcher/supervisor/supervisor.h"
#include "tests/fuzz/targets.h"

namespace tpurun::fuzz {
namespace {

/// Spends a byte on most values, so that the fuzzer gets to the supervisor and not only to the codec.
class Maker {
 public:
  explicit Maker(std::string_view input) : input_(input) {}

  bool is_spent() const { return input_.empty(); }
  size_t byte() { return input_.empty() ? 0 : static_cast<unsigned char>(fields::take_bytes(input_, 1)[0]); }

  template <class T>
  void fill(T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      value = byte() % 2 == 1;
    } else if constexpr (fields::Plain<T>) {
      const size_t choice = byte();
      constexpr std::array<int64_t, 6> kEdges{-1, 256, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN};
      value = static_cast<T>(choice < 250 ? static_cast<int64_t>(choice) : kEdges.at(choice - 250));
    } else if constexpr (std::is_same_v<T, std::string>) {
      constexpr std::array kWords{"join",
                                  "put",
                                  "get",
                                  "barrier",
                                  "wait",
                                  "resume",
                                  "waited",
                                  "fail",
                                  "leave",
                                  "world",
                                  "collective",
                                  "0",
                                  "1",
                                  "2",
                                  "-1",
                                  "0-2",
                                  "9223372036854775807"};
      const size_t choice = byte();
      value = choice < kWords.size()
                  ? kWords.at(choice)
                  : fields::take_bytes(input_, std::min(choice - kWords.size(), input_.size()));
    } else if constexpr (fields::List<T>) {
      for (size_t count = byte() % 8; count > 0; --count) fill(value.emplace_back());
    } else if constexpr (fields::Optional<T>) {
      if (byte() % 2 == 1) fill(value.emplace());
    } else if constexpr (!std::is_empty_v<T>) {
      boost::pfr::for_each_field(value, [&](auto& field) { fill(field); });
    }
  }

  template <size_t Index = 0>
  Report report(size_t kind) {
    if constexpr (Index + 1 < std::variant_size_v<Report>) {
      if (kind != Index) return report<Index + 1>(kind);
    }
    std::variant_alternative_t<Index, Report> message;
    fill(message);
    return message;
  }

 private:
  std::string_view input_;
};

}  // namespace

void reports(std::string_view input) {
  const Plan plan{.hosts = {{.name = "a", .slots = {.count = 2}}, {.name = "b"}}};
  Supervisor supervisor(plan, "fuzz");
  Maker maker(input);
  Time now{};
  bool done = false;
  const auto tell = [&](const Event& event) {
    supervisor.observe(event, now);
    for (const Action& action : supervisor.decide(now)) done = done || std::holds_alternative<Over>(action);
  };
  const bool starts_well = maker.byte() != 255;
  for (const int host : {0, 1}) tell(LinkChanged{host});
  for (int host = 0; starts_well && host < 2; ++host)
    tell(FromAgent{host, Prepared{.workers = 2 - host, .gpus = 1}});

  while (!maker.is_spent() && !done) {
    const size_t choice = maker.byte();
    const int host = static_cast<int>(choice % 2);
    now += choice >= 192 ? 10min : choice >= 128 ? 1s : 0s;
    try {
      const Report report = decode_report(encode(maker.report(maker.byte() % std::variant_size_v<Report>)));
      if (is_fact(report)) tell(FromAgent{host, report});
    } catch (const ProtocolError&) {
      tell(LinkChanged{host, LinkState::lost});
    }
  }
  // Whatever it has heard, it can still be interrupted, and its status is one that a shell keeps.
  for (int i = 0; i < 20 && !done; ++i, now += 10min) tell(Signalled{SIGINT});
  const std::optional<Ending> ending = supervisor.ending();
  require(ending && ending->verdict.exit_code() >= 0 && ending->verdict.exit_code() <= 255 &&
          ending->verdict.cause().has_value() == (ending->verdict.exit_code() != 0));
}

}  // namespace tpurun::fuzz
