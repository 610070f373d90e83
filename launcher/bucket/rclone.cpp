#include "launcher/bucket/rclone.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <csignal>
#include <filesystem>
#include <mutex>
#include <nlohmann/json.hpp>
#include <set>

#include "launcher/bucket/replies.h"

namespace tpurun::bucket {
namespace {

using nlohmann::json;

constexpr Duration kStartTimeout = 30s, kBetweenLooks = 50ms, kBetweenCounts = 500ms, kLastWait = 1s;

std::mutex running_mutex;
std::set<pid_t> running;

bool is_readable(int fd, Duration timeout) {
  pollfd wish{fd, POLLIN, 0};
  return poll(&wish, 1, static_cast<int>(timeout.count())) > 0;
}

/// Under HTTP/1.0 the reply ends with the connection.
json read_reply(int socket) {
  const std::string reply = read_all(socket, size_t{1} << 30).value_or("");
  return json::parse(reply.substr(std::min(reply.find("\r\n\r\n"), reply.size())), nullptr, false);
}

}  // namespace

bool is_rclone(pid_t pid) {
  const std::scoped_lock lock(running_mutex);
  return running.contains(pid);
}

Rclone::Rclone(const Launch& launch, Watch watch) : patience_(launch.patience), watch_(std::move(watch)) {
  std::string folder = std::filesystem::temp_directory_path() / "tpurun-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) throw_errno("cannot write " + folder);
  const AtScopeEnd remove_folder([&] { remove_tree(folder); });
  // A socket's path must be short.
  const Fd opened(open(folder.c_str(), O_PATH | O_CLOEXEC));
  const std::string path = path_of_descriptor(opened.get()) + "/socket";
  {
    const std::scoped_lock lock(running_mutex);
    const Strings command{launch.program, "rcd", "--rc-no-auth", "--rc-addr", "unix://" + path};
    running.insert(child_.emplace(command, false, launch.environment).pid());
  }
  Child& child = *child_;
  std::string said;
  for (const Time end = monotonic_now() + kStartTimeout; !child.exit_code() && monotonic_now() < end;) {
    child.read_output(2ms, [&](std::string_view bytes, bool) { said += bytes; });
    socket_.reset(open(path.c_str(), O_PATH | O_CLOEXEC));
    if (socket_ && send("rc/noop", json::object())) return;
  }
  child.read_output(0ms, [&](std::string_view bytes, bool) { said += bytes; });
  const std::scoped_lock lock(running_mutex);
  running.erase(child.pid());
  throw Error(Problem::bucket,
              "rclone does not start: " + printable(std::string(trim(last_bytes(said, 300)))),
              "where tpurun carries none for a machine's architecture, put rclone 1.70 or later on its PATH");
}

Rclone::~Rclone() {
  if (!child_) return;
  // On SIGTERM it withdraws the parts of an unfinished upload, which a cloud would go on charging for.
  const pid_t pid = child_->pid();
  if (was_cut_) kill(pid, SIGTERM);
  for (const Time end = monotonic_now() + kLastWait;
       was_cut_ && !child_->exit_code() && monotonic_now() < end;)
    usleep(2000);
  child_.reset();
  const std::scoped_lock lock(running_mutex);
  running.erase(pid);
}

Fd Rclone::send(const std::string& command, const json& arguments) const {
  std::string body;
  try {
    body = arguments.dump();
  } catch (const json::exception&) {
    throw Error(Problem::bucket, "a bucket takes no name that is not UTF-8");
  }
  const std::string request =
      fmt::format("POST /{} HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{}",
                  command, body.size(), body);
  Fd line(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval limit{.tv_sec = 30};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(line.get(), SOL_SOCKET, option, &limit, sizeof limit);
  sockaddr_un address{.sun_family = AF_UNIX};
  path_of_descriptor(socket_.get()).copy(address.sun_path, sizeof address.sun_path - 1);
  if (connect(line.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::send(line.get(), request.data(), request.size(), MSG_NOSIGNAL) != std::ssize(request))
    line.reset();
  return line;
}

int64_t Rclone::count_moves() const {
  const json stats = read_reply(send("core/stats", {{"short", true}}).get());
  return stats.is_object() ? stats.value("bytes", int64_t{0}) + stats.value("listed", int64_t{0}) : 0;
}

void Rclone::pause(Duration length) const {
  for (const Time end = monotonic_now() + length; monotonic_now() < end; watch_(true))
    is_readable(-1, std::clamp<Duration>(end - monotonic_now(), 0ms, kBetweenLooks));
}

json Rclone::call(const std::string& command, const json& arguments) {
  watch_(false);
  const Fd line = send(command, arguments);
  bool has_reply = false;
  const AtScopeEnd note_cut([&] {
    if (!has_reply) was_cut_ = true;
  });
  int64_t moves = -1;
  for (Time moved_at = monotonic_now(), counted_at = moved_at;
       line && !is_readable(line.get(), kBetweenLooks);) {
    const Time now = monotonic_now();
    if (now >= counted_at + kBetweenCounts) {
      counted_at = now;
      if (const int64_t counted = count_moves(); std::exchange(moves, counted) != counted) moved_at = now;
    }
    watch_(moved_at == now);
    if (now > moved_at + patience_)
      throw Error(Problem::bucket_unreachable, "it has not answered for " + format_duration(patience_),
                  "check the network, and the endpoint");
  }
  json reply = read_reply(line.get());
  if (!reply.is_object()) throw Error(Problem::system, "rclone has ended before its work was done");
  has_reply = true;
  watch_(true);
  if (reply.contains("error")) throw error_of(reply.value("error", ""));
  return reply;
}

}  // namespace tpurun::bucket
