#include "launcher/record/ownership.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/local_socket.h"
#include "base/owner_lock.h"
#include "launcher/record/journal.h"
#include "launcher/record/run_directory.h"

namespace tpurun {
namespace {

/// A caller sends its request as soon as it has connected.
constexpr Duration kRequestTimeout = 200ms;

/// Only those who can look into the folder can tell the name, so no other user can take it first.
std::string socket_name(const std::string& folder) {
  struct stat status{};
  stat((folder + run_file::kOwner).c_str(), &status);
  return fmt::format("tpurun/owner/{}.{}.{}", status.st_ino, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

bool is_readable_within(const Fd& socket, Duration timeout) {
  pollfd wanted{socket.get(), POLLIN, 0};
  return poll(&wanted, 1, static_cast<int>(timeout.count())) > 0;
}

}  // namespace

Ownership::Ownership(const std::string& folder)
    : Ownership(folder, take_owner_lock(folder + run_file::kOwner)) {}

Ownership::Ownership(const std::string& folder, Fd lock) : lock_(std::move(lock)) {
  if (!lock_) return;
  listener_ = bind_local(socket_name(folder), SOCK_STREAM | SOCK_NONBLOCK);
  listen(listener_.get(), SOMAXCONN);
}

Fd Ownership::pass_on() {
  listener_.reset();
  callers_.clear();
  return std::move(lock_);
}

std::vector<RunRequest> Ownership::take_requests() {
  std::vector<RunRequest> requests;
  while (Fd caller = accept_local(listener_.get(), SOCK_NONBLOCK)) {
    RunRequest request{};
    if (!is_readable_within(caller, kRequestTimeout) || recv(caller.get(), &request, 1, 0) != 1) continue;
    requests.push_back(request);
    callers_.emplace(request, std::move(caller));
  }
  return requests;
}

void Ownership::answer(RunRequest request, std::string_view reply) {
  // The reply goes as a file, so that a caller who does not read cannot hold the owner up.
  const Fd file = is_asked(request) ? make_memory_file(reply) : Fd();
  while (const auto caller = callers_.extract(request))
    send_descriptors(caller.mapped().get(), file.get(), file.get());
}

bool has_owner(const std::string& folder) { return is_held(folder + run_file::kOwner); }

RequestCall::RequestCall(const std::string& folder, RunRequest request)
    : socket_(connect_local(socket_name(folder), SOCK_STREAM | SOCK_NONBLOCK)) {
  if (!socket_) signal_earlier_release(folder, request);
  if (!peer_is_same_user(socket_.get()) || send(socket_.get(), &request, 1, MSG_NOSIGNAL) != 1)
    socket_.reset();
}

std::optional<std::string> RequestCall::await(Duration timeout) {
  if (!socket_ || !is_readable_within(socket_, timeout)) return std::nullopt;
  const auto files = receive_descriptors(Fd(std::move(socket_)).get());
  if (!files) return std::nullopt;
  return read_at(files->first.get(), 0, size_of_file(files->first.get()));
}

}  // namespace tpurun
