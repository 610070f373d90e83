#include "launcher/agent/pmi/line.h"

#include <sys/socket.h>

#include "base/local_socket.h"

namespace tpurun::agent {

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
  const std::optional<ProcessStat> now = dialogue_.is_open() ? read_process(speaker.pid) : std::nullopt;
  read();
  const bool is_there = now && !now->dead() && now->started == speaker.started;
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
