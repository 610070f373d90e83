// Who sits where in the next attempt.
#include "launcher/run/history.h"

#include "launcher/supervisor/arbiter.h"
#include "tests/unit/resolving.h"

namespace tpurun::run {
namespace {

Plan listed(const std::string& keys) { return Resolving().plan("command: x\nnodes: [a, 'b', c]\n" + keys); }

TEST_CASE("a seat keeps its host for as long as that will do") {
  struct Row {
    const char* keys;
    Roster roster;
    const char* seats;
  };
  for (const Row& row : std::vector<Row>{
           {"spares: [x, y]", {}, "a,b,c"},
           {"spares: [x, y]", {{"a", "b", "c"}, {"a"}}, "x,b,c"},
           {"spares: [x, y]", {{"a", "b", "c"}, {"b", "x"}}, "a,y,c"},
           {"spares: [x, y]", {{"x", "b", "c"}}, "x,b,c"},
           {"spares: [x, y]", {{"x", "b", "c"}, {"x"}}, "a,b,c"},
           {"spares: [x]", {{"a", "b", "c"}, {}, {"c"}}, "a,b,x"},
           {"spares: [x]", {{"a", "b", "x"}, {"x"}, {"c"}}, "a,b,c"},
           {"min_nodes: 2", {{"a", "b", "c"}, {"b"}}, "a,,c"},
           {"min_nodes: 2", {{"a", "", "c"}}, "a,b,c"},
           {"min_nodes: 2", {{"a", "b", "c"}, {"a", "b"}}, "a,,c"},
           {"", {{"a", "b", "c"}, {"b"}}, "a,b,c"},
       })
    CHECK(join(seats_of(seat_hosts(listed(row.keys), row.roster)), ",") == row.seats);
}

TEST_CASE("a spare gets the slots of the host that it replaces") {
  const Plan plan = Resolving().plan("{command: x, nodes: [{address: a, procs: 4}, b], spares: x}");
  CHECK(seat_hosts(plan, {{"a", "b"}, {"a"}}).hosts[0].slots.count == 4);
}

TEST_CASE("a host is shunned once it has been the cause twice running") {
  const auto failure = [](const char* host) {
    return Arbiter::settle({.faults = {{Outcome::failed, {Problem::exit, std::nullopt, host}}}}, 1s);
  };
  const Plan plan = seat_hosts(listed("spares: x"), {});
  const Verdict of_a = failure("a");
  CHECK(roster_after(plan, {}, {of_a}, nullptr).shunned.empty());
  CHECK(roster_after(plan, {}, {failure("b")}, &of_a).shunned.empty());
  CHECK(roster_after(plan, {}, {of_a}, &of_a).shunned == Strings{"a"});
}

TEST_CASE("`min_nodes` above the hosts is an error") {
  CHECK_SAYS(Resolving().errors("{command: x, nodes: [a, b], min_nodes: 3}"), "only 2 hosts");
}

}  // namespace
}  // namespace tpurun::run
