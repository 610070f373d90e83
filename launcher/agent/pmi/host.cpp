#include <sys/socket.h>

#include <array>

#include "base/local_socket.h"
#include "launcher/agent/pmi/pmi.h"

namespace tpurun::agent {

MpiHost::MpiHost() {
  world_.on_init = [this] { mkdir(folder_.c_str(), 0700); };
}

MpiHost::~MpiHost() {
  if (world_.size > 0) remove_tree(folder_);
}

PmiSockets MpiHost::admit(const Variables& variables, const std::string& library_folder, int fd,
                          Strings& environment) {
  const Variable* mapping = find_by(variables, "TPURUN_PMI_MAPPING", &Variable::name);
  const Variable* size = find_by(variables, "PMI_SIZE", &Variable::name);
  if (mapping == nullptr || size == nullptr) return {};
  world_.size = number_in<int>(size->value, 1);
  world_.values["PMI_process_mapping"] = mapping->value;

  std::array<int, 2> ends{};
  const int on = 1;
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_errno("cannot make a socket");
  PmiSockets sockets{Fd(ends[0]), Fd(ends[1])};
  setsockopt(ends[0], SOL_SOCKET, SO_PASSCRED, &on, sizeof on);
  set_nonblocking(ends[0]);

  const auto is = [](std::string name) {
    return [prefix = std::move(name) + "="](const std::string& entry) { return entry.starts_with(prefix); };
  };
  for (const auto& [name, value] : {std::pair("PMI_FD", std::to_string(fd)),
                                    {"FLUX_PMI_LIBRARY_PATH", library_folder + "/libtpurun-pmi.so"}}) {
    std::erase_if(environment, is(name));
    environment.push_back(std::string(name).append("=").append(value));
  }
  // Ranks of Open MPI that are killed leave their shared memory behind.
  for (const char* name : {"OMPI_MCA_btl_vader_backing_directory", "OMPI_MCA_orte_tmpdir_base"}) {
    if (none_of(environment, is(name))) environment.push_back(std::string(name).append("=").append(folder_));
  }
  return sockets;
}

void PmiLine::watch(Poller& poller) {
  if (dialogue_.is_open() && poller.due(next_look_)) {
    poller.due(next_look_ = poller.now() + 200ms);
    catch_up();
  }
  if (socket_) poller.on(socket_.get(), POLLIN, [this] { read(); });
}

void PmiLine::catch_up() {
  // Looked at first, since it may finalize and exit at any moment.
  const ProcessStat speaker = speaker_;
  const bool is_there = dialogue_.is_open() && is_alive(speaker);
  read();
  if (!is_there && speaker.pid == speaker_.pid) dialogue_.abandon();
}

void PmiLine::read() {
  for (int i = 0; i < 64 && socket_; ++i) {
    const std::optional<Received> received = receive_with_sender(socket_.get());
    if (!received) return;
    if (received->bytes.empty()) return socket_.reset();
    if (received->pid != speaker_.pid)
      speaker_ = read_process(received->pid).value_or(ProcessStat{.pid = received->pid});
    say(dialogue_.feed(received->bytes));
  }
}

/// A rank reads each answer before it asks again, so there is always room for one.
void PmiLine::say(const std::string& answers) {
  if (socket_ && !answers.empty())
    send(socket_.get(), answers.data(), answers.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

}  // namespace tpurun::agent
