#include "launcher/session/attempt/attempt_driver.h"

#include <fmt/core.h>
#include <poll.h>

#include "base/interruption.h"
#include "base/overloaded.h"
#include "launcher/protocol/preparation.h"
#include "resolver/frameworks/environment.h"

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
                             const sync::SourceTree* code, Fleet& fleet, Provider& provider)
    : plan_(plan),
      record_(record),
      fleet_(fleet),
      provider_(provider),
      supervisor_(plan, record.directory.id()),
      folded_hosts_(folded_hosts(plan)),
      spares_(fleet.loop(), plan,
              [this](const SpareChanged& change) {
                if (!change.inventory)
                  hosts_.link(plan_.hosts.size() + static_cast<size_t>(change.spare)).send(Quit{});
                observe(change);
              }),
      signals_(fleet.loop(), signals_fd()),
      next_decision_(fleet.loop()),
      next_relief_(fleet.loop()),
      next_tick_(fleet.loop()),
      is_busy_(plan.hosts.size() + plan.spares.size()),
      hosts_(fleet, plan, {.to_workplace = true, .with_spares = true, .redials_from = plan.hosts.size()},
             {[this](size_t host, const Report& report) { on_report(host, report); },
              [this](size_t host, LinkState state, const Failure& why) { on_link_change(host, state, why); },
              [this] { return record_.display.has_room(); },
              [this](size_t host, const std::string& step, const std::string& progress) {
                if (!is_spare(host)) observe(DialProgress{static_cast<int>(host), step, progress});
              }}),
      replica_feed_(plan, listed, record, hosts_, spares_) {
  if (code == nullptr) return;
  sender_.emplace(plan, *code, record_.directory.id())
      .connect([this](int host, const Order& order) { send(static_cast<size_t>(host), order); },
               record_.sayer());
}

/// The next attempt must not find an agent that is still at this one.
AttemptDriver::~AttemptDriver() {
  for (size_t host = 0; host < is_busy_.size(); ++host) {
    if (is_busy_[host] || replica_feed_.has_handed_over()) hosts_.hang_up(host);
  }
}

std::optional<Ending> AttemptDriver::run() {
  is_busy_[0] = true;
  replica_feed_.begin();
  await_signals();
  last_tick_ = wall_clock_now();
  tick();
  decide();
  while (!is_done()) fleet_.loop().run();
  return replica_feed_.has_handed_over() ? std::nullopt : supervisor_.ending();
}

bool AttemptDriver::is_done() {
  const auto is_awaited = [this](size_t host) {
    return is_busy_[host] && !is_over(hosts_.link(host).state());
  };
  size_t host = 0;
  while (host < is_busy_.size() && !is_awaited(host)) ++host;
  if (replica_feed_.has_handed_over() && is_spare(host) && !ends_by_) ends_by_ = now() + kAfterQuit;
  return ends_by_ && (host == is_busy_.size() || now() >= *ends_by_);
}

template <class Work, class Then>
void AttemptDriver::offload(Work work, Then then) {
  const auto result = std::make_shared<decltype(work())>();
  fleet_.loop().offload([work = std::move(work), result] { *result = work(); },
                        [then, result, alive = std::weak_ptr(is_alive_)] {
                          if (!alive.expired()) then(*result);
                        });
}

void AttemptDriver::await_signals() {
  signals_.when_readable([this] {
    await_signals();
    for (const int signal : take_signals()) observe(Signalled{signal});
  });
}

void AttemptDriver::tick() {
  const Time wall = wall_clock_now();
  const Duration absence = wall - last_tick_ - kTick;
  last_tick_ = wall;
  next_tick_.set(kTick, [this] { tick(); });
  was_away_ = was_away_ || absence + kTick >= plan_.timeouts.host;
  if (absence >= std::min(kNoticeableAbsence, plan_.timeouts.host / 2)) observe(WasAway{absence + kTick});
  if (ends_by_) fleet_.loop().stop();
}

void AttemptDriver::on_link_change(size_t host, LinkState state, const Failure& why) {
  if (is_spare(host)) {
    if (!is_closing_ && !replica_feed_.has_handed_over() && spares_.on_link_change(host, state, why))
      prepare(host, preparation_for(plan_, host, record_.directory.id()));
    return;
  }
  if (state != LinkState::up) tick();
  bool is_any_heard = false;
  for (size_t i = 0; i < plan_.hosts.size() && state == LinkState::lost; ++i)
    is_any_heard = is_any_heard || hosts_.link(i).state() == LinkState::up;
  if (state == LinkState::lost && (was_away_ || !is_any_heard) && replica_feed_.yield_to_replica())
    ends_by_ = now();
  // Hosts that may go on under the replica do not freeze when they lose tpurun.
  const bool has_parted = why.is_silence && plan_.freezes() && !plan_.may_detach();
  observe(LinkChanged{static_cast<int>(host), state, why.kind, why.reason, why.hint, false, has_parted});
}

void AttemptDriver::on_report(size_t host, const Report& report) {
  const auto index = static_cast<int>(host);
  if (const auto* output = std::get_if<Output>(&report)) {
    const bool is_known = supervisor_.runs_on(output->task, index) ||
                          (output->task == setup_task(index) && !plan_.setup.empty());
    if (is_known && !record_.store(*output) && !relief_pending_) relieve_links();
    return;
  }
  if (sender_) sender_->hear(index, report);
  const bool is_bye = std::holds_alternative<Bye>(report);
  if (is_bye) is_busy_[host] = false;
  if (is_bye) fleet_.loop().stop();
  if (is_spare(host)) return spares_.on_report(host, report);

  if (std::holds_alternative<InputTaken>(report) && host == input_host_ && plan_.stdin_rank) pass_on_input();
  replica_feed_.note(host, report);
  if (const auto* emptied = std::get_if<Emptied>(&report);
      emptied != nullptr && supervisor_.runs_on(emptied->task, index))
    record_.store({emptied->task});
  if (is_fact(report)) observe(FromAgent{index, report});
  // The agent stays, but this attempt's conversation with it is over.
  if (is_bye) observe(LinkChanged{index, LinkState::closed});
}

/// The display does not say when it has room again, so this looks until it has.
void AttemptDriver::relieve_links() {
  relief_pending_ = true;
  next_relief_.set(record_.display.has_room() ? 1ms : 10ms, [this] {
    relief_pending_ = false;
    if (!record_.display.has_room()) relieve_links();
    for (size_t host = 0; host < hosts_.size(); ++host) hosts_.link(host).acknowledge();
  });
}

/// All events of one turn of the loop share a decision.
void AttemptDriver::observe(const Event& event) {
  if (replica_feed_.has_handed_over()) return;
  const Time time = now();
  record_.events.record(time, event);
  replica_feed_.record({time, event});
  supervisor_.observe(event, time);
  if (!decision_pending_)
    next_decision_.set(std::max<Duration>(decided_at_ + supervisor_.pace() - time, 0ms),
                       [this] { decide(); });
  decision_pending_ = true;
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
  if (supervisor_.is_running()) warm_spares();
  if (supervisor_.is_running()) replica_feed_.arrange(supervisor_.layout());
  if (const auto deadline = supervisor_.deadline(); deadline && !decision_pending_)
    next_decision_.set(std::max(*deadline, time + supervisor_.pace()) - now(), [this] { decide(); });
}

void AttemptDriver::send(size_t host, const Order& order) {
  if (const auto* preparation = std::get_if<Prepare>(&order)) return prepare(host, *preparation);
  Link& link = hosts_.link(host);
  link.send(order);
  if (!std::holds_alternative<Quit>(order)) return;
  // If nothing can follow the attempt, that saves a round trip.
  if (has_launched() && plan_.restart.most == 0 && plan_.outputs.empty()) link.send(Exit{});
  release_spares();
}

void AttemptDriver::release_spares() {
  if (is_closing_) return;
  is_closing_ = true;
  hosts_.stop_redialling();
  for (size_t spare = plan_.hosts.size(); spare < hosts_.size(); ++spare) {
    if (is_busy_[spare] && hosts_.link(spare).state() == LinkState::up) send(spare, Quit{});
    if (hosts_.link(spare).state() != LinkState::up) hosts_.hang_up(spare);
  }
}

void AttemptDriver::carry_out(const Action& action) {
  const auto ask_fate = [this](const AskFate& asked) {
    offload([asked, ask = provider_.prepare_fate(plan_)] { return ask(asked.persistence); },
            [this](const HostFate& fate) { observe(fate); });
  };
  const auto answer = [this](const LiveStatus& live) {
    RunFacts run = record_.journal.facts();
    run.length = record_.now();
    record_.directory.ownership.answer(live.request(),
                                       describe_live_status(run, live, supervisor_.summary()));
  };
  std::visit(
      Overloaded{ask_fate, answer,
                 [&](const Send& sent) { send(static_cast<size_t>(sent.host), sent.order); },
                 [&](const Launch& launched) { launch(launched); },
                 [&](const HangUp& hang_up) { hosts_.hang_up(static_cast<size_t>(hang_up.host)); },
                 [&](const Notice& notice) { record_.show(notice); },
                 [&](const CheckpointKept&) { record_.on_checkpoint(); }, [](const CheckpointUploaded&) {},
                 [&](const NewChief& chief) { record_.display.on_chief(chief.task); },
                 [&](const Decided& decided) {
                   replica_feed_.cancel();
                   record_.display.on_verdict(decided.verdict);
                 },
                 [&](const Over&) {
                   release_spares();  // No Quit has been sent if every host was lost.
                   ends_by_ = now() + kAfterQuit;
                   fleet_.loop().stop();
                 }},
      action);
}

void AttemptDriver::prepare(size_t host, Prepare order) {
  const auto index = static_cast<int>(host);
  if (!plan_.setup.empty())
    record_.add_task({setup_task(index), "setup", order.host_name, fmt::format("setup-{}.log", host)});
  const HostFiles& missing = record_.journal.state.history.unfetched;
  std::set<uint64_t> unfetched;
  for (const HostFile& each : missing) unfetched.insert(fingerprint(each.file));
  add_unfetched(order, missing);
  for (const HostFile& earlier : record_.journal.outputs) {
    if (!unfetched.contains(fingerprint(earlier.file)) && order.fetched.size() < kMostWrittenFiles)
      order.fetched.push_back(fingerprint(earlier.file));
  }
  is_busy_[host] = true;
  hosts_.link(host).send(order);
  if (sender_) hosts_.link(host).send(sender_->begin(index));
}

/// Most of a worker's variables are the same on every host, so each spare expects those of the last.
void AttemptDriver::warm_spares() {
  for (size_t spare = plan_.hosts.size(); plan_.restart.is_warm && spare < hosts_.size(); ++spare) {
    if (!spares_.take_newly_prepared(spare)) continue;
    const Layout& layout = supervisor_.layout();
    Plan seated = plan_;
    seated.hosts.back().env = plan_.host_or_spare(spare).env;
    ExpectWorkers order;
    for (int rank = layout.hosts.back().first_rank; rank < layout.world_size; ++rank)
      order.workers.push_back({TaskId{rank}, plan_.command,
                               task_variables(seated, layout, plan_.hosts.size() - 1, rank, folded_hosts_)});
    hosts_.link(spare).send(order);
  }
}

void AttemptDriver::pass_on_input() {
  offload(read_input, [this](const std::optional<std::string>& bytes) {
    bytes ? send(input_host_, Input{*bytes}) : pass_on_input();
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
  order.variables = task_variables(plan_, layout, host, number(order.task), folded_hosts_);
  order.log_size = record_.output.size_of(order.task).value_or(0);
  order.takes_input = number(order.task) == plan_.stdin_rank;
  if (order.takes_input && Keyboard::is_there()) {
    if (!keyboard_) keyboard_.emplace();
    order.terminal = Keyboard::shape();
    order.variables.insert(order.variables.begin(), {"TERM", environment_value("TERM")});
    record_.display.on_typed_into(order.task);
  }
  send(host, order);
  if (!order.takes_input) return;
  input_host_ = host;
  pass_on_input();
}

}  // namespace tpurun
