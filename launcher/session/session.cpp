#include "launcher/session/session.h"

#include <fmt/core.h>

#include <csignal>
#include <utility>

#include "base/interruption.h"
#include "base/overloaded.h"

namespace tpurun {

Session::Session(const Plan& plan, RunDirectory& directory, EventLog& events, OutputWriter& output,
                 AgentImage agent, ResolverCalls resolver, Audience& audience)
    : plan_(plan),
      directory_(directory),
      events_(events),
      output_(output),
      resolver_(std::move(resolver)),
      audience_(audience),
      dial_context_{loop_, plan, agent},
      supervisor_(plan, directory.id()),

      next_decision_(loop_),
      next_relief_(loop_) {
  const std::string agents = random_word(16);
  for (const Host& host : plan.hosts) {
    const auto index = static_cast<int>(links_.size());
    Link::Handlers handlers{[this, index](Report report) { on_report(index, std::move(report)); },
                            [this, index](LinkState state, const Failure& why) {
                              observe(LinkChanged{index, state, why.kind, why.reason, why.hint});
                            },
                            [this] { return audience_.has_room(); }};
    links_.emplace_back(dial_context_, host, fmt::format("{}-{}", agents, index), std::move(handlers));
  }
}

Summary Session::run() {
  catch_signals();
  if (const int early = noted_stop_signal(); early != 0) observe(Signalled{early});
  for (Link& each : links_) each.open();
  decide();
  loop_.run();
  Summary summary = supervisor_.summary();
  if (storage_warning_) summary.warnings.push_back(*storage_warning_);
  return summary;
}

void Session::catch_signals() {
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2}) {
    if (signal == SIGHUP && hangup.sa_handler == SIG_IGN) continue;  // nohup
    loop_.on_signal(signal, [this, signal] { observe(Signalled{signal}); });
  }
}

void Session::on_report(int host, Report report) {
  if (const auto* output = std::get_if<Output>(&report)) {
    if (supervisor_.runs_on(output->task, host) && !output->bytes.empty()) store(*output);
    return;
  }
  if (const auto* emptied = std::get_if<Emptied>(&report);
      emptied != nullptr && supervisor_.runs_on(emptied->task, host)) {
    store({emptied->task});
  }
  observe(FromAgent{host, std::move(report)});
}

void Session::store(const Output& output) {
  if (output_.append(output.task, output.stream, output.bytes)) return audience_.on_stored(output_.pieces());
  if (!storage_warning_) {
    storage_warning_ = {
        .kind = "logs-incomplete",
        .message = fmt::format("cannot write the logs in {}: {}", directory_.path(), error_text(errno)),
        .hint = "the job goes on and the console still gets its lines; free some space, or use --run-dir"};
    audience_.on_notice({Notice::Level::warning, *storage_warning_});
  }
  audience_.on_unstored(output);
  if (!std::exchange(relief_pending_, true)) next_relief_.set(1ms, [this] { relieve_links(); });
}

/// The audience does not say when it has room again, so this looks until it has.
void Session::relieve_links() {
  relief_pending_ = !audience_.has_room();
  for (Link& each : links_) each.acknowledge();
  if (relief_pending_) next_relief_.set(10ms, [this] { relieve_links(); });
}

/// All events of one turn of the loop share a decision, which keeps the cost linear in hosts.
void Session::observe(const Event& event) {
  events_.record(now(), event);
  supervisor_.observe(event, now());
  if (!std::exchange(decision_pending_, true)) loop_.post([this] { decide(); });
}

void Session::decide() {
  decision_pending_ = false;
  for (const Action& action : supervisor_.decide(now())) {
    events_.record(now(), action);
    carry_out(action);
  }
  events_.flush();
  if (const auto deadline = supervisor_.deadline())
    next_decision_.set(*deadline - now(), [this] { decide(); });
}

void Session::carry_out(const Action& action) {
  std::visit(Overloaded{
                 [&](const Send& send) { link(send.host).send(send.order); },
                 [&](const AskCloud& ask) { ask_cloud(ask.persistence); },
                 [&](const NewChief& chief) { audience_.on_chief(chief.task); },
                 [&](const Launch& launch_action) { launch(launch_action); },
                 [&](const HangUp& hang_up) { link(hang_up.host).hang_up(); },
                 [&](const Notice& notice) { audience_.on_notice(notice); },
                 [&](const Decided& decided) { audience_.on_verdict(decided.verdict); },
                 [&](const Done&) { loop_.stop(); },
             },
             action);
}

void Session::ask_cloud(Duration persistence) {
  const auto answer = std::make_shared<CloudAnswered>();
  loop_.offload([answer, persistence, ask = resolver_.ask_cloud] { *answer = ask(persistence); },
                [this, answer] { observe(*answer); });
}

void Session::launch(const Launch& action) {
  const Layout& layout = supervisor_.layout();
  const auto host = static_cast<size_t>(action.host);
  Start order = action.order;
  if (order.task == 0)
    directory_.reserve((size_t{64} * 1024) + (256 * static_cast<size_t>(layout.world_size)));
  order.variables = resolver_.variables_for(layout, host, order.task);
  link(action.host).send(order);
  TaskLabel label{order.task, std::to_string(order.task), plan_.hosts[host].name, rank_log_name(order.task)};
  if (order.is_service) {
    label.tag = action.service;
    label.log = fmt::format("service-{}-{}.log", action.service, host);
  }
  events_.record_launch(now(), label);
  output_.add_task(label);
  audience_.on_launch(label);
}

}  // namespace tpurun
