// The real controller, around simulated attempts. Hooks, fetching and the hosts of a detached run are
// modelled.
#include <csignal>

#include "base/overloaded.h"
#include "launcher/run/controller.h"
#include "tests/simulation/stories.h"
#include "tests/simulation/world.h"

namespace tpurun::simulation {
namespace {

class WholeRun {
 public:
  WholeRun(Teller& teller, uint64_t seed) : teller_(teller), dice_(seed) {
    plan_.restart.most = dice_.between(0, 3);
    if (dice_.one_in(2)) plan_.hooks = {"before", "after"};
    if (dice_.one_in(4)) plan_.timeouts.job = Duration(dice_.between(1, 3'000'000));
    plan_.detach = dice_.one_in(4);
    plan_.continues_on_disconnect = dice_.one_in(4);
  }

  void tell() {
    run::Move move = controller_.emplace(plan_, "sim", run::Place::starter, state_).begin(now_);
    for (int steps = 0; steps < 10'000; ++steps) {
      has_report_ = has_report_ || std::ranges::any_of(move.notes, [](const run::Note& note) {
                      return std::holds_alternative<run::WriteReport>(note);
                    });
      const auto* leave = std::get_if<run::Leave>(&move.step);
      if (leave != nullptr && leave->ending && state_.is_settled())
        return check_ending(leave->exit_code, *leave->ending);
      // Its machine may go down at any step that does not start workers.
      const bool dies = (state_.outlives_owner() || state_.owes_hook) &&
                        state_.phase != run::Phase::supervised && dice_.one_in(40);
      if (leave == nullptr && !dies) {
        const run::Event event = answer(move.step);
        move = controller_->resume(event, now_);
        continue;
      }
      if (leave != nullptr && state_.phase != run::Phase::ended)
        teller_.check(leave->has_detached == (leave->exit_code == 0),
                      "only detaching leaves an open run with 0");
      teller_.check(run::has_work(state_, RunRequest::attach) || state_.is_settled(),
                    "`attach` finds what the run owes");
      was_cut_short_ = was_cut_short_ || was_signalled_ || (dies && !state_.is_detached);
      was_signalled_ = was_signalled_ && state_.stop;
      if (state_.is_detached)
        now_ = std::max(now_, state_.phase == run::Phase::starting ? workers_gone_at_ : now_);
      move = controller_.emplace(plan_, "sim", run::Place::command, state_).begin(now_);
    }
    teller_.check(false, "the run returns");
  }

 private:
  run::Event answer(const run::Step& step) {
    // An attempt hears its signals itself.
    if (!std::holds_alternative<run::Attempt>(step) && run::interrupts(RunRequest::stop, step) &&
        dice_.one_in(30)) {
      was_signalled_ = true;
      if (std::holds_alternative<run::Fetch>(step)) has_fetched_ = is_only_on_hosts_ = false;
      return Signalled{SIGINT};
    }
    return std::visit(Overloaded{[&](const run::Pause& pause) -> run::Event {
                                   now_ += pause.length;
                                   return run::Resumed{};
                                 },
                                 [](const run::KeepEnding&) -> run::Event { return run::Resumed{}; },
                                 [](const run::Acquire&) -> run::Event { return run::Acquired{}; },
                                 [](const run::CheckHosts&) -> run::Event { return run::HostsChecked{}; },
                                 [&](const run::RunHook& hook) -> run::Event { return run_hook(hook); },
                                 [&](const run::Attempt&) { return attempt(); },
                                 [&](const run::Look&) -> run::Event { return look(); },
                                 [&](const run::Fetch&) -> run::Event { return fetch(); },
                                 [](const auto&) -> run::Event { return HostFate{}; }},
                      step);
  }

  run::HookEnded run_hook(const run::RunHook& hook) {
    const bool is_endless = dice_.one_in(10) && (hook.is_after || plan_.timeouts.job);
    teller_.check(!is_endless || hook.limit < kNever, "a hook that prints for ever has a deadline");
    teller_.check(!hook.is_after || has_report_, "`after` finds the report");
    teller_.check(!hook.is_after || !is_only_on_hosts_, "`after` waits for the outputs");
    after_hooks_ += hook.is_after ? 1 : 0;
    const Duration length = is_endless ? kNever : Duration(dice_.between(0, 100'000));
    now_ += std::clamp<Duration>(hook.limit, 0ms, length);
    const run::HookEnded ended{
        length > hook.limit ? run::HookEnded::How::ran_over : run::HookEnded::How::exited,
        dice_.one_in(8) ? 1 : 0};
    if (!hook.is_after) has_trained_ = false;
    return ended;
  }

  run::Event attempt() {
    constexpr std::array kStories{Story::healthy, Story::worker_fault, Story::host_crash, Story::partition,
                                  Story::chaos};
    teller_.check(now_ >= workers_gone_at_, "two attempts never overlap");
    teller_.check(!was_signalled_, "nothing is started after a signal");
    teller_.check(!has_trained_, "only a failure is restarted");
    teller_.check(++attempts_ <= plan_.restart.most + 1, "restarts are bounded");
    World world(dice_.below(SIZE_MAX));
    last_ = teller_.tell_once(world, kStories.at(dice_.below(kStories.size())));
    if (!last_) return run::AttemptBroke{{Problem::system}, true};
    // A start that is refused is tried again for `restart.wait`, and uses up no restart.
    if (last_->verdict.outcome() == Outcome::not_started) --attempts_;
    last_->summary.written = {{{.name = "model"}}};

    workers_gone_at_ = now_ + world.last_worker_gone();
    has_trained_ = last_->verdict.exit_code() == 0;
    has_fetched_ = false;
    now_ += world.now;
    if (plan_.detach || state_.is_detached || (plan_.continues_on_disconnect && dice_.one_in(2)))
      return run::HandedOver{};
    return run::AttemptEnded{*last_};
  }

  run::Seen look() {
    now_ += Duration(dice_.between(0, 30'000));
    if (dice_.one_in(3)) return {run::Sight::running};
    if (dice_.one_in(3)) return {run::Sight::unreachable};
    return {run::Sight::ended, last_};
  }

  run::Fetched fetch() {
    has_fetched_ = !dice_.one_in(8);
    is_only_on_hosts_ = !has_fetched_ && dice_.one_in(2);
    if (has_fetched_) return {};
    return {Finding{Problem::output_unfetched},
            {},
            is_only_on_hosts_ ? Strings{} : Strings{"h0"},
            is_only_on_hosts_};
  }

  void check_ending(int exit_code, const Ending& ending) {
    teller_.check((exit_code == 0) == (has_trained_ && has_fetched_),
                  "the run gives 0 if it trained and fetched, and only then");
    teller_.check(after_hooks_ == (plan_.hooks.after.empty() ? 0 : 1), "`after` runs once");
    const bool may_give_up =
        was_cut_short_ || was_signalled_ || std::ssize(state_.history.verdicts) == plan_.restart.most;
    teller_.check(ending.verdict.outcome() != Outcome::host_lost || may_give_up, "a lost host is restarted");
  }

  Teller& teller_;
  Dice dice_;
  Plan plan_{.hosts = {{.name = "h0"}}};
  Time now_{}, workers_gone_at_{};
  run::State state_;
  std::optional<run::Controller> controller_;
  std::optional<Ending> last_;
  int attempts_ = 0, after_hooks_ = 0;
  bool has_trained_ = false, has_fetched_ = false, has_report_ = false, was_signalled_ = false,
       is_only_on_hosts_ = false, was_cut_short_ = false;
};

}  // namespace

void tell_whole_run(Teller& teller, uint64_t seed) { WholeRun(teller, seed).tell(); }

}  // namespace tpurun::simulation
