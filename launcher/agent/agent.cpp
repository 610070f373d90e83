#include "launcher/agent/agent.h"

#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <system_error>
#include <utility>
#include "base/network.h"
#include "launcher/agent/prepare/limits.h"
#include "launcher/agent/prepare/machine.h"
#include "launcher/agent/prepare/worker_tools.h"
#include "launcher/agent/queries/reading.h"
#include "launcher/agent/queries/remains.h"
#include "launcher/agent/queries/survey.h"
#include "launcher/protocol/requests.h"

namespace tpurun::agent {
namespace {

constexpr Duration kKillInterval = 50ms;
/// How long a killed process may take to go, and the last frames to leave.
constexpr Duration kLastWait = 1s;
constexpr Duration kLongestScan = 5min;
/// How long the last look at the outputs may take.
constexpr Duration kLongestLastLook = 1min;

constexpr const char* kCutOff = "it was cut off from most of the run's hosts, which may go on without it";

bool has_results_in_shared_memory(const Prepare& order) {
  const auto is_there = [](const std::string& path) { return path.starts_with("/dev/shm"); };
  return is_there(order.workdir.path) || is_there(order.checkpoints.path) ||
         std::ranges::any_of(order.outputs, is_there, &DeclaredOutput::pattern);
}

Fd catch_signals() {
  sigset_t caught;
  sigemptyset(&caught);
  for (const int signal :
       {SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGPIPE, SIGUSR1, SIGUSR2, run_request::kStop, run_request::kStatus,
        run_request::kStacks, run_request::kSkipGrace, run_request::kLetGo})
    sigaddset(&caught, signal);
  sigprocmask(SIG_BLOCK, &caught, nullptr);
  Fd signals(signalfd(-1, &caught, SFD_NONBLOCK | SFD_CLOEXEC));
  if (!signals) throw_errno("cannot catch signals");
  return signals;
}

}  // namespace

Agent::Agent(LinkSettings link, std::string agent_path)
    : agent_path_(std::move(agent_path)),
      uplink_(
          std::move(link),
          [this](const Order& order) {
            upstream_.note(order);
            dispatch(order);
          },
          [this](const Report& report) { upstream_.note(report); }),
      signals_(catch_signals()) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  raise_locked_memory_limit();
}

void Agent::take_first_orders(const std::vector<Order>& orders) {
  is_voters_child_ = true;
  upstream_.trust_replica();
  for (const Order& order : orders) upstream_.note(order);
  uplink_.do_without_tpurun();
}

void Agent::run() {
  see_attempt_through();
  if (voter_service_ && voter_service_->has_begun()) stay_as_voter();
}

/// It keeps its mark on the synced folder, and its server for checkpoints.
void Agent::stay_as_voter() {
  upstream_.retire();
  prctl(PR_SET_CHILD_SUBREAPER, 0);
  if (workplace_) workplace_->stop_listening();
  if (syncing_) syncing_->stop_relaying();
  self_server_.reset();
  if (voter_service_) voter_service_->note_first_end();
  while (voter_service_) {
    Poller poller;
    poller.on(signals_.get(), POLLIN, [this] { read_signals(); });
    voter_service_->watch(poller);
    if (voter_service_->is_done()) return;
    poller.wait();
  }
}

void Agent::see_attempt_through() {
  const std::function<bool()> has_room = [this] { return uplink_.has_room(); };
  while (true) {
    Poller poller;
    poller.on(signals_.get(), POLLIN, [this] { read_signals(); });
    advance_sync(poller);
    if (!workers_.empty()) self_server_.reset();
    if (self_server_) self_server_->watch(poller);
    if (link_sink_) link_sink_->watch(poller);
    if (port_streams_)
      poller.on(port_streams_->fd(), POLLIN, [&streams = *port_streams_] { streams.pump(); });
    if (input_.watch(poller)) uplink_.post(InputTaken{});
    if (workplace_) workplace_->watch(poller);
    if (const auto probed = prober_ ? prober_->watch(poller) : std::nullopt) {
      uplink_.post(*probed);
      prober_.reset();
    }
    press_kills(poller);
    renew_leases(poller);
    observer_.watch(poller);
    if (checkpointing_) checkpointing_->watch(poller);
    for (Task& task : tasks_) task.watch(poller, has_room);
    // Taking turns, so that one worker's flood cannot starve another's lines.
    if (!tasks_.empty()) tasks_.splice(tasks_.end(), tasks_, tasks_.begin());
    uplink_.watch(poller);
    if (is_abandoned(poller)) leave();
    if (voter_service_ && voter_service_->watch(poller)) leave_because(kCutOff);
    // Without its looks the agent would call its workers busy for ever.
    if (poller.due(observer_.scanning_since().value_or(kNever) + kLongestScan))
      leave_because("its agent has been stuck reading /proc for " + format_duration(kLongestScan));
    if (finished(poller)) return;
    if (notices_) notices_->watch(poller);
    devices_.watch(poller);
    disk_.watch(poller);
    poller.wait();
  }
}

void Agent::dispatch(const Order& order) {
  std::visit([this](const auto& alternative) { obey(alternative); }, order);
}

bool Agent::is_abandoned(Poller& poller) {
  if (uplink_.expired() && uplink_.may_go_on() && !kill_all_at_) {
    if (upstream_.has_replica() && !upstream_.is_in_effect()) upstream_.take_effect(uplink_.unacknowledged());
    if (voter_service_ && !voter_service_->has_begun()) voter_service_->begin();
  }
  upstream_.watch(poller);
  return upstream_.is_in_effect()
             ? upstream_.has_failed()
             : uplink_.expired() || (!uplink_.attached() && tasks_.empty() && preparation_.run_id.empty());
}

void Agent::obey(const HandOver& /*order*/) { uplink_.hand_over(); }

void Agent::obey(const JoinVoters& order) try {
  voter_service_.reset();
  if (order.members.empty()) return;
  const Leases& leases = uplink_.leases();
  voter_service_.emplace(order, Strings{agent_path_, detached::kRoundCommand, random_word(16),
                                        std::to_string(leases.host_timeout.count()),
                                        std::to_string(leases.heartbeat.count()), "0"});
} catch (const std::system_error&) {
  // The others take it for a host that is lost.
  voter_service_.reset();
}

void Agent::obey(const ReadFiles& order) {
  post_from_disk([order] { return read_files(order); });
}

void Agent::obey(const ListFiles& order) {
  post_from_disk([order, agent = agent_path_] { return list_files(order, agent); });
}

void Agent::obey(const RemoveRun& order) {
  post_from_disk([order, agent = agent_path_] { return remove_run(order, agent); });
}

void Agent::obey(const OfferAgent& /*order*/) {
  try {
    uplink_.post(AgentOffered{own_address(self_server_.emplace().port())});
  } catch (const std::system_error&) {
    uplink_.post(AgentOffered{});
  }
}

void Agent::obey(const OpenLink& /*order*/) try {
  uplink_.post(LinkOpened{own_address(link_sink_.emplace().port())});
} catch (const std::system_error&) {
  uplink_.post(LinkOpened{});
}

void Agent::obey(const MeasureLink& order) {
  post_from_disk(
      [to = order.to] { return measure_link(addresses_for(to, own_address(0).network), to.port); });
}

void Agent::post_from_disk(std::function<Report()> look) {
  disk_.run(std::move(look), [this](const Report& report) { uplink_.post(report); });
}

void Agent::obey(const Survey& /*order*/) {
  post_from_disk([folder = workplace_ ? workplace_->folder() : "."] { return survey_host(folder); });
}

void Agent::obey(const Clear& order) {
  clear_away(order);
  obey(Survey{});
}

void Agent::obey(const Probe& order) {
  if (!prober_) prober_.emplace(order);
}

void Agent::obey(const Start& order) {
  if (!workplace_ || kill_all_at_) return;
  if (is_cancelled_) return uplink_.post(Emptied{order.task});
  try {
    if (!has_results_in_shared_memory(preparation_)) shared_memory_.begin();
    ControlSocket control;
    Program program = workplace_->program_for(order, control.name());
    PmiSockets pmi = mpi_.admit(order.variables, library_folder(agent_path_), kExtraFd, program.environment);
    program.extra_fd = pmi.workers.get();
    Pipe input = order.takes_input ? make_pipe() : Pipe{};
    program.input_fd = input.read.get();
    if (order.takes_input) input_.open(std::move(input.write));
    Task& task =
        tasks_.emplace_back(order.task, program, [this](const Report& report) { uplink_.post(report); });
    observer_.adopt(task, order, std::move(control));
    task.before_signal = [this](const ProcessStat& process, int signal) {
      shared_memory_.note(process, signal);
    };
    if (pmi.agents) task.serve_mpi(mpi_.world(), std::move(pmi.agents));
    if (!order.is_service) workers_.push_back(&task);
  } catch (const std::system_error& error) {
    uplink_.post(Exited{.task = order.task, .status = {.code = 126}, .start_error = error.what()});
    uplink_.post(Emptied{order.task});
  }
}

void Agent::obey(const Forward& order) {
  const ProcessStats all = read_all_processes();
  for (const Task* worker : workers_) worker->forward(order.signal, all);
}

void Agent::obey(const MpiShare& order) {
  for (const auto& [key, value] : order.entries) mpi_.world().values[key] = value;
  if (!order.is_last) return;
  for (Task& task : tasks_) task.release_mpi();
}

void Agent::obey(const Stop& order) {
  // To many programs a second SIGTERM means that there is no time for a checkpoint.
  if (is_cancelled_ && !order.kill) return;
  std::optional<ProcessStats> all;
  for (Task& task : tasks_) {
    if (order.task != kAllTasks && order.task != task.id()) continue;
    task.await_start();
  }
  for (Task& task : tasks_) {
    if (task.empty() || (order.task != kAllTasks && order.task != task.id())) continue;
    if (!all) all = read_all_processes();
    order.kill ? task.kill(*all) : task.terminate(*all);
  }
}

void Agent::obey(const Ask& order) {
  if (order.what != Ask::For::notices) return observer_.ask(order);
  const auto answer = [this] { uplink_.post(Answer{Ask::For::notices}); };
  notices_ ? notices_->refresh(answer) : answer();
}

void Agent::obey(const HoldTickets& order) {
  post_from_disk([tickets = tickets_, order] { return tickets->hold(order); });
}

void Agent::obey(const NameNetwork& /*order*/) { uplink_.post(NetworkNamed{network_name()}); }

void Agent::obey(const PortData& order) {
  if (!port_streams_) port_streams_.emplace([this](const PortData& data) { uplink_.post(data); });
  port_streams_->take(order);
}

void Agent::obey(const ReadMetadata& order) {
  post_from_disk([host = order.host] { return read_metadata(host); });
}

void Agent::obey(const Nudge& order) {
  for (Task& task : tasks_) {
    if (task.id() == order.task && task.watcher() != nullptr) task.watcher()->pythons().nudge(order.release);
  }
}

void Agent::obey(const Reply& order) {
  const auto task = std::ranges::find(tasks_, order.task, &Task::id);
  if (task != tasks_.end()) task->pass_on(order);
}

void Agent::obey(const Quit& /*order*/) {
  kill_all_at_ = monotonic_now();
  was_told_to_quit_ = true;
}

void Agent::read_signals() {
  signalfd_siginfo info{};
  while (read(signals_.get(), &info, sizeof info) == sizeof info) {
    const auto signal = static_cast<int>(info.ssi_signo);
    if (std::ranges::count(run_request::kAll, signal) > 0) upstream_.on_request(signal);
    if (voter_service_) voter_service_->on_request(signal);
    if (signal == run_request::kLetGo && is_voters_child_) leave_because(kCutOff);
    if (signal == SIGTERM && preparation_.is_scheduled) note_cancellation();
    if ((signal != SIGTERM && signal != SIGINT) || is_cancelled_) continue;
    if (signal == SIGTERM && notices_) notices_->on_shutdown();
    // The job is being stopped in order, and needs what time is left for its checkpoint.
    if (signal == SIGTERM && notices_ && notices_->has_notice() && !said_bye_) continue;
    if (voter_service_) voter_service_->leave();
    leave_because("its agent was sent " + signal_name(signal) + ", as happens when a host shuts down");
  }
  // From then on, the only child is the voter's.
  if (!said_bye_) has_children();
}

void Agent::note_cancellation() {
  if (std::exchange(is_cancelled_, true)) return;
  uplink_.post(Cancelled{});
  for (Task& task : tasks_) task.begin_stop();
}

/// Reaps those that have ended, but for the background jobs' own. A keeper that did not exit by itself leaves
/// its tree to the agent.
bool Agent::has_children() {
  int status = 0;
  pid_t pid = 0;
  while ((pid = waitpid(-1, &status, WNOHANG | __WNOTHREAD)) > 0) {
    if (!tracer_.on_wait(pid, status) && status != 0) has_strays_ = true;
  }
  return pid == 0;
}

void Agent::leave_because(const std::string& reason) {
  if (!kill_all_at_) uplink_.post(Leaving{reason});
  leave();
}

void Agent::leave() {
  if (kill_all_at_) return;
  obey(Stop{});
  kill_all_at_ = monotonic_now() + kill_timeout_;
}

/// Others start a new attempt once this host's lease is over. A disk that hangs may hold up this loop for
/// longer, so the keepers are told when that is.
void Agent::renew_leases(Poller& poller) {
  const Leases& leases = uplink_.leases();
  if (workers_.empty() || !poller.due(next_renewal_)) return;
  next_renewal_ = poller.now() + leases.heartbeat;
  const Time supervised_until =
      upstream_.is_in_effect() ? upstream_.lease_end()
                               : uplink_.lease_end() + (upstream_.has_replica() ? leases.handover() : 0ms);
  const Time end = kill_all_at_.value_or(supervised_until + kill_timeout_) + leases.slack();
  for (const Task& task : tasks_) task.renew_lease(end - poller.now());
}

/// SIGKILL is repeated, because a process may fork between the look and the kill.
void Agent::press_kills(Poller& poller) {
  const bool everything = kill_all_at_ && poller.due(*kill_all_at_) && has_children();
  if (!everything && !has_strays_ && std::ranges::none_of(tasks_, &Task::killing)) return;
  if (!poller.due(next_kill_)) return;
  next_kill_ = poller.now() + kKillInterval;
  poller.due(next_kill_);
  ProcessStats all = read_all_processes();
  for (Task& task : tasks_) {
    if (everything || task.killing()) task.kill(all);
  }
  std::erase_if(all, [&](const ProcessStat& process) {
    return std::ranges::any_of(
        tasks_, [&](const Task& task) { return !task.empty() && task.keeper() == process.pid; });
  });
  const ProcessStats strays = descendants_of(getpid(), all);
  for (const ProcessStat& stray : strays) signal_process(stray, SIGKILL);
  has_strays_ = !strays.empty();
}

void Agent::say_bye(std::optional<WrittenFiles> written) {
  if (said_bye_) return;
  // While the hosts are being waited for, tpurun may come and go without taking what a lost attempt has left.
  const bool has_passed_on_earlier = !claim_.lost_since() || !workers_.empty();
  const bool is_settled = was_told_to_quit_ && written && has_passed_on_earlier;
  const auto is_fetched = [this](const WrittenFile& file) {
    return preparation_.outputs.at(static_cast<size_t>(file.output)).fetch;
  };
  if (is_settled && upstream_.is_in_effect() && std::ranges::any_of(*written, is_fetched))
    claim_.pass_to_spool(upstream_.spool());
  claim_.release(is_settled);
  Bye bye{.written = std::move(written)};
  for (const ProcessStat& process :
       has_children() ? descendants_of(getpid(), read_all_processes()) : ProcessStats{}) {
    if (process.dead() || std::ranges::count(tasks_, process.pid, &Task::keeper) > 0) continue;
    const std::string channel = read_file(proc_path(process.pid, "wchan")).value_or("");
    bye.survivors.push_back(describe(process) + (process.state == 'D' ? ", in disk wait at " + channel : ""));
  }
  uplink_.post(bye);
  said_bye_ = monotonic_now();
}

bool Agent::finished(Poller& poller) {
  if (!kill_all_at_) return false;
  if (!began_bye_) {
    const bool clean = std::ranges::all_of(tasks_, &Task::empty) && !has_children();
    poller.due(*kill_all_at_);
    if (!clean && !poller.due(*kill_all_at_ + kLastWait)) return false;
    if (!emptied_at_) emptied_at_ = poller.now();
    if (checkpointing_ && !checkpointing_->leave() && !poller.due(*emptied_at_ + kLastWait)) return false;
    began_bye_ = poller.now();
    shared_memory_.remove_orphans();
    observer_.find_written_files([this](WrittenFiles written) { say_bye(std::move(written)); });
    uplink_.watch(poller);
  }
  const bool has_listener = uplink_.attached() || upstream_.is_in_effect();
  if (!has_listener || poller.due(began_bye_.value_or(kNever) + kLongestLastLook)) say_bye(std::nullopt);
  if (!said_bye_) return false;
  if (upstream_.is_in_effect()) return poller.due(*said_bye_ + 1ms) && upstream_.may_exit();
  return uplink_.flushed() || !uplink_.attached() || poller.due(*said_bye_ + kLastWait);
}

}  // namespace tpurun::agent
