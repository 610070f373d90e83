#include "launcher/agent/watch/pythons.h"

#include <sys/syscall.h>

#include <csignal>

#include "launcher/agent/watch/spy.h"
#include "launcher/agent/watch/testimony.h"
#include "runtime/wire.h"

namespace tpurun::agent {
namespace {

constexpr size_t kLongestDump = 65536;

/// To the main thread, where Python runs its handlers. A process that does not catch the signal would die.
bool signal_if_caught(const ProcessStat& process, int signal) {
  return catches_signal(process.pid, signal) && syscall(SYS_tgkill, process.pid, process.pid, signal) == 0;
}

std::string dump_link(pid_t pid, int fd) { return read_link(proc_path(pid, "fd/" + std::to_string(fd))); }

}  // namespace

void Pythons::on_start(pid_t pid, std::string_view details) {
  const auto fields = words(details);
  if (fields.size() != 2) return;
  // Whoever sends it a signal has yet to be started and waited for.
  for (auto above = read_process(pid); above && above->pid != keeper_ && above->pid > 1;
       above = read_process(above->parent)) {
    Member& ancestor = admit(tree_, above->pid);
    ancestor.seen.stat.reaped_faults = above->reaped_faults;
    ancestor.reaped_earlier.fill(above->reaped_faults);
  }
  Member& member = admit(tree_, pid);
  const auto fd = number_in<int>(fields[0], -1);
  const bool under_python = any_of(tree_.members(), [&](const auto& entry) {
    return entry.first != pid && entry.second.python &&
           (tree_.descends(pid, entry.first) || is_below(pid, entry.first));
  });
  member.python = {fd, dump_link(pid, fd), number_in<uint64_t>(fields[1]), !under_python,
                   is_in_background(pid)};
  // By the order of the messages, since start times are too coarse. In `python a.py | python b.py`,
  // the second does not come after the first.
  const bool reads_last = read_link(proc_path(pid, "fd/0")) == "pipe:[" + std::to_string(last_stdout_) + "]";
  if (under_python || reads_last) return;
  last_pid_ = pid;
  last_stdout_ = member.python->stdout_pipe;
  last_ancestry_ = read_ancestry(pid, keeper_);
  piped_crash_.clear();
  silent_death_.reset();
}

void Pythons::note_end(const Member& member, const std::string& error, bool piped) {
  if (!member.python || member.pid() != last_pid_) return;
  const uint64_t pipe = member.python->stdout_pipe;
  last_is_piped_ = piped && pipe != 0 && !has(own_pipes_, pipe) && !member.python->has_lost_reader;
  if (last_is_piped_) piped_crash_ = error;
  last_end_ = time_since_boot();
}

PythonEnded Pythons::on_ended(pid_t pid, std::string_view details) {
  const auto fields = split(details, ' ');
  const std::string_view flags = fields.size() > 1 ? fields[1] : "";
  PythonEnded ended{.pid = pid,
                    .crashed = contains(flags, "c"),
                    .code = static_cast<int>(number_in(fields[0]) & 255),
                    .relays = contains(flags, "r")};
  if (ended.code != 0 && fields.size() > 2) ended.error = details.substr(fields[0].size() + flags.size() + 2);
  Member& member = admit(tree_, pid);
  if (!member.python) member.python.emplace();
  member.python->ended_with = ended.code;
  member.python->has_crashed = ended.crashed;
  // That is how a script ends a Python with `| head`, or by killing the end of its pipeline.
  member.python->has_lost_reader = ended.error.starts_with("BrokenPipeError") && contains(flags, "p");
  ended.in_background =
      member.python->is_in_background && member.python->top_level && !member.has_had_sigterm;
  ended.is_handled = ended.code != 0 && pid == last_pid_ && is_failure_handled(last_ancestry_);
  note_end(member, ended.error, contains(flags, "p"));
  return ended;
}

std::optional<PythonEnded> Pythons::on_vanished(const Member& member, std::string_view tail,
                                                bool out_of_memory) {
  const size_t fatal = tail.rfind("Fatal Python error");
  if (fatal == std::string_view::npos && !out_of_memory) {
    // A script often ends its helpers in the background so.
    if (member.pid() != last_pid_ || !member.python || member.python->is_in_background) return std::nullopt;
    silent_death_ = {
        .pid = member.pid(), .crashed = true, .code = 128 + SIGKILL, .error = "killed by a signal"};
    note_end(member, silent_death_->error, true);
    return std::nullopt;
  }
  const std::string error(out_of_memory ? "killed for lack of memory"
                                        : tail.substr(fatal, tail.find('\n', fatal) - fatal));
  int signal = out_of_memory ? SIGKILL : SIGABRT;
  if (contains(error, "Segmentation")) signal = SIGSEGV;
  if (contains(error, "Bus")) signal = SIGBUS;
  note_end(member, error, true);
  return PythonEnded{.pid = member.pid(), .crashed = true, .code = 128 + signal, .error = error};
}

std::optional<PythonEnded> Pythons::on_exit(pid_t pid, Status status) {
  // With these a Python ends whose reader has gone, as in `python ... | head`.
  constexpr int kCannotFlush = 120;
  if (status.ok() || status.code == kCannotFlush || status.signal == SIGPIPE || pid != last_pid_)
    return std::nullopt;
  piped_crash_ = status.signal != 0 ? "killed by " + signal_name(status.signal)
                                    : "SystemExit(" + std::to_string(status.code) + ")";
  last_end_ = time_since_boot();
  return PythonEnded{
      .pid = pid, .crashed = status.signal != 0, .code = status.as_exit_code(), .error = piped_crash_};
}

std::string Pythons::piped_crash() const {
  const bool is_last = !piped_crash_.empty() && tree_.latest_start() <= last_end_;
  return is_last && is_failure_hidden(last_ancestry_) ? piped_crash_ : "";
}

bool Pythons::request_stacks(const std::vector<ProcessStack>& processes) {
  stacks_.clear();
  for (const ProcessStack& process : processes) {
    const pid_t pid = process.pid;
    if (!process.threads.empty() || process.state != 'S' || tree_.find(pid) == nullptr) continue;
    const Member& member = *tree_.find(pid);
    if (!member.python) continue;
    // If the program has closed the hook's descriptor, a dump would land in whichever file has its number
    // now.
    const std::string link = dump_link(pid, member.python->dump_fd);
    if (link.starts_with("socket:") && link == member.python->dump_link &&
        signal_if_caught(member.seen.stat, wire::kDumpStacks))
      stacks_[pid];
  }
  return !stacks_.empty();
}

void Pythons::on_stack_piece(const Datagram& piece) {
  const auto stack = stacks_.find(piece.pid);
  if (stack == stacks_.end()) return;
  if (stack->second.size() > kLongestDump)
    stack->second.erase(0, kLongestDump / 2);  // The main thread comes last.
  stack->second += piece.bytes;
  last_piece_ = monotonic_now();
}

bool Pythons::stacks_complete() const {
  return stacks_.empty() || (monotonic_now() - last_piece_ > 100ms &&
                             all_of(stacks_, [](const auto& stack) { return stack.second.ends_with('\n'); }));
}

void Pythons::add_dumps(std::vector<ProcessStack>& processes) {
  for (ProcessStack& process : processes) {
    if (!stacks_.contains(process.pid)) continue;
    process.threads = parse_faulthandler(stacks_[process.pid]);
    if (!process.threads.empty()) process.trouble.clear();
  }
  stacks_.clear();
}

std::vector<ProcessStack> Pythons::list_processes() const {
  std::vector<ProcessStack> processes;
  for (const ProcessView& view : tree_.views()) {
    const Member& member = *tree_.find(view.pid);
    const char state = view.disk_wait ? 'D' : 'S';
    processes.push_back(
        {.pid = view.pid,
         .parent = view.parent,
         .name = view.name,
         .state = view.suspended ? 'T' : state,
         .wait_channel = member.seen.wait_channel,
         .wait = view.wait,
         .is_python = member.python || view.name.starts_with("python"),
         .is_busy = view.busy,
         .polls = view.polls,
         .has_accelerator = !member.seen.open.accelerators.empty(),
         .is_beside = member.is_beside,
         .main_rested_for =
             monotonic_now() - std::max(member.main_ran_at, member.seen.main.cpu ? Time{} : member.measured),
         .others_quiet_for = monotonic_now() - member.others_wrote_at,
         .memory_bytes = member.seen.memory_bytes,
         .all_bytes = member.total.bytes});
    for (const auto& entry : member.seen.sockets) processes.back().all_bytes += entry.second.bytes;
  }
  return processes;
}

void Pythons::nudge(bool release) {
  for (auto& [pid, member] : tree_.members()) {
    if (!member.python || !member.python->ended_with) continue;
    member.is_disturbed = signal_if_caught(member.seen.stat, release ? wire::kLetGo : wire::kTellHolder);
  }
}

void Pythons::on_state(pid_t pid, std::string_view verb, std::string_view details) {
  std::optional<PythonState>& python = admit(tree_, pid).python;
  if (!python) return;
  if (verb == "entered" || verb == "left") python->in_rendezvous = verb == "entered";
  if (verb == "meshing") python->mesh = PythonState::Mesh::entered;
  if (verb == "meshed") python->mesh = PythonState::Mesh::returned;
  if (verb == "task" || verb == "rest") python->rests_in_pool = verb == "rest";
  if (verb == "task" || verb == "rest") python->has_pool_task = verb == "task";
  if (verb == "rest" && details == "returned") ++python->pool_tasks_returned;
  if (verb == "exec") python.reset();
}

}  // namespace tpurun::agent
