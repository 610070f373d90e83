// The controller, step by step.
#include <csignal>

#include "launcher/run/controller.h"
#include "launcher/session/owner/owner.h"
#include "tests/unit/support.h"

namespace tpurun::run {
namespace {

using How = HookEnded::How;

Ending success() { return {Arbiter::settle({.workers = {{Rank{0}, Evidence::exited_0}}}, 1min)}; }
Ending ending_by(Outcome outcome, Problem kind = Problem::exit) {
  return {Arbiter::settle({.faults = {{outcome, {kind}}}}, 1min)};
}

class Driver {
 public:
  /// Each throws unless the controller's next step is a `Next`. The steps that need no test are answered.
  template <class Next>
  Next start(Place place = Place::starter, RunRequest request = RunRequest::attach, Duration after = {}) {
    controller_ = std::make_unique<Controller>(plan, "run", place, state);
    return pass<Next>(controller_->begin(now_ += after, request));
  }
  /// As a later tpurun does.
  template <class Next>
  Next take_up(RunRequest request = RunRequest::attach, Duration after = {}) {
    REQUIRE(has_work(state, request));
    return start<Next>(Place::command, request, after);
  }
  template <class Next>
  Next then(const Event& event, Duration after = {}) {
    return pass<Next>(controller_->resume(event, now_ += after));
  }

  Plan plan{.hosts = {{.name = "chief"}}};
  State state;

 private:
  template <class Next>
  Next pass(const Move& move) {
    if (const auto* next = std::get_if<Next>(&move.step)) return *next;
    if (std::holds_alternative<Acquire>(move.step)) return then<Next>(Acquired{});
    if (std::holds_alternative<CheckHosts>(move.step)) return then<Next>(HostsChecked{});
    return std::get<Next>(move.step);
  }

  std::unique_ptr<Controller> controller_;
  Time now_{};
};

const State kDetached{.phase = Phase::detached, .is_detached = true};

}  // namespace

TEST_CASE("`before_attempt` counts toward `timeouts.job`, and `after` has a deadline of its own") {
  Driver run;
  run.plan.hooks = {"before", "after"};
  run.plan.timeouts.job = 10min;
  run.plan.restart.most = 5;
  CHECK(run.start<RunHook>().limit == 10min);
  run.then<Attempt>(HookEnded{}, 2min);
  CHECK(run.state.history.spent() == 2min);
  run.then<Fetch>(AttemptEnded{ending_by(Outcome::stalled)}, 1min);
  run.then<Pause>(Fetched{});
  CHECK(run.then<RunHook>(Resumed{}).limit == 7min);
  run.then<Fetch>(HookEnded{How::ran_over}, 7min);
  CHECK(run.then<RunHook>(Fetched{}).limit == run.plan.finish.limit);
  const auto leave = run.then<Leave>(HookEnded{How::ran_over});
  CHECK(leave.exit_code == 124);
  CHECK(must(leave.ending).verdict.kind() == Problem::job_timeout);
}

TEST_CASE("outputs that cannot be fetched spoil a success, but hide no cause and bring no restart") {
  for (const bool has_succeeded : {true, false}) {
    Driver run;
    run.plan.restart = {.most = 1, .after_stall = false};
    run.start<Attempt>();
    run.then<Fetch>(AttemptEnded{has_succeeded ? success() : ending_by(Outcome::stalled)});
    CHECK(run.then<Leave>(Fetched{Finding{Problem::output_unfetched}}).exit_code ==
          (has_succeeded ? 1 : 124));
  }
}

TEST_CASE("`hooks.after` waits while the hosts have the only copy") {
  const Fetched disk_full{.problem = Finding{Problem::output_unfetched}, .is_on_hosts = true};
  const Fetched silence{.problem = Finding{Problem::output_unfetched}, .silent_hosts = {"chief"}};
  Driver run;
  run.plan.hooks.after = "delete";
  run.start<Attempt>();
  Ending ending = success();
  ending.summary.written = {{{.name = "model"}}};
  run.then<Fetch>(AttemptEnded{ending});
  SUBCASE("until a fetch succeeds, which gives the job's own status") {
    CHECK(run.then<Leave>(disk_full).exit_code == 1);
    run.take_up<Fetch>(RunRequest::attach, 1h);
    run.then<Leave>(disk_full);
    CHECK(run.state.owes_hook);
    run.take_up<Fetch>(RunRequest::attach, 1h);
    CHECK(run.then<RunHook>(Fetched{}).outcome == Outcome::succeeded);
    CHECK((run.then<Leave>(HookEnded{}).exit_code == 0 && run.state.is_settled()));
  }
  SUBCASE("after a signal, until they are given up") {
    CHECK(run.then<Leave>(Signalled{SIGTERM}).exit_code == 143);
    run.take_up<Fetch>(stop_request_for(run.state, false), 1s);
    CHECK(run.then<RunHook>(disk_full).outcome == Outcome::failed);
  }
  SUBCASE("until their host has been silent for `restart.wait`, with somebody listening") {
    run.then<Leave>(silence);
    CHECK(run.state.owes_hook);
    run.take_up<Fetch>(RunRequest::attach, 8h);
    run.then<Leave>(silence);
    CHECK(run.state.owes_hook);
    run.take_up<Fetch>(RunRequest::attach, 4min);
    run.then<RunHook>(silence);
  }
  SUBCASE("of another run's outputs") {
    run.then<CheckHosts>(Fetched{});
    run.then<Leave>(HostsChecked{.needed_by = "other"});
    CHECK(run.state.owes_hook);
  }
  SUBCASE("but not for a file that is gone") {
    run.then<RunHook>(Fetched{Finding{Problem::output_unfetched}});
  }
}

TEST_CASE("before two fruitless attempts end a run, the checkpoint before is tried once") {
  for (const bool has_one : {true, false}) {
    Ending failure{Arbiter::settle({.faults = {{Outcome::failed, {Problem::exit}}}}, 1s),
                   {.can_step_back = has_one}};
    Driver run;
    run.plan.restart.most = 9;
    run.start<Attempt>();
    for (int restarts = 0; restarts < (has_one ? 2 : 1); ++restarts) {
      run.then<Fetch>(AttemptEnded{failure});
      run.then<Pause>(Fetched{});
      run.then<Attempt>(Resumed{});
    }
    run.then<Fetch>(AttemptEnded{failure});
    CHECK(run.then<Leave>(Fetched{}).exit_code == 1);
  }
}

TEST_CASE("what was lost with a host is no success, unless a later attempt finds it") {
  for (const bool is_found : {true, false}) {
    Driver run;
    run.plan.restart.most = 1;
    run.start<Attempt>();
    CHECK(run.then<Fetch>(AttemptEnded{ending_by(Outcome::host_lost)}).keeps_replaced);
    run.then<Pause>(Fetched{.missed = {{"chief", {.name = "metrics.csv"}}}});
    run.then<Attempt>(Resumed{});
    Ending second = success();
    if (is_found) second.summary.recovered = {"metrics.csv"};
    const Fetch last = run.then<Fetch>(AttemptEnded{second});
    CHECK(last.keeps_replaced == !is_found);
    CHECK(run.then<Leave>(Fetched{.missed = last.earlier}).exit_code == (is_found ? 0 : 1));
  }
}

TEST_CASE("a restart waits until a lost host must have stopped, and then for the host") {
  Driver run;
  run.plan.restart.most = 1;
  run.start<Attempt>();
  Ending lost = ending_by(Outcome::host_lost);
  lost.summary.unsafe_for = 70s;
  run.then<Fetch>(AttemptEnded{lost});
  CHECK(run.then<Pause>(Fetched{}, 10s).length == 1min);
  run.then<Attempt>(Resumed{}, 1min);
  run.then<Pause>(AttemptBroke{{Problem::tpu_not_ready}});
  run.then<Attempt>(Resumed{});
  run.then<Fetch>(AttemptBroke{{Problem::tpu_not_ready}}, run.plan.restart.wait);
  CHECK(run.then<Leave>(Fetched{}).exit_code == 125);
}

TEST_CASE("a signal between attempts ends the run") {
  Driver run;
  run.plan.restart.most = 3;
  run.start<Attempt>();
  run.then<Fetch>(AttemptEnded{ending_by(Outcome::failed)});
  run.then<Pause>(Fetched{});
  run.then<Fetch>(Signalled{SIGINT});
  CHECK(run.then<Leave>(Fetched{}).exit_code == 130);
}

TEST_CASE("a run that is stopped while it waits for its hosts was interrupted") {
  Driver run;
  run.plan.restart.most = 3;
  run.state = kDetached;
  run.state.history.verdicts = {ending_by(Outcome::host_lost).verdict};
  run.state.history.stints.resize(1);
  run.take_up<Look>(RunRequest::stop);
  const Seen seen{Sight::ended, ending_by(Outcome::not_started, Problem::unreachable)};

  run.then<KeepEnding>(seen);
  run.then<Fetch>(Resumed{});
  CHECK(must(run.then<Leave>(Fetched{}).ending).verdict.exit_code() == 143);
}

TEST_CASE("following a detached run") {
  Driver run;
  run.state = kDetached;
  run.take_up<Look>();
  run.then<Look>(Seen{Sight::running});
  SUBCASE("gives its ending") {
    run.then<KeepEnding>(Seen{Sight::ended, ending_by(Outcome::stalled)});
    run.then<Fetch>(Resumed{});
    CHECK(run.then<Leave>(Fetched{}).exit_code == 124);
  }
  SUBCASE("asks Google about a success that it has just seen") {
    run.plan.tpu.slices = {{}};
    run.then<AskFate>(Seen{Sight::ended, success()});
    CHECK(run.then<KeepEnding>(HostFate{Problem::preempted}).ending.verdict.exit_code() == 75);
  }
  SUBCASE("calls a chief without a trace lost") {
    CHECK(run.then<KeepEnding>(Seen{Sight::vanished}).ending.verdict.kind() == Problem::host_lost);
  }
  SUBCASE("makes no verdict of a chief that does not answer, and counts no time asleep") {
    run.then<Look>(Seen{Sight::unreachable}, 8h);
    CHECK(!run.then<Leave>(Seen{Sight::unreachable}, 2min).ending);
  }
  SUBCASE("calls a chief lost that another host has given up") {
    CHECK(run.then<KeepEnding>(Seen{Sight::chief_lost}).ending.verdict.kind() == Problem::host_lost);
  }
  SUBCASE("leaves a success for later if its outputs are out of reach") {
    run.then<KeepEnding>(Seen{Sight::ended, success()});
    run.then<Fetch>(Resumed{});
    const auto leave = run.then<Leave>(Fetched{Finding{Problem::output_unfetched}, {}, {"chief"}});
    CHECK((leave.exit_code == 75 && !leave.ending));
  }
  SUBCASE("is left by Ctrl-C") { CHECK(run.then<Leave>(Signalled{SIGINT}).exit_code == 130); }
  SUBCASE("passes a request to stop on") {
    CHECK(run.then<Look>(Requested{}).after == 0ms);
    CHECK(run.state.stop == RunRequest::stop);
  }
}

TEST_CASE("`hooks.after` is owed until it has run") {
  Driver run;
  run.plan.hooks.after = "delete";
  run.start<Attempt>();
  SUBCASE("by a tpurun that dies inside it") {
    run.then<Fetch>(AttemptEnded{success()});
    run.then<RunHook>(Fetched{});
    CHECK(run.take_up<RunHook>().outcome == Outcome::succeeded);
    CHECK(run.then<Leave>(HookEnded{}).exit_code == 0);
    CHECK(!has_work(run.state, RunRequest::attach));
  }
  SUBCASE("by one that is killed while it supervises") {
    CHECK(run.take_up<Pause>().length > run.plan.timeouts.kill);
    CHECK(run.then<Fetch>(Resumed{}).lists_files);
    CHECK(run.then<RunHook>(Fetched{}).outcome == Outcome::interrupted);
    CHECK(run.then<Leave>(HookEnded{}).exit_code == 137);
  }
  SUBCASE("but only on request once a later run has used the hosts") {
    run.take_up<Pause>();
    run.then<Fetch>(Resumed{});
    run.then<CheckHosts>(Fetched{});
    run.then<Leave>(HostsChecked{.later_run = "later"});
    CHECK((run.state.owes_hook && !has_work(run.state, RunRequest::attach)));
    run.take_up<CheckHosts>(stop_request_for(run.state, false));
    run.then<Leave>(HostsChecked{.later_run = "later", .is_later_live = true});
    run.take_up<CheckHosts>(stop_request_for(run.state, false));
    run.then<RunHook>(HostsChecked{.later_run = "later"});
  }
}

TEST_CASE("a stop outlasts an outage, and the tpurun that has asked for it") {
  Driver run;
  run.state = kDetached;
  run.take_up<Look>(RunRequest::stop);
  run.then<Look>(Seen{Sight::unreachable});
  const auto leave = run.then<Leave>(Seen{Sight::unreachable}, 2min);
  CHECK((leave.exit_code == 75 && leave.needs_watcher));
  run.start<Look>(Place::watcher);
  run.then<Look>(Seen{Sight::unreachable});
  run.then<Rest>(Seen{Sight::unreachable}, 2min);
  run.then<Look>(Resumed{});
  CHECK(run.state.stop == RunRequest::stop);
}

TEST_CASE("only an error in the tree that is synced is blamed on `sync`") {
  CHECK(cause_of(sync::SourceError(EACCES, "cannot read data")).kind == Problem::sync);
  const Finding other = cause_of(std::system_error(EMFILE, std::generic_category(), "cannot make a pipe"));
  CHECK(other.kind == Problem::system);
  CHECK_SAYS(other.message, "cannot make a pipe: Too many open files");
}

}  // namespace tpurun::run
