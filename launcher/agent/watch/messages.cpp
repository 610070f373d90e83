// What a task's processes say to the agent; runtime/wire.h has the words.
#include <sys/socket.h>

#include "launcher/agent/watch/accelerators.h"
#include "launcher/agent/watch/task_watch.h"
#include "launcher/protocol/programs.h"
#include "runtime/wire.h"

namespace tpurun::agent {
namespace {

using Kind = Milestone::Kind;

/// Takes what stands before the first `separator` off `text`.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

}  // namespace

void TaskWatch::read_messages() {
  if (std::exchange(reading_, true)) return;  // A message makes the task drain its pipes, which leads here.
  for (int i = 0; i < 4096; ++i) {
    const std::optional<Datagram> datagram = control_.receive();
    if (!datagram) break;
    if (!datagram->bytes.starts_with('\0')) {
      pythons_.on_stack_piece(*datagram);
      continue;
    }
    std::string_view text = std::string_view(datagram->bytes).substr(1);
    const std::string_view verb = take_until(text, ' ');
    on_message(*datagram, verb, text);
  }
  reading_ = false;
}

void TaskWatch::on_message(const Datagram& datagram, std::string_view verb, std::string_view details) {
  const pid_t pid = datagram.pid;
  if (programs::is_one_of(verb, {"entered", "left", "meshing", "meshed", "task", "rest", "exec"}))
    pythons_.on_state(pid, verb, details);
  if (verb == "entered" || verb == "left")
    reach(verb == "entered" ? Kind::entered_rendezvous : Kind::left_rendezvous);
  if (programs::is_one_of(verb, {"member", "group", "failing", "exec", "capturing", "captured"}))
    on_collectives(pid, verb, details, [this, datagram] { control_.acknowledge(datagram); });
  if (verb == "meshing" || (verb == "rest" && details == "returned"))
    files_.note_finish(pid, monotonic_now() - began_);
  if (verb == "meshed" || verb == "task") files_.forget_finish(pid);
  if (verb == "meshed") files_.forget_finish(task_.keeper);
  if (verb == "heartbeat") beat_ = true;
  if (verb == "heartbeat" || verb == "stepped") reach(Kind::stepped);
  if (verb == "warmth") task_.report(Warmth{order_.task, printable(std::string(details))});
  if (verb == "absent")
    on_absent_file(std::string(details), [this, datagram] { control_.acknowledge(datagram); });
  if (verb == "heartbeat" && !details.empty()) step_ = details.substr(0, 40);
  if (verb == "done") {
    // tpurun-ctl speaks for whatever has called it.
    testimony_.on_done(details == "caller" ? stat_of(pid).parent : pid);
    reach(Kind::said_done);
    control_.acknowledge(datagram);
  }
  if (verb == "sigterm" && !stopped_) testimony_.on_sigterm(pid, number_in<int>(details));
  if (verb == "torch") reach(Kind::imported_torch);
  if (verb == "standalone") reach(Kind::stands_alone);
  if (verb == "mesh" || verb == "meshing") reach(Kind::uses_mesh);
  if (verb == "deaf" || verb == "hearing") deaf_ = verb == "deaf";
  if (deaf_ && stopped_) reach(Kind::ignores_stop);
  if (verb == "abandoned") files_.add_abandoned(std::string(details));
  if (verb == "stump") files_.add_stump(details);
  if (verb == "appended") files_.add_appended(std::string(details));
  if (verb == "saving" || verb == "whole") files_.add_save_call(verb == "whole", details);
  if (verb == "orbax" && files_.is_in_checkpoints(std::string(details))) reach(Kind::needs_shared_disk);
  if (verb == "console") files_.add_console(std::string(details));
  if (verb == "saved") files_.add_saved(std::string(details));
  if (verb == "start") on_python_start(pid, details);
  if ((verb == "ended" || verb == "backend") && !accelerators().empty())
    note_devices(admit(tree_, pid).seen.stat, read_open_files(pid).accelerators);
  if (const auto fields = words(details); verb == "backend" && fields.size() == 2)
    task_.report(Backend{order_.task, std::string(fields[0]), number_in<int>(fields[1])});
  if (verb == "ended") on_python_end(datagram, details);
  if (verb == "child") report_child(details);
  if (verb == "pool") report_pool(pid, details);
  if (verb == "held") {
    admit(tree_, pid).is_disturbed = true;
    const bool is_untimed = take_until(details, ' ') == "untimed";
    task_.report(Held{order_.task, is_untimed, std::string(details)});
  }
}

void TaskWatch::on_python_start(pid_t pid, std::string_view details) {
  pythons_.on_start(pid, details);
  const Member* python = tree_.find(pid);
  if (python != nullptr && python->python && python->python->top_level) files_.forget_finish(-pid_);
  for (const auto& [other, member] : tree_.members()) {
    if (programs::is_wrapper(member.seen.stat.name) && tree_.descends(pid, other) && !stopped_ &&
        !order_.is_service)
      testimony_.watch_sigterm(other);
  }
}

void TaskWatch::on_python_end(const Datagram& datagram, std::string_view details) {
  const pid_t pid = datagram.pid;
  const PythonEnded ended = pythons_.on_ended(pid, details);
  report_end(ended);
  const PythonState python = admit(tree_, pid).python.value_or(PythonState{});
  // A script's next Python shows that the last one was not the end.
  if (ended.code == 0)
    files_.note_finish(python.top_level && !python.is_in_background ? -pid_ : pid, monotonic_now() - began_);
  if (ended.code == 0 && pid != pid_ && pythons_.hides_status(pid) && testimony_.done_of(pid) == Done::no) {
    tracer_.await_end(pid, [this, pid](Status status) {
      if (const auto failure = pythons_.on_exit(pid, status)) report_end(*failure);
    });
  }
  if (!datagram.address.empty()) control_.acknowledge(datagram);
}

void TaskWatch::report_end(PythonEnded ended) {
  const Member* member = tree_.find(ended.pid);
  if (member != nullptr) testimony_.on_python_ended(*member, ended.code);
  // Data loaders and pools come and go all the time.
  const bool routine = ended.code == 0 && member != nullptr && member->python && !member->python->top_level;
  const bool has_lost_reader = member != nullptr && member->python && member->python->has_lost_reader;
  if (stopped_ || routine || (has_lost_reader && ended.in_background)) return;
  ended.task = order_.task;
  ended.own = ended.pid == pid_;
  ended.done = testimony_.done_of(ended.pid);
  if (ended.code != 0) ended.tail = task_.tail();
  task_.report(std::move(ended));
}

void TaskWatch::report_child(std::string_view details) {
  const auto fields = words(details);
  if (fields.size() != 3 || stopped_) return;
  const pid_t pid = number_in<int>(fields[0]);
  const int code = number_in<int>(fields[2]);
  const Status status = code < 0 ? Status{.signal = -(code % 128)} : Status{.code = code & 255};
  if (!status.ok())
    task_.report(ChildFailed{order_.task, pid, number_in<int>(fields[1]), status, task_.tail(),
                             testimony_.done_of(pid)});
}

void TaskWatch::report_pool(pid_t pid, std::string_view details) {
  if (stopped_) return;
  has_failed_pool_ = true;
  PoolFailed failed{.task = order_.task, .pid = pid, .is_awaited = take_until(details, ' ') == "awaited"};
  failed.error = take_until(details, '\0');
  failed.traceback = details;
  task_.report(std::move(failed));
}

ControlSocket::ControlSocket()
    : name_("tpurun/task/" + random_word(16)),
      socket_(bind_local(name_, SOCK_DGRAM | SOCK_NONBLOCK)),
      listener_(bind_local(name_ + wire::kLineSuffix, SOCK_STREAM | SOCK_NONBLOCK)) {
  const int on = 1;
  if (!socket_ || !listener_ || listen(listener_.get(), SOMAXCONN) != 0 ||
      setsockopt(socket_.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on) != 0)
    throw_errno("cannot make a socket");
}

std::optional<Datagram> ControlSocket::receive() {
  std::optional<Received> received = receive_with_sender(socket_.get());
  return received && received->uid != getuid() && received->uid != 0 ? Datagram{} : received;
}

}  // namespace tpurun::agent
