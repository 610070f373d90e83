#include "launcher/agent/watch/task_watch.h"

#include <algorithm>
#include <bit>
#include <csignal>
#include <utility>
#include "launcher/agent/watch/accelerators.h"

namespace tpurun::agent {
namespace {

using Kind = Milestone::Kind;

/// How long the processes that a command leaves are watched before they are first judged.
constexpr Duration kLeftoverWindow = 300ms;
constexpr Duration kReadyPoll = 50ms;

}  // namespace

TaskWatch::TaskWatch(const Start& order, WatchedTask task, ControlSocket control, Snapshot& snapshot,
                     JobFiles& files)
    : order_{.task = order.task,
             .is_service = order.is_service,
             .own_port = order.own_port,
             .meeting_ports = order.meeting_ports,
             .tpu_port = order.tpu_port},
      task_(std::move(task)),
      control_(std::move(control)),
      snapshot_(snapshot),
      files_(files),
      tree_(task_.keeper),
      lines_(order.awaited_line) {
  if (order.is_service && order.own_port != 0) next_sample_ = monotonic_now() + kReadyPoll;
}

void TaskWatch::reach(Kind kind) {
  if (reached_.insert(kind).second) task_.report(Milestone{order_.task, kind});
}

void TaskWatch::read_messages() {
  if (std::exchange(reading_, true)) return;  // A message makes the task drain its pipes, which leads here.
  for (int i = 0; i < 4096; ++i) {
    const std::optional<Datagram> datagram = control_.receive();
    if (!datagram) break;
    if (!datagram->text.starts_with('\0')) {
      pythons_.on_stack_piece(*datagram);
      continue;
    }
    const std::string_view text = std::string_view(datagram->text).substr(1);
    const std::string_view verb = text.substr(0, text.find(' '));
    on_message(datagram->pid, verb, text.substr(std::min(verb.size() + 1, text.size())));
  }
  reading_ = false;
}

void TaskWatch::on_message(pid_t pid, std::string_view verb, std::string_view details) {
  if (verb == "heartbeat") beat_ = true;
  if (verb == "heartbeat" && !details.empty()) step_ = details.substr(0, 40);
  if (verb == "done") reach(Kind::said_done);
  if (verb == "torch") reach(Kind::imported_torch);
  if (verb == "mesh") reach(Kind::uses_mesh);
  if (verb == "deaf" || verb == "hearing") deaf_ = verb == "deaf";
  if (deaf_ && stopped_) reach(Kind::ignores_stop);
  if (verb == "saved") files_.add_lead(std::string(details));
  if (verb == "start") {
    pythons_.on_start(pid, details);
    for (const char* fd : {"fd/1", "fd/2"}) {
      if (const std::string path = read_link(proc_path(pid, fd)); path.starts_with('/'))
        files_.add_console(path);
    }
  }
  if ((verb == "ended" || verb == "backend") && !accelerators().empty())
    note_devices(tree_.admit(pid).stat, read_open_files(pid).accelerators);
  if (const auto fields = words(details); verb == "backend" && fields.size() == 2)
    task_.report(
        Backend{order_.task, std::string(fields[0]), static_cast<int>(parse_integer(fields[1]).value_or(0))});
  if (verb == "ended") report_end(pythons_.on_ended(pid, details));
  if (verb == "child") report_child(details);
  if (verb == "exec") tree_.admit(pid).python.reset();
  if (verb == "held") {
    task_.report(Held{order_.task, details.starts_with("untimed"),
                      std::string(details.substr(details.find(' ') + 1))});
  }
  if (verb == "entered" || verb == "left") {
    if (auto& python = tree_.admit(pid).python) python->in_rendezvous = verb == "entered";
    reach(verb == "entered" ? Kind::entered_rendezvous : Kind::left_rendezvous);
  }
}

void TaskWatch::report_end(PythonEnded ended) {
  const Member* member = tree_.find(ended.pid);
  // Data loaders and pools come and go all the time.
  const bool routine = ended.code == 0 && member != nullptr && member->python && !member->python->top_level;
  if (stopped_ || routine) return;
  ended.task = order_.task;
  ended.own = ended.pid == pid_;
  if (ended.code != 0) ended.tail = task_.tail();
  task_.report(std::move(ended));
}

void TaskWatch::report_child(std::string_view details) {
  const auto fields = words(details);
  if (fields.size() != 3 || stopped_) return;
  const auto number = [&](size_t i) { return static_cast<int>(parse_integer(fields[i]).value_or(0)); };
  const Status status =
      number(2) < 0 ? Status{.signal = -(number(2) % 128)} : Status{.code = number(2) & 255};
  if (!status.ok()) task_.report(ChildFailed{order_.task, number(0), number(1), status, task_.tail()});
}

void TaskWatch::on_output(Stream stream, std::string_view bytes) {
  const LinesSeen seen = lines_.read(bytes, stream == Stream::err);
  talked_ = true;
  printed_ = printed_ || seen.ordinary;
  for (const std::string& fragment : seen.noise) task_.report(Noise{order_.task, fragment});
  if (seen.unserved_mpi && !order_.is_service)
    task_.report(
        MpiCalled{.task = order_.task, .kind = MpiCalled::Kind::unserved, .tail = std::string(bytes)});
  if (seen.awaited && !stopped_) reach(Kind::awaited);
  if (seen.ignores_stop && stopped_) reach(Kind::ignores_stop);
  mesh_.on_other_output(seen.ordinary ? 0 : bytes.size(), seen.ordinary);
  if (seen.mesh_lines == 0) return;
  reach(Kind::uses_mesh);
  snapshot_.refresh();
  tree_.update(snapshot_, [this] { read_messages(); });
  mesh_.on_lines(seen.mesh_lines, seen.ordinary, tree_);
  for (const auto& entry : tree_.members()) follow_leads(entry.first);
}

/// A training script is usually told on its command line where to save.
void TaskWatch::follow_leads(pid_t pid) {
  const std::string folder = read_link(proc_path(pid, "cwd"));
  const std::string command = read_file(proc_path(pid, "cmdline")).value_or("");
  if (!folder.empty()) files_.add_lead(folder);
  for (std::string_view word : split(command, '\0')) {
    word.remove_prefix(word.find('=') + 1);
    if (word.starts_with('/')) files_.add_lead(std::string(word));
    if (word.starts_with("../")) files_.add_lead(std::string(folder).append("/").append(word));
  }
}

void TaskWatch::update_tree() {
  tree_.update(snapshot_, [this] { read_messages(); });
  for (const Member& member : tree_.take_vanished_pythons()) {
    if (member.stat.pid == pid_ || stopped_) continue;  // The task's exit tells that one's story.
    if (auto ended = pythons_.on_vanished(member, task_.tail(), oom_.check() != OutOfMemory::no))
      report_end(*ended);
  }
}

void TaskWatch::on_exit(Exited& exited) {
  exited_ = true;
  if (!exited.stopped && exited.status.as_exit_code() == 128 + SIGKILL) exited.out_of_memory = oom_.check();
  if (!exited.stopped && !tree_.members().empty()) {
    snapshot_.refresh();
    update_tree();
    tree_.restart_measuring(snapshot_.time());
  }
  if (exited.status.ok() && !exited.stopped) exited.piped_crash = pythons_.piped_crash();
  if (!exited.piped_crash.empty()) exited.tail = task_.tail();
  next_sample_ = monotonic_now() + kLeftoverWindow;
}

void TaskWatch::on_orphan_exit(pid_t pid, Status status) {
  const auto leftover = working_leftovers_.find(pid);
  if (leftover == working_leftovers_.end() || status.ok() || stopped_) return;
  task_.report(LeftoverFailed{order_.task, leftover->second, status, task_.tail()});
}

void TaskWatch::on_stop() {
  if (deaf_) reach(Kind::ignores_stop);
  if (std::exchange(stopped_, true) || order_.is_service) return;
  for (const auto& entry : tree_.members()) {
    for (const std::string& path : read_open_files(entry.first).writing) files_.add_unfinished(path);
  }
}

void TaskWatch::sample(bool blocked, bool thorough) {
  const bool settled = exited_ && next_sample_ && snapshot_.time() >= *next_sample_;
  if (exited_ && !after_exit_ && !settled) return;
  next_sample_.reset();
  update_tree();
  if (order_.is_service) {
    if (order_.own_port == 0 || reached_.contains(Kind::awaited)) return;
    port_is_open(order_.own_port) ? reach(Kind::awaited) : void(next_sample_ = snapshot_.time() + kReadyPoll);
    return;
  }
  // A busy worker is looked at closely now and then, for its device and its place in the rendezvous.
  const bool closely = tree_.judge(
      snapshot_, thorough || exited_ || !mesh_.empty() || ++samples_ % (sent_.connected ? 32 : 4) == 0);
  Activity activity = sent_;
  activity.task = order_.task;
  activity.processes = tree_.views();
  activity.after_exit = after_exit_ = exited_;
  activity.talking = std::exchange(talked_, false) || blocked;
  activity.printing = std::exchange(printed_, false) || blocked;
  activity.beating = std::exchange(beat_, false);
  if (closely) look_at_open_files(activity);
  if (closely) look_for_mpi();
  for (ProcessView& view : activity.processes) {
    // On a crowded host, a leftover that is just starting may have got no CPU yet.
    if (settled && contains("RD", std::string(1, tree_.find(view.pid)->stat.state))) view.busy = true;
    for (const ProcessView& orphan :
         exited_ && (view.busy || view.engaged) ? activity.processes : std::vector<ProcessView>{}) {
      if (tree_.descends(view.pid, orphan.pid)) working_leftovers_[orphan.pid] = orphan.name;
    }
  }
  mesh_.review(tree_, activity.processes);
  if (activity != sent_) task_.report(sent_ = std::move(activity));
}

void TaskWatch::look_at_open_files(Activity& activity) {
  activity.listening = activity.connected = false;
  const auto is_meeting = [&](int port) { return std::ranges::count(order_.meeting_ports, port) > 0; };
  for (ProcessView& view : activity.processes) {
    const OpenFiles& open = tree_.find(view.pid)->open;
    note_devices(tree_.find(view.pid)->stat, open.accelerators);
    for (const std::string& path : open.writing) files_.add_lead(path);
    for (const std::string& path : view.name == "tee" ? open.writing : open.consoles)
      files_.add_console(path);
    for (const uint64_t inode : open.sockets) {
      const auto found = snapshot_.sockets().find(inode);
      if (found == snapshot_.sockets().end()) continue;
      const TcpSocket& socket = found->second;
      if (socket.listening && (is_meeting(socket.local_port) || socket.local_port == order_.own_port)) {
        activity.listening = view.engaged = true;
        activity.listening_port = socket.local_port;
      }
      if (!socket.listening && is_meeting(socket.remote_port)) activity.connected = view.engaged = true;
      if (!socket.listening && socket.remote_port == order_.tpu_port && lacks_device())
        task_.report(opened_ = {order_.task, "tpu"});
    }
  }
}

/// A process's mappings are long to read, so the looks become rarer and rarer.
void TaskWatch::look_for_mpi() {
  if (!std::has_single_bit(++close_looks_) || reached_.contains(Kind::loaded_mpi)) return;
  for (const auto& [pid, member] : tree_.members()) {
    if (member.python || member.stat.state == 'D') continue;  // Many packages link it, and never call it.
    const std::string mappings = read_file(proc_path(pid, "maps")).value_or("");
    if (contains(mappings, "/libmpi.so") || contains(mappings, "/libmpich.so"))
      return reach(Kind::loaded_mpi);
  }
}

void TaskWatch::note_devices(const ProcessStat& process, const Strings& files) {
  if (process.name == "nvidia-smi" || order_.is_service) return;  // It opens every GPU, only to look.
  const size_t before = opened_.files.size();
  for (const std::string& path : files) {
    if (std::ranges::count(opened_.files, path) == 0) opened_.files.push_back(path);
  }
  if (opened_.files.size() == before) return;
  opened_.task = order_.task;
  opened_.device = accelerators().kind_of(opened_.files[0]);
  task_.report(opened_);
}

void TaskWatch::look_for_devices() {
  for (const ProcessStat& process : snapshot_.tree_of(task_.keeper))
    note_devices(process, read_open_files(process.pid).accelerators);
}

void TaskWatch::add_status(TaskAnswer& answer) {
  answer.step = step_;
  for (const auto& [pid, member] : tree_.members()) {
    const std::string resident = proc_field(read_file(proc_path(pid, "status")).value_or(""), "VmRSS");
    answer.memory_bytes += 1024 * parse_integer(resident.substr(0, resident.find(' '))).value_or(0);
    answer.cpu_percent += member.cpu_percent;
  }
}

bool TaskWatch::dumping_core() {
  return std::ranges::any_of(tree_.members(), [](const auto& entry) {
    return proc_field(read_file(proc_path(entry.first, "status")).value_or(""), "CoreDumping") == "1";
  });
}

std::vector<ProcessStack> TaskWatch::take_stacks() {
  // Dumping them was work, but not the job's.
  update_tree();
  tree_.restart_measuring(snapshot_.time());
  mesh_.excuse_writes(tree_);
  return pythons_.take_stacks();
}

}  // namespace tpurun::agent
