#include "launcher/session/attempt/attempt_driver.h"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/interruption.h"
#include "base/overloaded.h"
#include "launcher/protocol/preparation.h"

namespace tpurun {
namespace {

constexpr Duration kTick = 500ms, kNoticeableAbsence = 2s;

/// Nothing if there is no input yet, and no bytes at its end.
std::optional<std::string> read_input() {
  pollfd input{STDIN_FILENO, POLLIN, 0};
  if (poll(&input, 1, 200) <= 0) return std::nullopt;
  std::string bytes(size_t{256} << 10, '\0');
  bytes.resize(static_cast<size_t>(std::max<ssize_t>(read(STDIN_FILENO, bytes.data(), bytes.size()), 0)));
  return bytes;
}

}  // namespace

AttemptDriver::AttemptDriver(const Plan& plan, const Plan& listed, RunRecord& record,
                             const sync::SourceTree* code, AgentImages agent, ResolverCalls resolver)
    : plan_(plan),
      record_(record),
      resolver_(std::move(resolver)),
      dial_context_{loop_, plan, agent},
      spares_(dial_context_,
              {[this](int host) {
                 prepare(host, preparation_for(plan_, static_cast<size_t>(host), record_.directory.id()));
               },
               [this](int host, const Report& report) { on_spares_report(host, report); },
               [this](const SpareChanged& change) { observe(change); }}),
      replica_feed_(plan, listed, record, links_, spares_),
      supervisor_(plan, record.directory.id()),
      signals_(loop_, signals_fd()),
      next_decision_(loop_),
      next_relief_(loop_),
      next_tick_(loop_) {
  if (code != nullptr) {
    sender_.emplace(plan, *code)
        .connect([this](int host, const Order& order) { send(host, order); },
                 [this](const Notice& notice) { record_.say(notice); });
  }
  const std::string agents = random_word(16);
  for (const Host& host : plan.hosts) {
    const auto index = static_cast<int>(links_.size());
    Link::Handlers handlers{
        [this, index](Report report) { on_report(index, std::move(report)); },
        [this, index](LinkState state, const Failure& why) { on_link_change(index, state, why); },
        [this] { return record_.display.has_room(); },
        [this, index](const std::string& step, const std::string& progress) {
          observe(DialProgress{index, step, progress});
        }};
    links_.emplace_back(dial_context_, host, fmt::format("{}-{}", agents, index), std::move(handlers));
  }
}

std::optional<Ending> AttemptDriver::run() {
  replica_feed_.begin();
  await_signals();
  last_tick_ = wall_clock_now();
  tick();
  for (Link& each : links_) each.open();
  spares_.open();
  decide();
  loop_.run();
  return replica_feed_.has_handed_over() ? std::nullopt : supervisor_.ending();
}

void AttemptDriver::send(int host, const Order& order) {
  host < std::ssize(links_) ? link(host).send(order) : spares_.send(host, order);
}

void AttemptDriver::stop_with_spares() {
  spares_.dismiss();
  spares_.when_gone([this] { loop_.stop(); });
}

void AttemptDriver::await_signals() {
  signals_.when_readable([this] {
    await_signals();
    for (const int signal : take_signals())
      signal == run_request::kLetGo ? replica_feed_.try_to_detach() : observe(Signalled{signal});
  });
}

void AttemptDriver::tick() {
  const Time wall = wall_clock_now();
  const Duration absence = wall - std::exchange(last_tick_, wall) - kTick;
  next_tick_.set(kTick, [this] { tick(); });
  was_away_ = was_away_ || absence + kTick >= plan_.timeouts.host;
  if (absence >= std::min(kNoticeableAbsence, plan_.timeouts.host / 2)) observe(WasAway{absence + kTick});
}

void AttemptDriver::on_link_change(int host, LinkState state, const Failure& why) {
  if (state != LinkState::up) tick();
  const auto is_heard = [](const Link& each) { return each.state() == LinkState::up; };
  if (state == LinkState::lost && (was_away_ || std::ranges::none_of(links_, is_heard)) &&
      replica_feed_.yield_to_replica())
    return loop_.stop();
  if (replica_feed_.has_handed_over() && std::ranges::all_of(links_, is_over, &Link::state))
    stop_with_spares();
  observe(LinkChanged{host, state, why.kind, why.reason, why.hint});
}

void AttemptDriver::on_report(int host, Report report) {
  if (const auto* output = std::get_if<Output>(&report)) {
    const bool is_known =
        supervisor_.runs_on(output->task, host) || (output->task == setup_task(host) && !plan_.setup.empty());
    if (is_known && !record_.store(*output) && !std::exchange(relief_pending_, true))
      next_relief_.set(1ms, [this] { relieve_links(); });
    return;
  }
  if (sender_) sender_->hear(host, report);
  if (std::holds_alternative<InputTaken>(report) && host == input_host_ && plan_.stdin_rank) pass_on_input();
  replica_feed_.note(host, report);
  if (const auto* emptied = std::get_if<Emptied>(&report);
      emptied != nullptr && supervisor_.runs_on(emptied->task, host))
    record_.store({emptied->task});
  if (is_fact(report)) observe(FromAgent{host, std::move(report)});
}

void AttemptDriver::on_spares_report(int host, const Report& report) {
  if (sender_) sender_->hear(host, report);
  const auto* output = std::get_if<Output>(&report);
  if (output != nullptr && output->task == setup_task(host) && !plan_.setup.empty()) record_.store(*output);
}

/// The display does not say when it has room again, so this looks until it has.
void AttemptDriver::relieve_links() {
  relief_pending_ = !record_.display.has_room();
  for (Link& each : links_) each.acknowledge();
  if (relief_pending_) next_relief_.set(10ms, [this] { relieve_links(); });
}

/// All events of one turn of the loop share a decision.
void AttemptDriver::observe(const Event& event) {
  if (replica_feed_.has_handed_over()) return;
  const Time time = now();
  record_.events.record(time, event);
  replica_feed_.record({time, event});
  supervisor_.observe(event, time);
  if (std::exchange(decision_pending_, true)) return;
  const Duration pause = decided_at_ + supervisor_.pace() - time;
  pause > 0ms ? next_decision_.set(pause, [this] { decide(); }) : loop_.post([this] { decide(); });
}

void AttemptDriver::decide() {
  decision_pending_ = false;
  if (replica_feed_.has_handed_over()) return;
  const Time time = now();
  decided_at_ = time;
  replica_feed_.record({time});
  for (const Action& action : supervisor_.decide(time)) {
    record_.events.record(time, action);
    carry_out(action);
  }
  record_.events.flush();
  if (supervisor_.is_running()) replica_feed_.arrange(supervisor_.layout());
  if (const auto deadline = supervisor_.deadline(); deadline && !decision_pending_)
    next_decision_.set(std::max(*deadline, time + supervisor_.pace()) - now(), [this] { decide(); });
}

void AttemptDriver::carry_out(const Action& action) {
  std::visit(
      Overloaded{
          [&](const Send& send) {
            const auto* preparation = std::get_if<Prepare>(&send.order);
            preparation != nullptr ? prepare(send.host, *preparation) : link(send.host).send(send.order);
            if (std::holds_alternative<Quit>(send.order)) spares_.dismiss();
          },
          [&](const Launch& launch_action) { launch(launch_action); },
          [&](const HangUp& hang_up) { link(hang_up.host).hang_up(); },
          [&](const Notice& notice) { record_.show(notice); },
          [&](const CheckpointKept&) { record_.on_checkpoint(); },
          [&](const AskFate& ask) { ask_fate(ask.persistence); },
          [&](const NewChief& chief) { record_.display.on_chief(chief.task); },
          [&](const LiveStatus& live) {
            record_.state.run.length = record_.now();
            write_live_status(record_.directory.path(), record_.state.run, live, supervisor_.summary());
          },
          [&](const Decided& decided) {
            replica_feed_.cancel();
            record_.display.on_verdict(decided.verdict);
          },
          [&](const Over&) { stop_with_spares(); },
      },
      action);
}

void AttemptDriver::ask_fate(Duration persistence) {
  const auto answer = std::make_shared<HostFate>();
  loop_.offload([answer, persistence, ask = resolver_.ask_fate] { *answer = ask(persistence); },
                [this, answer] { observe(*answer); });
}

void AttemptDriver::prepare(int host, Prepare order) {
  const std::string& name = order.host_name;
  if (!plan_.setup.empty())
    record_.add_task({setup_task(host), "setup", name, fmt::format("setup-{}.log", host)});
  const RunState& state = record_.state;
  std::set<uint64_t> unfetched;
  for (const HostFile& each : state.unfetched) unfetched.insert(fingerprint(each.file));
  add_unfetched(order, state.unfetched);
  for (const HostFile& earlier : state.outputs) {
    if (!unfetched.contains(fingerprint(earlier.file)) && order.fetched.size() < kMostWrittenFiles)
      order.fetched.push_back(fingerprint(earlier.file));
  }
  send(host, order);
  if (sender_) sender_->begin(host);
}

void AttemptDriver::pass_on_input() {
  const auto bytes = std::make_shared<std::optional<std::string>>();
  loop_.offload([bytes] { *bytes = read_input(); },
                [this, bytes] {
                  bytes->has_value() ? link(input_host_).send(Input{bytes->value_or("")}) : pass_on_input();
                });
}

void AttemptDriver::launch(const Launch& action) {
  const Layout& layout = supervisor_.layout();
  const auto host = static_cast<size_t>(action.host);
  Start order = action.order;
  if (order.task == TaskId{0})
    record_.directory.reserve((size_t{plan_.hooks.after.empty() ? 64U : 8192U} * 1024) +
                              (256 * static_cast<size_t>(layout.world_size)));
  record_.add_task(task_label(order.task, order.service, host, plan_.hosts[host].name));
  order.variables = resolver_.variables_for(layout, host, order.task);
  order.log_size = record_.output.size_of(order.task).value_or(0);
  order.takes_input = number(order.task) == plan_.stdin_rank;
  link(action.host).send(order);
  if (!order.takes_input) return;
  input_host_ = action.host;
  pass_on_input();
}

}  // namespace tpurun
