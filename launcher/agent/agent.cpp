#include "launcher/agent/agent.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>

#include <sys/wait.h>
#include <csignal>

#include "base/network.h"
#include "base/overloaded.h"
#include "launcher/protocol/fields.h"

namespace tpurun::agent {
namespace {

/// How long its last frames may take to leave.
constexpr Duration kLastWait = 1s;

Fd catch_signals() {
  sigset_t caught;
  sigemptyset(&caught);
  for (const int signal : {SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGPIPE, SIGUSR1, SIGUSR2})
    sigaddset(&caught, signal);
  sigprocmask(SIG_BLOCK, &caught, nullptr);
  Fd signals(signalfd(-1, &caught, SFD_NONBLOCK | SFD_CLOEXEC));
  if (!signals) throw_errno("cannot catch signals");
  return signals;
}

/// Outside an attempt they are the keepers of standbys. Returns whether any is left.
bool reap_children() {
  pid_t pid = 1;
  while (pid > 0) pid = waitpid(-1, nullptr, WNOHANG | __WNOTHREAD);
  return pid == 0;
}

/// The address is empty if it cannot listen.
PeerAddress open_server(std::optional<PlainServer>& server, PlainServer::Job job) try {
  return own_address(server.emplace(job).port());
} catch (const std::system_error&) {
  return {};
}

}  // namespace

Agent::Agent(LinkSettings link, const std::string& agent_path)
    : lasting_{agent_path,
               {std::move(link), [this](const Order& order) { obey(order); },
                [this](const Report& report) {
                  if (attempt_) attempt_->note(report);
                }}},
      signals_(catch_signals()),
      first_folder_(open(".", O_PATH | O_CLOEXEC)) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  raise_locked_memory_limit();
}

void Agent::run() {
  while (true) {
    Poller poller;
    // The poller then holds handlers of an attempt that has gone, or lacks those of a new one.
    if (take_turn(poller)) continue;
    if (is_finished(poller)) return;
    poller.wait();
  }
}

bool Agent::take_turn(Poller& poller) {
  poller.on(signals_.get(), POLLIN, [this] { read_signals(); });
  if (attempt_ && attempt_->has_workers()) self_server_.reset();
  if (self_server_) self_server_->watch(poller);
  if (link_sink_) link_sink_->watch(poller);
  if (port_streams_) poller.on(port_streams_->fd(), POLLIN, [&streams = *port_streams_] { streams.pump(); });
  if (attempt_) attempt_->watch(poller);
  lasting_.standbys.watch(poller);
  lasting_.errands.watch(poller);
  uplink().watch(poller);
  disk_.watch(poller);

  const bool goes_on = uplink().expired() && uplink().may_go_on() && attempt_ && !attempt_->is_leaving();
  if (voting_ && !voting_->has_begun() && goes_on) voting_->begin(false);
  const Voting::Wishes wishes = voting_ && !is_to_exit_ ? voting_->watch(poller) : Voting::Wishes{};
  if (voting_ && !wishes.round.empty()) {
    attempt_.emplace(lasting_, leases_of(voting_->listed()));
    attempt_->take_first_orders(wishes.round);
    return true;
  }
  if (attempt_ && wishes.stops_workers)
    attempt_->leave_because("it was cut off from most of the run's hosts, which may go on without it");
  const bool has_ended = attempt_ && attempt_->is_over(poller);
  has_ended ? end_attempt() : uplink().flushed() ? void() : uplink().watch(poller);
  return has_ended;
}

void Agent::end_attempt() {
  if (voting_ && attempt_) voting_->note_end(attempt_->ending());
  attempt_.reset();
  // The work folder may be removed, or its disk unmounted.
  [[maybe_unused]] const int entered = fchdir(first_folder_.get());
}

bool Agent::is_finished(Poller& poller) {
  const bool is_voting = voting_ && voting_->has_begun() && !voting_->is_done();
  // tpurun may still fetch from a pod that is ending, but the pod that replaces it waits for this one.
  if (lasting_.is_evicted && !attempt_ && !lasting_.errands.is_busy() && !disk_.is_busy() &&
      poller.due(uplink().moved_at() + 1s))
    is_to_exit_ = true;
  if (attempt_ || is_removing_ || (!is_to_exit_ && (is_voting || uplink().attached()))) return false;
  lasting_.standbys.dismiss();
  if (!standbys_gone_by_) standbys_gone_by_ = poller.now() + kAfterQuit / 2;
  if (reap_children() && !poller.due(*standbys_gone_by_)) return false;
  if (!lasting_.errands.finish() && !poller.due(*standbys_gone_by_ + kAfterQuit / 4)) {
    poller.due(poller.now() + 2ms);  // Its threads may have been given their last work only now.
    return false;
  }
  if (!exit_by_) {
    exit_by_ = poller.now() + kLastWait;
    uplink().post(Gone{});
    uplink().watch(poller);
  }
  return uplink().flushed() || !uplink().attached() || poller.due(*exit_by_);
}

void Agent::obey(const Order& order) {
  const auto* prepare = std::get_if<Prepare>(&order);
  if (prepare != nullptr && lasting_.is_evicted)
    return uplink().post(Refused{Problem::dropped, "its pod is ending"});
  if (!attempt_ && (prepare != nullptr || std::holds_alternative<StartReplica>(order)))
    attempt_.emplace(lasting_, uplink().leases());
  if (prepare != nullptr) {
    // Each attempt that tpurun begins has a key of its own.
    lasting_.backup.stop();
    lasting_.store.reset();
    lasting_.ports = {};
    if (!prepare->ticket.empty()) tickets_->keep_taken(prepare->ticket);
  }
  if (attempt_) attempt_->take(order);
  if (const auto* errand = std::get_if<Errand>(&order); errand != nullptr && !attempt_)
    lasting_.errands.take(*errand);
  if (!attempt_ && std::holds_alternative<Quit>(order)) uplink().post(Bye{});
  answer(order);
}

void Agent::answer(const Order& order) {
  const std::string& agent = lasting_.agent_path;
  const auto survey = [this] {
    answer_from_disk([folder = attempt_ ? attempt_->folder() : "."] { return survey_host(folder); });
  };
  const auto exit = [&](const Exit& asked) {
    is_to_exit_ = true;
    if (attempt_ && !attempt_->is_leaving()) attempt_->take(Quit{});
    lasting_.backup.stop();
    lasting_.store.reset();
    is_removing_ = !asked.settled_run.empty();
    if (is_removing_)
      disk_.run([=] { return remove_copies(asked.settled_run, agent); },
                [this](bool) { is_removing_ = false; });
  };
  const auto pass_data = [this](const PortData& data) {
    if (!port_streams_) port_streams_.emplace([this](const PortData& reply) { uplink().post(reply); });
    port_streams_->take(data);
  };
  std::visit(
      Overloaded{
          exit, pass_data, [&](const HandOver&) { uplink().hand_over(); },
          [&](const JoinVoters& asked) { join_voters(asked); },
          [&](const RejoinVoters& asked) { rejoin_voters(asked); },
          [&](const KeepCopies& asked) { lasting_.backup.start(asked, uplink().leases().silence()); },
          [&](const Survey&) { survey(); },
          [&](const Clear& asked) {
            clear_away(asked);
            survey();
          },
          [&](const OfferAgent&) {
            uplink().post(AgentOffered{open_server(self_server_, PlainServer::Job::give_agent)});
          },
          [&](const OpenLink&) {
            uplink().post(LinkOpened{open_server(link_sink_, PlainServer::Job::be_sink)});
          },
          [&](const NameNetwork&) { uplink().post(NetworkNamed{network_name()}); },
          [&](const MeasureLink& asked) {
            answer_from_disk(
                [to = asked.to] { return measure_link(addresses_for(to, own_address(0).network), to.port); });
          },
          [&](const HoldTickets& asked) {
            answer_from_disk([asked, tickets = tickets_] { return tickets->hold(asked); });
          },
          [&](const ReadMetadata& asked) { answer_from_disk([asked] { return read_metadata(asked.host); }); },
          [&](const auto& asked) {
            if constexpr (requires { answer_query(asked, agent); })
              answer_from_disk([asked, agent] { return answer_query(asked, agent); });
          }},
      order);
}

void Agent::answer_from_disk(std::function<Report()> look) {
  disk_.run(std::move(look), [this](const Report& report) { uplink().post(report); });
}

void Agent::join_voters(const JoinVoters& order) try {
  voting_.reset();
  if (!order.voters.empty()) voting_.emplace(order, lasting_.agent_path);
} catch (const std::system_error&) {
  voting_.reset();  // The others take it for a host that is lost.
}

void Agent::rejoin_voters(const RejoinVoters& order) try {
  // Another build may encode the invitation otherwise.
  if (read_file(detached::voter_folder(order.spool) + detached::kVoterAgent) != lasting_.agent_path)
    throw std::runtime_error("it has resigned, or was the voter of another build");
  auto invitation = fields::decode<JoinVoters>(order.invitation);
  invitation.self = order.self;
  invitation.spool = order.spool;
  const VoterAddress own = invitation.voters.at(order.self);
  const Plan& plan = voting_.emplace(invitation, lasting_.agent_path).listed();
  voting_->begin(true);
  const std::string& agent = lasting_.agent_path;
  const std::string folder =
      plan.has_checkpoints() ? CheckpointFolder(plan.checkpoints, environment_value("HOME"), own.name).path()
                             : "";
  lasting_.store.emplace(checkpoint::Served{folder, spools_folder(agent), compile_caches_folder(agent)},
                         plan.peer_key, own.name, own.server.address.port);
  if (invitation.voters.size() > 1)
    lasting_.backup.start(copying_for(invitation.voters, order.self, invitation.run_id, plan.peer_key),
                          leases_of(plan).silence());
  uplink().hand_over();
} catch (const std::exception& error) {
  voting_.reset();
  uplink().post(Refused{Problem::system, error.what()});
}

void Agent::read_signals() {
  signalfd_siginfo info{};
  while (read(signals_.get(), &info, sizeof info) == sizeof info) {
    const auto signal = static_cast<int>(info.ssi_signo);
    if (signal != SIGINT && (signal != SIGTERM || (attempt_ && attempt_->absorbs_sigterm()))) continue;
    is_to_exit_ = true;
    if (attempt_)
      attempt_->leave_because("its agent was sent " + signal_name(signal) +
                              ", as happens when a host shuts down");
  }
  attempt_ ? attempt_->has_children() : reap_children();
}

}  // namespace tpurun::agent
