#include "launcher/agent/workers/task.h"
#include "launcher/agent/workers/shared_memory.h"

#include <sys/socket.h>

#include <csignal>
#include "launcher/agent/prepare/environment.h"

namespace tpurun::agent {
namespace {

constexpr size_t kTailBytes = size_t{32} * 1024;

constexpr Duration kWavePoll = 10ms;

uint64_t inode_of(int fd) {
  struct stat status{};
  return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

/// As the `tee` of `exec > >(tee log)` does.
bool reads_output_of(pid_t reader, pid_t writer) {
  const std::string input = read_link(proc_path(reader, "fd/0"));
  return input.starts_with("pipe:") &&
         (input == read_link(proc_path(writer, "fd/1")) || input == read_link(proc_path(writer, "fd/2")));
}

}  // namespace

Task::Task(TaskId id, const Program& program, std::function<void(Report)> report, Keeper keeper)
    : id_(id),
      report_(std::move(report)),
      program_name_(program.arguments.at(0)),
      keeper_(keeper.pid),
      news_(std::move(keeper.news)),
      out_(std::move(keeper.out), [this](std::string_view bytes) { on_output(Stream::out, bytes); }),
      err_(std::move(keeper.err), [this](std::string_view bytes) { on_output(Stream::err, bytes); }) {
  path_ = Environment(program.environment).get("PATH");
}

void Task::observe(const Start& order, ControlSocket control, Tracer& tracer, JobFiles& files) {
  log_size_ = order.log_size;
  callers_ = std::make_unique<Callers>(id_, control.take_listener(), report_);
  const auto drained_tail = [this] {
    drain();
    return tail();
  };
  watcher_ =
      std::make_unique<TaskWatch>(order, WatchedTask{keeper_, report_, drained_tail, [this] { drain(); }},
                                  std::move(control), tracer, files);
  watcher_->pythons().set_own_pipes(inode_of(out_.fd()), inode_of(err_.fd()));
}

void Task::serve_mpi(MpiWorld& world, Fd socket) {
  pmi_ = std::make_unique<PmiLine>(world, std::move(socket), [this](MpiCalled call) {
    const bool is_failure = call.kind > MpiCalled::Kind::barrier;
    if (is_failure && stopped_) return;
    if (is_failure) drain();
    if (is_failure && watcher_) call.done = watcher_->done_of_latest_program();
    call.task = id_;
    call.tail = is_failure ? tail() : "";
    report_(std::move(call));
  });
}

void Task::renew_lease(KeeperLease lease) const {
  if (news_) send(news_.get(), &lease, sizeof lease, MSG_NOSIGNAL);
}

void Task::release_mpi() {
  if (pmi_) pmi_->release();
}

void Task::watch(Poller& poller, const std::function<bool()>& has_room) {
  if (empty()) return;
  await_wave(poller);
  out_.watch(poller, has_room);
  err_.watch(poller, has_room);
  if (callers_) callers_->watch(poller);
  if (pmi_) pmi_->watch(poller);
  poller.on(news_.get(), POLLIN, [this] { read_news(); });
  if (watcher_) poller.on(watcher_->control_fd(), POLLIN, [this] { watcher_->read_messages(); });
}

void Task::pass_on(const Reply& reply) {
  if (callers_) callers_->pass_on(reply);
}

void Task::catch_up() {
  read_news();
  if (watcher_) watcher_->read_messages();
  if (!empty()) drain();
}

void Task::drain() {
  out_.drain();
  err_.drain();
}

void Task::on_output(Stream stream, std::string_view bytes) {
  if (tail_.size() > 2 * kTailBytes) tail_.erase(0, tail_.size() - kTailBytes);
  tail_ += last_bytes(bytes, kTailBytes);
  last_output_ = monotonic_now();
  report_(Output{id_, stream, std::string(bytes), std::exchange(log_size_, log_size_ + bytes.size())});
  if (watcher_) watcher_->on_output(stream, bytes);
}

std::string Task::tail() const { return std::string(last_bytes(tail_, kTailBytes)); }

void Task::read_news() {
  while (!empty()) {
    KeeperNews news{};
    const ssize_t count = recv(news_.get(), &news, sizeof news, 0);
    if (count < 0 && errno == EAGAIN) return;
    if (count < 0 && errno == ECONNRESET) continue;  // It has left a renewal unread, and its news follows.
    if (count != sizeof news) {
      // Without an exit, the keeper could not fork or was killed, which takes the command with it.
      if (!exited_) on_exit(exec_error_ != 0 ? Status{.code = 126} : Status{.signal = SIGKILL});
      if (watcher_) watcher_->read_messages();
      if (callers_) callers_->catch_up();
      if (pmi_) pmi_->catch_up();
      drain();
      news_.reset();
      report_(Emptied{id_});
    } else if (news.kind == KeeperNews::Kind::started) {
      pid_ = news.pid;
      if (watcher_) watcher_->on_started(pid_);
      report_(Started{id_, pid_});
    } else if (news.kind == KeeperNews::Kind::not_executed) {
      exec_error_ = news.value;
    } else if (news.pid == pid_ && !exited_) {
      on_exit(from_wait_status(news.value));
    } else if (watcher_ && exited_ && !news.was_dead_already) {
      watcher_->on_leftover_exit(news.pid, from_wait_status(news.value));
    }
  }
}

void Task::on_exit(Status status) {
  if (watcher_) watcher_->read_messages();
  if (pmi_) pmi_->catch_up();
  drain();
  exited_ = true;
  Exited exited{.task = id_, .status = status, .stopped = stopped_};
  if (exec_error_ != 0) {
    exited.start_error =
        program_name_ + ": " + (exec_error_ == ENOENT ? "command not found" : error_text(exec_error_));
  }
  if (status.code == 127) exited.path = path_;
  if (!status.ok() && !stopped_) exited.tail = tail();
  if (status.as_exit_code() == 128 + SIGBUS || contains(lower(exited.tail), "bus error"))
    exited.shared_memory = describe_shared_memory();
  if (watcher_) watcher_->on_exit(exited);
  report_(std::move(exited));
}

void Task::await_start() {
  pollfd news{news_.get(), POLLIN, 0};
  if (pid_ == 0 && !empty() && poll(&news, 1, 1000) > 0) read_news();
}

bool Task::begin_stop() {
  // An end that came first is the worker's own.
  read_news();
  if (watcher_) watcher_->read_messages();
  if (empty()) return false;
  stopped_ = true;
  if (watcher_) watcher_->on_stop();
  return true;
}

Candidates Task::candidates(const ProcessStats& tree, int signal) const {
  Candidates found;
  for (const ProcessStat& process : tree) {
    const pid_t pid = process.pid;
    if (process.dead()) continue;
    // PyTorch's data loaders catch SIGTERM only in order to die quietly.
    const bool catches = catches_signal(pid, signal) && process.name != "pt_data_worker";
    // One that is on its way out is awaited like a handler, and needs no signal.
    const bool is_leaving = signal == SIGTERM && watcher_ && watcher_->is_leaving(pid);
    const bool handles = catches || is_leaving;
    const bool has_had_it =
        is_leaving || terminated_.contains(pid) || (watcher_ && watcher_->has_had_sigterm(pid));
    found.push_back({pid, process.parent, handles, runs_shell(pid),
                     is_in_background(pid) || reads_output_of(pid, process.parent), has_had_it});
  }
  return found;
}

void Task::end_process(const ProcessStat& process, int signal) {
  if (watcher_) watcher_->on_signalling(process.pid, signal);
  before_signal(process, signal);
  signal_process(process, signal);
}

void Task::terminate(const ProcessStats& all) {
  if (begin_stop() && awaited_.empty()) send_next_wave(all);
}

void Task::send_next_wave(const ProcessStats& all) {
  const ProcessStats tree = descendants_of(keeper_, all);
  const Wave wave = next_wave(candidates(tree, SIGTERM));
  terminated_.insert(wave.recipients.begin(), wave.recipients.end());
  const std::set<pid_t> recipients(wave.recipients.begin(), wave.recipients.end());
  const auto is_paused = [&](const ProcessStat& process) { return has(wave.paused, process.pid); };
  for (const ProcessStat& process : tree) {
    if (is_paused(process)) signal_process(process, SIGSTOP);
  }
  for (const ProcessStat& process : tree) {
    if (recipients.contains(process.pid)) end_process(process, SIGTERM);
    // A recipient may have been stopped since the look.
    if ((process.is_stopped() || recipients.contains(process.pid)) && !is_paused(process))
      signal_process(process, SIGCONT);
    if (has(wave.awaited, process.pid)) awaited_.push_back(process);
  }
}

void Task::await_wave(Poller& poller) {
  if (awaited_.empty() || killing_ || !poller.due(next_wave_check_)) return;
  std::erase_if(awaited_, std::not_fn(is_alive));
  if (awaited_.empty()) send_next_wave(read_all_processes());
  poller.due(next_wave_check_ = poller.now() + kWavePoll);
}

void Task::kill(const ProcessStats& all) {
  if (!begin_stop()) return;
  killing_ = true;
  for (const ProcessStat& process : descendants_of(keeper_, all)) end_process(process, SIGKILL);
}

void Task::forward(int signal, const ProcessStats& all) const {
  if (empty()) return;
  const ProcessStats tree = descendants_of(keeper_, all);
  std::vector<pid_t> recipients = topmost_handlers(candidates(tree, signal));
  if (recipients.empty()) recipients = {pid_};
  for (const ProcessStat& process : tree) {
    if (has(recipients, process.pid)) signal_process(process, signal);
  }
}

}  // namespace tpurun::agent
