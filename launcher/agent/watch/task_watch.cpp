#include "launcher/agent/watch/task_watch.h"

#include <bit>
#include <csignal>

#include "launcher/agent/watch/accelerators.h"

namespace tpurun::agent {
namespace {

using Kind = Milestone::Kind;

/// How long the processes that a command leaves are watched before they are first judged.
constexpr Duration kLeftoverWindow = 300ms;
constexpr Duration kReadyPoll = 50ms;
/// How long it may take until the agent hears that a process has died.
constexpr Duration kNewsOfDeath = 200ms;
/// A script sets its traps before it prints much.
constexpr int kEarlyOutputs = 8;
/// Quiet work, such as a line appended to a file, can take this many looks to show.
constexpr int kLooksToShowWork = 4;

bool is_stop_status(Status status) {
  const int signal = status.as_exit_code() - 128;
  return signal == SIGTERM || signal == SIGKILL || signal == SIGINT || signal == SIGHUP;
}

/// A script often ends by stopping its helpers, and how those then exit says nothing.
bool may_have_been_stopped(const Member* member, Status status) {
  if (is_stop_status(status)) return true;
  return member != nullptr && !member->python && time_since_boot() - member->seen.stat.started > 1s;
}

}  // namespace

TaskWatch::TaskWatch(const Start& order, WatchedTask task, ControlSocket control, Tracer& tracer,
                     JobFiles& files)
    : order_{.task = order.task,
             .is_service = order.is_service,
             .own_port = order.own_port,
             .meeting_ports = order.meeting_ports,
             .tpu_port = order.tpu_port},
      task_(std::move(task)),
      control_(std::move(control)),
      tracer_(tracer),
      files_(files),
      testimony_(order.task, task_.keeper, tree_, tracer, task_.report),
      lines_(order.awaited_line, order.failing_line) {
  if (order.is_service && order.own_port != 0) next_sample_ = monotonic_now() + kReadyPoll;
}

void TaskWatch::reach(Kind kind) {
  if (reached_.insert(kind).second) task_.report(Milestone{order_.task, kind});
}

void TaskWatch::on_output(Stream stream, std::string_view bytes) {
  if (++outputs_ <= kEarlyOutputs) watch_own_shell();
  const LinesSeen seen = lines_.read(bytes, stream == Stream::err);
  for (const std::string& fragment : seen.noise) task_.report(Noise{order_.task, fragment});
  if (seen.unserved_mpi && !order_.is_service)
    task_.report(
        MpiCalled{.task = order_.task, .kind = MpiCalled::Kind::unserved, .tail = std::string(bytes)});
  if (seen.awaited && !stopped_) {
    read_messages();  // A SIGTERM that came before the line must be reported before it.
    reach(Kind::awaited);
  }
  report_failing(seen.failing);
  if (lines_.has_counted_steps()) reach(Kind::counted_step);
  if (seen.ignores_stop && stopped_) reach(Kind::ignores_stop);
  mesh_.on_other_output(seen.ordinary ? 0 : bytes.size(), seen.ordinary);
  if (unmatched_lines_ && seen.ordinary) unmatched_lines_->others_follow = true;
  if (seen.mesh_lines == 0) return;
  reach(Kind::uses_mesh);
  mesh_lines_ = std::min(mesh_lines_ + seen.mesh_lines, 1 << 30);
  files_.note_finish(task_.keeper, monotonic_now() - began_);
  unmatched_lines_ = {unmatched_lines_.value_or(MeshLines{}).count + seen.mesh_lines, seen.ordinary,
                      monotonic_now()};
  // A look that began within the same millisecond may have come before the line.
  next_sample_ = unmatched_lines_->seen + 1ms;
}

void TaskWatch::report_failing(const std::optional<std::string>& line) {
  if (line && !stopped_) task_.report(FailingLine{order_.task, printable(plain_text(*line))});
}

/// Snapshots find every shell with a trap, but the first of them may come too late for this one.
void TaskWatch::watch_own_shell() {
  if (order_.is_service || exited_at_ || pid_ == 0) return;
  if (runs_shell(pid_) && catches_signal(pid_, SIGTERM)) testimony_.watch_sigterm(pid_);
}

void TaskWatch::report_vanished_pythons() {
  for (const Member& member : tree_.take_vanished_pythons()) {
    if (member.pid() == pid_ || stopped_) continue;  // The task's exit tells that one's story.
    const bool is_program = member.python && member.python->top_level;
    files_.add_kill({last_sample_, monotonic_now(), member.pid(), is_program});
    const auto is_of_its_pool = [&](const auto& other) {
      return other.second.seen.stat.parent == member.seen.stat.parent && other.second.python &&
             (other.second.python->rests_in_pool || other.second.python->has_pool_task);
    };
    if (member.python && member.python->has_pool_task && any_of(tree_.members(), is_of_its_pool))
      reach(Kind::lost_pool_process);
    if (member.done == Done::no && reached_.contains(Kind::said_done)) testimony_.on_python_lost();
    if (auto ended = pythons_.on_vanished(member, task_.tail(), oom_.has_killed())) report_end(*ended);
  }
}

void TaskWatch::on_exit(Exited& exited) {
  exited_at_ = monotonic_now();
  next_sample_ = monotonic_now() + kLeftoverWindow;
  report_failing(lines_.find_last_failing());
  exited.mesh_lines = mesh_lines_;
  files_.note_finish(pid_, monotonic_now() - began_);
  const int signal = exited.status.as_exit_code() - 128;
  const bool is_own_doing = killed_ || (stopped_ && signal == SIGTERM);
  if (signal > 0 && signal < NSIG && !is_own_doing)
    files_.add_kill({monotonic_now() - kNewsOfDeath, monotonic_now(), pid_, exited.status.signal != 0});
  if (exited.stopped) return;
  if (exited.status.as_exit_code() == 128 + SIGKILL) exited.is_out_of_memory = oom_.has_killed();
  // A Python that has crashed must be reported before the exit that it explains, so this cannot wait for a
  // snapshot.
  std::vector<pid_t> gone;
  for (const auto& [pid, member] : tree_.members()) {
    if (pid != pid_ && stat_of(pid).dead()) gone.push_back(pid);
  }
  if (!gone.empty()) read_messages();
  for (const pid_t pid : gone) tree_.retire(pid);
  tree_.note_command_exit(pid_);
  report_vanished_pythons();
  // Any other status tells of that death by itself.
  if (const auto& death = pythons_.silent_death(); death && exited.status.ok()) report_end(*death);
  exited.done = testimony_.done_of(pid_);
  exited.has_other_work = testimony_.has_other_work();
  if (exited.status.ok()) exited.piped_crash = pythons_.piped_crash();
  if (!exited.piped_crash.empty()) exited.tail = task_.tail();
}

void TaskWatch::on_leftover_exit(pid_t pid, Status status) {
  if (status.signal != 0 && !stopped_)
    files_.add_kill({monotonic_now() - kNewsOfDeath, monotonic_now(), pid});
  if (status.ok() || stopped_ || order_.is_service || status.as_exit_code() == 128 + SIGPIPE) return;
  read_messages();
  const Member* member = tree_.find_recent(pid);
  if (member != nullptr && (member->has_had_sigterm || member->seen.stat.name == "sleep")) return;
  if (!sent_.after_exit && may_have_been_stopped(member, status)) return;
  // One that was never seen has gone at once.
  const Duration beside = tree_.time_beside_program(member != nullptr ? *member : Member{});
  const bool has_crashed =
      status.signal != 0 || (member != nullptr && member->python && member->python->has_crashed);
  const Duration after = monotonic_now() - exited_at_.value_or(monotonic_now());
  const bool is_helper = beside > 0ms && (!has_crashed || after <= beside);
  if (member != nullptr && member->python && member->python->has_lost_reader) return;
  task_.report(LeftoverFailed{order_.task, member != nullptr ? member->seen.stat.name : "a process", status,
                              task_.tail(), testimony_.done_of(pid), is_helper});
}

void TaskWatch::on_stop() {
  if (deaf_) reach(Kind::ignores_stop);
  if (std::exchange(stopped_, true) || order_.is_service) return;
  for (const auto& entry : tree_.members()) files_.add_stopped_writer(entry.first);
}

void TaskWatch::on_signalling(pid_t pid, int signal) {
  killed_ = killed_ || signal == SIGKILL;
  if (!order_.is_service) files_.add_stopped_writer(pid);
}

bool TaskWatch::has_had_sigterm(pid_t pid) {
  const Member* member = tree_.find(pid);
  return member != nullptr && member->has_had_sigterm;
}

bool TaskWatch::is_leaving(pid_t pid) {
  const Member* member = tree_.find(pid);
  return member != nullptr && member->python && member->python->top_level && member->python->ended_with > 0;
}

Wanted TaskWatch::wanted(Purpose purpose) {
  Wanted wish{.keeper = task_.keeper};
  bool has_ended_python = false;
  bool has_bystander = false;
  for (const auto& [pid, member] : tree_.members()) {
    wish.known.push_back(pid);
    has_bystander = has_bystander || (member.is_beside && member.seen.identity.is_shell);
    has_ended_python = has_ended_python || (member.python && member.python->ended_with);
  }
  if (order_.is_service) return wish;
  const bool may_wait_for_mesh =
      unmatched_lines_ || !mesh_.empty() || any_of(sent_.processes, &ProcessView::in_mesh_call);
  wish.details = purpose >= Purpose::question;
  wish.leads = may_wait_for_mesh;
  wish.waits = exited_at_ || reached_.contains(Kind::said_done) || has_ended_python || may_wait_for_mesh ||
               wish.details || has_failed_pool_ || has_bystander;
  // A busy worker is looked at closely now and then, for its device and its place in the rendezvous.
  const bool is_turn = ++samples_ % (sent_.connected ? 32 : 4) == 0;
  wish.closely = purpose != Purpose::routine || exited_at_ || may_wait_for_mesh || is_turn;
  // A process's mappings are long to read, so those looks become rarer and rarer.
  wish.mpi = std::has_single_bit(close_looks_ + 1) && !reached_.contains(Kind::loaded_mpi);
  return wish;
}

void TaskWatch::sample(const Snapshot& snapshot, Purpose purpose, bool blocked) {
  if (next_sample_ <= snapshot.time) next_sample_.reset();
  read_messages();  // The last words of those that the snapshot shows to be gone.
  tree_.update(snapshot);
  report_vanished_pythons();
  last_sample_ = snapshot.time;
  if (order_.is_service) {
    if (order_.own_port == 0 || reached_.contains(Kind::awaited)) return;
    port_is_open(order_.own_port) ? reach(Kind::awaited) : void(next_sample_ = snapshot.time + kReadyPoll);
    return;
  }
  for (const ProcessSnapshot& process : snapshot.processes) {
    if (process.traps_sigterm && !stopped_) testimony_.watch_sigterm(process.stat.pid);
    if (process.has_mpi) reach(Kind::loaded_mpi);
    for (const std::string& lead : process.leads) files_.add_lead(lead);
  }
  look_for_missing_hook(snapshot);
  close_looks_ += snapshot.is_close ? 1 : 0;
  if (unmatched_lines_ && snapshot.time > unmatched_lines_->seen) {
    mesh_.on_lines(unmatched_lines_->count, unmatched_lines_->others_follow, tree_);
    unmatched_lines_.reset();
  }
  if (purpose == Purpose::after_dumps) {
    tree_.restart_measuring(snapshot.time);
    return mesh_.excuse_writes(tree_);
  }
  if (exited_at_ && snapshot.time < *exited_at_ + kLeftoverWindow)
    return look_again_by(*exited_at_ + kLeftoverWindow);
  report_activity(snapshot, blocked);
  // The clock of a stall runs from the first still look, however seldom regular looks are.
  still_looks_ = sent_.has_news || any_of(sent_.processes, &ProcessView::busy)
                     ? 0
                     : std::min(still_looks_ + 1, kLooksToShowWork);
  if (still_looks_ > 0 && still_looks_ < kLooksToShowWork) look_again_by(monotonic_now() + kShortestPeriod);
}

void TaskWatch::look_again_by(Time time) { next_sample_ = std::min(next_sample_.value_or(kNever), time); }

void TaskWatch::look_for_missing_hook(const Snapshot& snapshot) {
  for (const auto& [pid, member] : tree_.members()) {
    const ProcessStat& stat = member.seen.stat;
    const bool has_started = snapshot.uptime - stat.started > 1s && (stat.state == 'S' || stat.cpu > 500ms);
    const Member* parent = tree_.find(stat.parent);
    if (stat.name.starts_with("python") && !member.python && has_started && !member.is_beside &&
        !member.seen.identity.is_python_helper && (parent == nullptr || !parent->python))
      reach(Kind::lacks_hook);
  }
}

void TaskWatch::on_growth(const std::optional<std::string>& text) {
  text ? lines_.read_elsewhere(*text) : tally_.note_unreadable_growth();
}

void TaskWatch::on_paused() {
  for (auto& entry : tree_.members()) entry.second.was_paused = true;
  // The next look cannot tell whether the main thread has run, so it must not be the one that decides.
  look_again_by(monotonic_now() + kShortestPeriod);
}

void TaskWatch::report_activity(const Snapshot& snapshot, bool blocked) {
  if (snapshot.is_close && !blocked) task_.drain();  // Whatever the snapshot has counted must have been read.
  const Printed printed = lines_.take_printed();
  tree_.judge(snapshot.time, printed.repeated_bytes);
  const OutputTally::News news = tally_.review(tree_, printed, snapshot.time);
  repeated_bytes_ += news == OutputTally::News::own ? printed.repeated_bytes : printed.bytes;
  if (news == OutputTally::News::chatter) chattered_at_ = snapshot.time;
  Activity activity = sent_;
  activity.task = order_.task;
  activity.processes = tree_.views();
  activity.after_exit = exited_at_.has_value();
  activity.talking = printed.anything || blocked;
  activity.has_news = news == OutputTally::News::own || blocked;
  activity.chatters = news == OutputTally::News::chatter;
  // The lines before the first look after the exit were the command's, and not a leftover's.
  activity.repeating = printed.news == Repeats::News::repeat && activity.after_exit == sent_.after_exit;
  activity.beating = std::exchange(beat_, false);
  activity.mesh_lines = mesh_lines_;
  if (snapshot.is_close) look_at_open_files(activity);
  for (ProcessView& view : activity.processes) {
    // On a crowded host, a leftover that is just starting may have got no CPU yet.
    if (activity.after_exit && !sent_.after_exit && tree_.find(view.pid)->seen.stat.state == 'R' &&
        !view.is_monitor)
      view.busy = true;
  }
  mesh_.review(tree_, activity.processes);
  if (activity != sent_) task_.report(sent_ = std::move(activity));
}

void TaskWatch::look_at_open_files(Activity& activity) {
  activity.listening = activity.connected = false;
  const auto is_meeting = [&](int port) { return has(order_.meeting_ports, port); };
  for (ProcessView& view : activity.processes) {
    const ProcessSnapshot& process = tree_.find(view.pid)->seen;
    note_devices(process.stat, process.open.accelerators);
    for (const std::string& path : process.open.writing) files_.add_lead(path);
    for (const std::string& path : view.name == "tee" ? process.open.writing : process.open.consoles)
      files_.add_console(path);
    for (const auto& [inode, socket] : process.sockets) {
      if (socket.listening && (is_meeting(socket.local_port) || socket.local_port == order_.own_port)) {
        activity.listening = view.engaged = true;
        activity.listening_port = socket.local_port;
      }
      if (socket.established && is_meeting(socket.remote_port)) activity.connected = view.engaged = true;
      if (socket.established && socket.remote_port == order_.tpu_port && lacks_device())
        task_.report(opened_ = {order_.task, "tpu"});
    }
  }
}

void TaskWatch::note_devices(const ProcessStat& process, const Strings& files) {
  if (process.name == "nvidia-smi" || order_.is_service) return;  // It opens every GPU, only to look.
  const size_t before = opened_.files.size();
  for (const std::string& path : files) {
    if (!has(opened_.files, path)) opened_.files.push_back(path);
  }
  if (opened_.files.size() == before) return;
  opened_.task = order_.task;
  opened_.device = accelerators().kind_of(opened_.files[0]);
  task_.report(opened_);
}

void TaskWatch::add_to(TaskAnswer& answer) {
  const Bar bar = find_bar(answer.tail).value_or(Bar{});
  answer.step = step_.empty() ? bar.step : step_;
  answer.time_left = bar.time_left;
  answer.repeated_bytes = repeated_bytes_;
  answer.chatter_age = monotonic_now() - chattered_at_;
  answer.repeated_line = trim(printable(plain_text(lines_.repeated_line())));
  for (const auto& [pid, member] : tree_.members()) {
    answer.memory_bytes += member.seen.memory_bytes;
    answer.cpu_percent += member.cpu_percent;
    answer.dumping_core = answer.dumping_core || member.seen.dumps_core;
  }
}

}  // namespace tpurun::agent
