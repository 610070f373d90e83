#include "launcher/agent/attempt.h"

#include <sys/wait.h>

#include <fcntl.h>
#include <csignal>
#include "launcher/bucket/rclone.h"

namespace tpurun::agent {
namespace {

constexpr Duration kKillInterval = 50ms;
/// How long a killed process may take to go.
constexpr Duration kLastWait = 1s;
constexpr Duration kLongestScan = 5min;
/// How long the last look at the outputs may take.
constexpr Duration kLongestLastLook = 1min;

bool is_fetched(const Prepare& order, const WrittenFile& file) {
  return order.outputs.at(static_cast<size_t>(file.output)).fetch;
}

bool has_results_in_shared_memory(const Prepare& order) {
  const auto is_there = [](const std::string& path) { return path.starts_with("/dev/shm"); };
  return is_there(order.workdir.path) || is_there(order.checkpoints.path) ||
         any_of(order.outputs, is_there, &DeclaredOutput::pattern);
}

}  // namespace

Attempt::~Attempt() {
  lasting_.errands.end_attempt();
  std::optional<Syncing>& syncing = lasting_.syncing;
  if (syncing) syncing->has_ended() ? syncing->stop_relaying() : syncing.reset();
}

void Attempt::take(const Order& order) {
  upstream_.note(order);
  dispatch(order);
}

void Attempt::take_first_orders(const std::vector<Order>& orders) {
  upstream_.trust_replica();
  for (const Order& order : orders) upstream_.note(order);
}

void Attempt::dispatch(const Order& order) {
  std::visit([this](const auto& alternative) { obey(alternative); }, order);
}

void Attempt::note(const Report& report) {
  upstream_.note(report);
  const auto* wrote = std::get_if<Wrote>(&report);
  if (wrote == nullptr || !preparation_.has_voter) return;
  WrittenFiles files = wrote->files;
  // Those in the checkpoint folder have copies already.
  std::erase_if(files, [this](const WrittenFile& file) {
    return !is_fetched(preparation_, file) || observer_.files().is_in_checkpoints(file.path);
  });
  lasting_.backup.offer(std::move(files));
}

void Attempt::watch(Poller& poller) {
  advance_sync(poller);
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
  const std::function<bool()> has_room = [this] { return uplink_.has_room(); };
  for (Task& task : tasks_) task.watch(poller, has_room);
  // Taking turns, so that one worker's flood cannot starve another's lines.
  if (!tasks_.empty()) tasks_.splice(tasks_.end(), tasks_, tasks_.begin());
}

bool Attempt::is_abandoned(Poller& poller) {
  if (uplink_.expired() && uplink_.may_go_on() && !kill_all_at_ && upstream_.has_replica() &&
      !upstream_.is_in_effect()) {
    upstream_.take_effect(uplink_.take_unacknowledged());
    lasting_.backup.mirror(upstream_.spool());
  }
  upstream_.watch(poller);
  if (upstream_.is_in_effect()) return upstream_.has_failed();
  return uplink_.expired() || (!uplink_.attached() && tasks_.empty() && preparation_.run_id.empty());
}

void Attempt::obey(const Probe& order) {
  if (!prober_) prober_.emplace(order);
}

void Attempt::obey(const Start& order) {
  if (!workplace_ || kill_all_at_) return;
  if (is_cancelled_) return uplink_.post(Emptied{order.task});
  try {
    if (!has_results_in_shared_memory(preparation_)) shared_memory_.begin();
    workplace_->stop_listening();
    Program program = workplace_->program_for(order);
    if (checkpointing_) checkpointing_->name_absent_files(program.environment);
    PmiSockets pmi = mpi_.admit(order.variables, library_folder(agent_path_), kExtraFd, program.environment);
    program.extra_fd = pmi.workers.get();
    const Pipe terminal = order.terminal ? open_terminal(*order.terminal) : Pipe{};
    Pipe input = order.takes_input && !terminal.read ? make_pipe() : Pipe{};
    if (terminal.read) program.terminal = &terminal;
    program.input_fd = terminal.read ? terminal.write.get() : input.read.get();
    if (order.takes_input)
      input_.open(terminal.read ? Fd(fcntl(terminal.read.get(), F_DUPFD_CLOEXEC, 0))
                                : std::move(input.write));
    const bool may_be_warm = preparation_.is_warm && !order.is_service;
    Launched launched = may_be_warm ? lasting_.standbys.start(workers_.size(), worker_for(order, program))
                                    : start_cold(program);
    if (!launched.why_cold.empty() && !preparation_.is_first_attempt)
      uplink_.post(Warmth{order.task, "starts cold: " + launched.why_cold});
    Task& task = tasks_.emplace_back(order.task, program, post_, std::move(launched.keeper));
    observer_.adopt(task, order, std::move(launched.control));
    task.watcher()->on_absent_file = [this](const std::string& path,
                                            const std::function<void()>& acknowledge) {
      checkpointing_ ? checkpointing_->fetch_absent(path, acknowledge) : acknowledge();
    };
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

Worker Attempt::worker_for(const Start& order, Program program) const {
  return {std::move(program), order.command, workplace_ ? workplace_->users_variables() : Strings{},
          checkpointing_ ? checkpointing_->folder().path() : "", preparation_.is_spare};
}

void Attempt::obey(const ExpectWorkers& order) try {
  for (size_t slot = 0; workplace_ && preparation_.is_warm && slot < order.workers.size(); ++slot) {
    const Start& start = order.workers[slot];
    lasting_.standbys.expect(slot, worker_for(start, workplace_->program_for(start)));
  }
} catch (const std::system_error&) {
  return;  // The workers start cold, if they can at all.
}

void Attempt::obey(const Forward& order) {
  const ProcessStats all = read_all_processes();
  for (const Task* worker : workers_) worker->forward(order.signal, all);
}

void Attempt::obey(const MpiShare& order) {
  for (const auto& [key, value] : order.entries) mpi_.world().values[key] = value;
  if (!order.is_last) return;
  for (Task& task : tasks_) task.release_mpi();
}

void Attempt::obey(const Stop& order) {
  // To many programs a second SIGTERM means that there is no time for a checkpoint.
  if (is_cancelled_ && !order.kill) return;
  std::optional<ProcessStats> all;
  for (Task& task : tasks_) {
    if (order.task == kAllTasks || order.task == task.id()) task.await_start();
  }
  for (Task& task : tasks_) {
    if (task.empty() || (order.task != kAllTasks && order.task != task.id())) continue;
    if (!all) all = read_all_processes();
    // The next attempt may have begun elsewhere, so a frozen worker must not wake for a last save.
    order.kill || monotonic_now() >= freeze_at() ? task.kill(*all) : task.terminate(*all);
  }
}

void Attempt::obey(const Ask& order) {
  if (order.what != Ask::For::notices) return observer_.ask(order);
  const auto answer = [this] { uplink_.post(Answer{Ask::For::notices}); };
  notices_ ? notices_->refresh(answer) : answer();
}

void Attempt::obey(const Nudge& order) {
  Task* task = find_by(tasks_, order.task, &Task::id);
  if (task != nullptr && task->watcher() != nullptr) task->watcher()->pythons().nudge(order.release);
}

void Attempt::obey(const Reply& order) {
  if (Task* task = find_by(tasks_, order.task, &Task::id)) task->pass_on(order);
}

void Attempt::obey(const Quit& /*order*/) {
  lasting_.errands.end_attempt();
  kill_all_at_ = monotonic_now();
  was_told_to_quit_ = true;
}

bool Attempt::absorbs_sigterm() {
  if (preparation_.may_be_evicted) {
    if (!std::exchange(lasting_.is_evicted, true)) uplink_.post(Metadata{.notice = Problem::preempted});
    return true;
  }
  if (preparation_.is_scheduled && !is_cancelled_) {
    is_cancelled_ = true;
    uplink_.post(Cancelled{});
    for (Task& task : tasks_) task.begin_stop();
  }
  if (!is_cancelled_ && notices_) notices_->on_shutdown();
  return is_cancelled_ || (notices_ && notices_->has_notice());
}

ProcessStats Attempt::read_job_processes() const {
  return without(lasting_.standbys.without_own(read_all_processes()),
                 [](const ProcessStat& each) { return bucket::is_rclone(each.pid); });
}

/// A keeper that did not exit by itself leaves its tree to the agent.
bool Attempt::has_children() {
  int status = 0;
  pid_t pid = 0;
  while ((pid = waitpid(-1, &status, WNOHANG | __WNOTHREAD)) > 0) {
    if (!tracer_.on_wait(pid, status) && status != 0) has_strays_ = true;
  }
  if (pid != 0 || !lasting_.standbys.has_keepers()) return pid == 0;
  return any_of(read_job_processes(), [](const ProcessStat& each) { return each.parent == getpid(); });
}

void Attempt::leave_because(const std::string& reason) {
  if (!kill_all_at_) uplink_.post(Leaving{reason});
  leave();
}

void Attempt::leave() {
  if (kill_all_at_) return;
  obey(Stop{});
  kill_all_at_ = monotonic_now() + preparation_.kill_timeout;
  // Hosts that have not heard of the stop may begin another attempt when the lease is over.
  if (upstream_.has_grace())
    kill_all_at_ =
        std::min(monotonic_now() + preparation_.grace, upstream_.lease_end() + preparation_.kill_timeout);
}

Time Attempt::freeze_at() const {
  const bool may_go_on = !upstream_.is_in_effect() && upstream_.has_replica();
  if (!preparation_.freezes || may_go_on) return kNever;
  return (upstream_.is_in_effect() ? upstream_.confirmed_at() : uplink_.confirmed_at()) + leases_.running();
}

/// Others start a new attempt once this host's lease is over. A disk that hangs may hold up this loop for
/// longer, so the keepers are told when that is.
void Attempt::renew_leases(Poller& poller) {
  if (workers_.empty() || !poller.due(next_renewal_)) return;
  next_renewal_ = poller.now() + leases_.heartbeat;
  const Time supervised_until =
      upstream_.is_in_effect() ? upstream_.lease_end()
                               : uplink_.lease_end() + (upstream_.has_replica() ? leases_.handover() : 0ms);
  const Time end = kill_all_at_.value_or(supervised_until + preparation_.kill_timeout) + leases_.slack();
  for (const Task& task : tasks_) task.renew_lease({end - poller.now(), freeze_at()});
}

/// SIGKILL is repeated, because a process may fork between the look and the kill.
void Attempt::press_kills(Poller& poller) {
  const bool everything = kill_all_at_ && poller.due(*kill_all_at_) && has_children();
  if (!everything && !has_strays_ && none_of(tasks_, &Task::killing)) return;
  if (!poller.due(next_kill_)) return;
  next_kill_ = poller.now() + kKillInterval;
  poller.due(next_kill_);
  ProcessStats all = read_job_processes();
  for (Task& task : tasks_) {
    if (everything || task.killing()) task.kill(all);
  }
  std::erase_if(all, [&](const ProcessStat& process) {
    return any_of(tasks_, [&](const Task& task) { return !task.empty() && task.keeper() == process.pid; });
  });
  const ProcessStats strays = descendants_of(getpid(), all);
  for (const ProcessStat& stray : strays) signal_process(stray, SIGKILL);
  has_strays_ = !strays.empty();
}

void Attempt::say_bye(std::optional<WrittenFiles> written) {
  if (said_bye_) return;
  // While the hosts are being waited for, tpurun may come and go without taking what a lost attempt has left.
  const bool has_passed_on_earlier = !claim_.lost_since() || !workers_.empty();
  const bool is_settled = was_told_to_quit_ && written && has_passed_on_earlier;
  const auto is_wanted = [this](const WrittenFile& file) { return is_fetched(preparation_, file); };
  if (is_settled && upstream_.is_in_effect() && any_of(*written, is_wanted))
    claim_.pass_to_spool(upstream_.spool());
  claim_.release(is_settled);
  Bye bye{.written = std::move(written)};
  for (const ProcessStat& process :
       has_children() ? descendants_of(getpid(), read_job_processes()) : ProcessStats{}) {
    if (process.dead() || has(tasks_, process.pid, &Task::keeper)) continue;
    const std::string channel = read_proc(process.pid, "wchan");
    bye.survivors.push_back(describe(process) + (process.state == 'D' ? ", in disk wait at " + channel : ""));
  }
  uplink_.post(bye);
  said_bye_ = monotonic_now();
}

bool Attempt::is_over(Poller& poller) {
  if (is_abandoned(poller)) leave();
  if (kill_all_at_ && !workers_.empty() && poller.due(freeze_at()))
    kill_all_at_ = std::min(*kill_all_at_, poller.now());
  // Without its looks the agent would call its workers busy for ever.
  if (poller.due(observer_.scanning_since().value_or(kNever) + kLongestScan))
    leave_because("its agent has been stuck reading /proc for " + format_duration(kLongestScan));
  if (kill_all_at_) end(poller, *kill_all_at_);
  if (notices_) notices_->watch(poller);
  for (WorkQueue* queue : {&devices_, &caching_, &pruning_, &disk_}) queue->watch(poller);
  return said_bye_ && (!upstream_.is_in_effect() || (poller.due(*said_bye_ + 1ms) && upstream_.may_end()));
}

void Attempt::end(Poller& poller, Time kill_at) {
  if (!began_bye_) {
    const bool is_clean = all_of(tasks_, &Task::empty) && !has_children();
    poller.due(kill_at);
    if (!is_clean && !poller.due(kill_at + kLastWait)) return;
    if (!emptied_at_) emptied_at_ = poller.now();
    if (checkpointing_ && !checkpointing_->leave() && !poller.due(*emptied_at_ + kLastWait)) return;
    began_bye_ = poller.now();
    shared_memory_.remove_orphans();
    observer_.find_written_files([this](WrittenFiles written) { say_bye(std::move(written)); });
  }
  const bool has_listener = uplink_.attached() || upstream_.is_in_effect();
  if (!has_listener || poller.due(*began_bye_ + kLongestLastLook)) say_bye(std::nullopt);
}

}  // namespace tpurun::agent
