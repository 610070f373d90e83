#include "launcher/supervisor/arbiter.h"

#include "launcher/record/journal.h"
#include "tests/unit/support.h"

namespace tpurun {
namespace {

const Standing kExited{Rank{0}, Evidence::exited_0};

int exit_code_of(const Case& facts) { return Arbiter::settle(facts, 1min).exit_code(); }

}  // namespace

TEST_CASE("without findings there is no verdict") { CHECK(!Arbiter::weigh({}, 1min)); }

TEST_CASE("success needs evidence for every worker") {
  CHECK(exit_code_of({.workers = {kExited, {Rank{1}, Evidence::said_done}}}) == 0);
  const Verdict verdict = Arbiter::settle({.workers = {kExited, {Rank{1}}}}, 1min);
  CHECK(verdict.exit_code() == 1);
  CHECK(must(verdict.cause()).rank == Rank{1});
}

TEST_CASE("whatever is cut off in a success has been shown to be at rest") {
  CHECK(exit_code_of({.workers = {{Rank{0}, Evidence::declared, Rest::idle}}}) == 0);
  CHECK(exit_code_of({.workers = {{Rank{0}, Evidence::declared, Rest::unknown}}}) == 1);
  CHECK(exit_code_of({.workers = {{Rank{0}, Evidence::declared, Rest::idle, true}}}) == 1);
  CHECK(exit_code_of({.workers = {{Rank{0}, Evidence::none, Rest::inert}}}) == 1);
}

TEST_CASE("a job that stands still ends even if no policy ends it") {
  CHECK(!Arbiter::weigh({.last_deadline = 2min}, 1min));
  CHECK(exit_code_of({.last_deadline = 1min}) == 124);
}

TEST_CASE("workers that have all exited 0 are only overruled on hard evidence") {
  const auto status_with = [](Problem kind) {
    return Arbiter::settle({.faults = {{Outcome::failed, {.kind = kind}}}, .workers = {kExited}}, 1min)
        .exit_code();
  };
  CHECK(status_with(Problem::output_missing) == 1);
  CHECK(status_with(Problem::left_early) == 0);
}

TEST_CASE("no fault gives 0, whatever its outcome and status") {
  for (int outcome = 0; outcome <= static_cast<int>(Outcome::preempted); ++outcome) {
    const Verdict verdict = Arbiter::settle(
        {.faults = {{static_cast<Outcome>(outcome), {.kind = Problem::exit}, {}}}, .workers = {kExited}},
        1min);
    CHECK(verdict.exit_code() != 0);
    CHECK(verdict.outcome() != Outcome::succeeded);
  }
}

TEST_CASE("the first cause stands, and only Google can explain it away") {
  const Verdict failed =
      Arbiter::settle({.faults = {{Outcome::stalled}, {Outcome::failed, {}, {.code = 7}}}}, 1s);
  const Verdict succeeded = Arbiter::settle({.workers = {kExited}}, 1s);
  const Verdict timed_out = Arbiter::settle({.faults = {{Outcome::timed_out}}}, 1s);
  CHECK(exit_code_of({.so_far = failed, .faults = {{Outcome::host_lost}}}) == 7);
  CHECK(exit_code_of({.so_far = succeeded, .faults = {{Outcome::failed}}}) == 1);
  CHECK(exit_code_of({.so_far = failed, .fate = HostFate{Problem::tpu_stopped}}) == 75);
  CHECK(exit_code_of({.so_far = succeeded, .fate = HostFate{Problem::tpu_stopped}}) == 0);
  CHECK(exit_code_of({.so_far = succeeded, .fate = HostFate{Problem::maintenance}}) == 75);
  CHECK(exit_code_of({.so_far = timed_out, .fate = HostFate{Problem::preempted}}) == 124);
}

TEST_CASE("a stored ending keeps its verdict, and one without a verdict is no success") {
  const Verdict verdict = Arbiter::settle({.faults = {{Outcome::host_lost, {Problem::host_lost}}}}, 1s);
  const std::string bytes = encode_ending({verdict});
  CHECK_SAYS(bytes, "host-lost");
  CHECK(must(decode_ending(bytes)).verdict.kind() == Problem::host_lost);
  CHECK(!decode_ending(replace_all(bytes, "verdict", "verdikt")));
  // In CBOR, 75 is 0x18 'K', and 0xfa begins a float.
  const std::string with_float = replace_all(bytes, "exit_code\x18K", "exit_code\xfa\x7f\x01\x01\x01");
  CHECK((with_float != bytes && !decode_ending(with_float)));
}

}  // namespace tpurun
