// The real controller in a watcher, which follows the voters of a detached run, invites those that have
// rebooted, and takes the run back when they are stuck. Its own machine may be off for a while.
#include "base/overloaded.h"
#include "tests/simulation/hosts.h"

namespace tpurun::simulation {
namespace {

constexpr Duration kLongest = 15min;

class Handover {
 public:
  Handover(Teller& teller, uint64_t seed) : teller_(teller), dice_(seed) {}

  void tell() {
    if (dice_.one_in(6)) stop_at_ = Duration(dice_.between(0, 40'000));
    std::optional<run::Leave> leave;
    while (!leave && goes_on()) {
      if (dice_.one_in(2)) pass(Duration(dice_.between(0, 60'000)));
      leave = watch_until(hosts_.now + Duration(dice_.between(1'000, 200'000)));
    }
    ++teller_.told.runs;
    teller_.check(leave || hosts_.is_damaged(), "the run ends once its faults have");
    if (!leave) return;
    const int status = leave->exit_code;
    teller_.check(status != 0 || hosts_.has_trained || has_taken_back_, "a failure never becomes 0");
    teller_.check(status == 0 || state_.stop || hosts_.is_damaged(), "a run outlives faults that end");
    teller_.check(status == 0 || status == 143 || !state_.stop || hosts_.is_damaged(),
                  "a run that is stopped was interrupted");
    // What is cut off for good stops by itself.
    pass(stopping_lease(plan_) + 2s);
    teller_.check(!hosts_.has_workers(), "no worker outlives the run");
  }

 private:
  bool goes_on() const { return hosts_.now < kLongest && teller_.told.broken.empty(); }

  void pass(Duration length) {
    for (const Time end = hosts_.now + length; hosts_.now < end && goes_on();) {
      hosts_.live_for_a_tick();
      teller_.check(!has_taken_back_ || !hosts_.has_workers(),
                    "the hosts start nothing beside tpurun's own attempt");
    }
  }

  /// The next watcher has nothing but the state.
  std::optional<run::Leave> watch_until(Time reboot) {
    run::Controller controller(plan_, "sim", run::Place::watcher, state_);
    dismisses_voters_ = false;
    for (run::Move move = controller.begin(hosts_.now);
         goes_on() && (hosts_.now < reboot || has_taken_back_);) {
      if (const auto* leave = std::get_if<run::Leave>(&move.step)) return *leave;
      const bool stops =
          hosts_.now >= stop_at_ && !state_.stop && run::interrupts(RunRequest::stop, move.step);
      const run::Event event = stops ? Requested{RunRequest::stop} : take(move.step);
      move = controller.resume(event, hosts_.now);
    }
    return std::nullopt;
  }

  run::Event take(const run::Step& step) {
    const auto wait = [this](Duration length) -> run::Event {
      pass(std::max(length, Hosts::kTick));
      return run::Resumed{};
    };
    return std::visit(Overloaded{[&](const run::Pause& pause) { return wait(pause.length); },
                                 [&](const run::Rest& rest) { return wait(rest.length); },
                                 [&](const run::Look& look) -> run::Event {
                                   wait(5 * look.after);
                                   return look_at_hosts();
                                 },
                                 [](const run::Fetch&) -> run::Event { return run::Fetched{}; },
                                 [](const run::Acquire&) -> run::Event { return run::Acquired{}; },
                                 [&](const run::Attempt&) -> run::Event {
                                   has_taken_back_ = true;
                                   wait(30s);
                                   return run::AttemptEnded{
                                       {Arbiter::settle({.workers = {{Rank{0}, Evidence::exited_0}}}, 30s)}};
                                 },
                                 [&](const auto&) { return wait(0ms); }},
                      step);
  }

  run::Seen look_at_hosts() {
    const std::optional<RunRequest> request = dismisses_voters_ ? RunRequest::resign : state_.stop;
    const auto records = hosts_.read_voters(request);
    const run::VotersView voters = run::view_voters(records, plan_, !request, hosts_.codec);
    for (size_t i = 0; voters.inviter && i < records.size(); ++i) {
      if (records[i].value_or(run::VoterRecord{}).life == run::VoterRecord::Life::down) hosts_.invite(i);
    }
    const bool has_moved_on = voters.ledger && voters.ledger->rounds.size() > round_ + 1;
    if (has_moved_on) {
      round_ = voters.ledger->rounds.size() - 1;
      state_.history = voters.ledger->history;
      state_.origin = voters.ledger->rounds.back().origin;
      plan_.hosts.clear();
      for (const std::string& name : voters.ledger->rounds.back().seats) {
        if (!name.empty()) plan_.hosts.push_back({.name = name});
      }
    }
    // The hosts do not stand still between the two questions.
    pass(Hosts::kTick);
    auto [seen, dismisses] =
        run::view_round(hosts_.read_spools(round_, plan_, state_.stop.has_value()), round_, voters);
    dismisses_voters_ = dismisses;
    seen.has_moved_on = has_moved_on;
    return seen;
  }

  Teller& teller_;
  Dice dice_;
  Hosts hosts_{teller_, dice_};
  Plan plan_ = hosts_.plan;
  run::State state_{.phase = run::Phase::detached, .is_detached = true};
  size_t round_ = 0;
  Time stop_at_ = kNever;
  bool dismisses_voters_ = false, has_taken_back_ = false;
};

}  // namespace

void tell_handover(Teller& teller, uint64_t seed) { Handover(teller, seed).tell(); }

}  // namespace tpurun::simulation
