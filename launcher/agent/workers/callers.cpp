#include "launcher/agent/workers/callers.h"

#include <sys/socket.h>

#include <array>

#include "base/local_socket.h"
#include "runtime/rendezvous/framing.h"
#include "runtime/wire.h"

namespace tpurun::agent {
namespace {

constexpr size_t kMostLines = 4096;

}  // namespace

void Callers::watch(Poller& poller) {
  poller.on(listener_.get(), POLLIN, [this] { accept_all(); });
  for (auto& [caller, line] : lines_) {
    flush(line);
    poller.on(line.socket.get(), line.out.empty() ? POLLIN : POLLIN | POLLOUT,
              [this, id = caller] { read(id); });
  }
}

void Callers::catch_up() {
  accept_all();
  for (auto line = lines_.begin(); line != lines_.end();) read((line++)->first);
}

void Callers::accept_all() {
  for (size_t i = 0; i < kMostLines; ++i) {
    Fd socket = accept_local(listener_.get(), SOCK_NONBLOCK);
    if (!socket) return;
    if (lines_.size() < kMostLines) lines_[++last_caller_].socket = std::move(socket);
  }
}

void Callers::read(int caller) {
  const auto found = lines_.find(caller);
  if (found == lines_.end()) return;
  Line& line = found->second;
  bool open = true;
  for (int i = 0; i < 64 && open; ++i) {
    std::array<char, 65536> buffer;
    const ssize_t count = recv(line.socket.get(), buffer.data(), buffer.size(), 0);
    if (count < 0 && errno == EAGAIN) return;
    open = count > 0;
    line.in.append(buffer.data(), static_cast<size_t>(std::max<ssize_t>(count, 0)));
    while (std::optional<Strings> fields =
               open ? wire::unpack(line.in, 2 * wire::kLargestValue) : std::nullopt) {
      open = !fields->empty();
      if (open) report_(Called{task_, caller, std::move(*fields)});
    }
  }
  if (open) return;
  lines_.erase(found);
  report_(Called{task_, caller});
}

void Callers::pass_on(const Reply& reply) {
  if (const auto line = lines_.find(reply.line); line != lines_.end()) {
    line->second.out += wire::pack(reply.fields);
    flush(line->second);
  }
}

void Callers::flush(Line& line) {
  if (line.out.empty()) return;
  const ssize_t count = send(line.socket.get(), line.out.data(), line.out.size(), MSG_NOSIGNAL);
  if (count >= 0 || errno != EAGAIN)
    line.out.erase(0, count >= 0 ? static_cast<size_t>(count) : std::string::npos);
}

}  // namespace tpurun::agent
