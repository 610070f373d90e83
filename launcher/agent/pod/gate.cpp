#include <arpa/inet.h>
#include <resolv.h>

#include <csignal>
#include <map>

#include "base/process.h"
#include "launcher/agent/link/uplink.h"
#include "launcher/agent/pod/pod.h"
#include "launcher/agent/work_queue.h"
#include "launcher/peer/connection.h"
#include "launcher/protocol/markers.h"

namespace tpurun::agent {
namespace {

using pods::Packet;

constexpr Duration kBetweenBeats = 250ms, kDialTimeout = 3s;
constexpr size_t kMostUnsent = size_t{1} << 20;

/// Only by DNS, since the agent is static, and getaddrinfo would load the image's libraries.
Strings look_up_addresses(const std::string& name) {
  Strings addresses;
  for (const auto& [type, family, size] : {std::tuple(ns_t_a, AF_INET, 4), {ns_t_aaaa, AF_INET6, 16}}) {
    std::array<unsigned char, 4096> answer{};
    ns_msg message{};
    const int length =
        addresses.empty() ? res_search(name.c_str(), ns_c_in, type, answer.data(), answer.size()) : -1;
    if (length < 0 || ns_initparse(answer.data(), std::min<int>(length, answer.size()), &message) != 0)
      continue;
    ns_rr record{};
    std::array<char, INET6_ADDRSTRLEN> text{};
    for (int i = 0; ns_parserr(&message, ns_s_an, i, &record) == 0; ++i) {
      if (record.type == type && record.rdlength == size)
        addresses.emplace_back(inet_ntop(family, record.rdata, text.data(), text.size()));
    }
  }
  return addresses;
}

class Gate {
 public:
  explicit Gate(int port) : port_(port) {}

  void run(Duration timeout) {
    for (Time next_beat{}; is_open_ && monotonic_now() < heard_at_ + timeout;) {
      Poller poller;
      if (poller.due(next_beat) && output_.empty()) {
        poller.due(next_beat = poller.now() + kBetweenBeats);
        post({});
      }
      looking_up_.watch(poller);
      for (auto entry = shells_.begin(); entry != shells_.end();)
        entry = watch(entry->first, entry->second, poller) ? std::next(entry) : shells_.erase(entry);
      if (const ssize_t count = output_.empty() ? 0 : write(STDOUT_FILENO, output_.data(), output_.size());
          count > 0)
        output_.erase(0, static_cast<size_t>(count));
      if (!output_.empty()) poller.on(STDOUT_FILENO, POLLOUT, [] {});
      if (output_.size() < kMostUnsent && std::exchange(is_full_, false)) poller.due(poller.now() + 1ms);
      poller.on(STDIN_FILENO, POLLIN, [this] { receive(); });
      poller.wait();
    }
  }

 private:
  struct Shell {
    std::string input;  ///< Until the door has answered.
    std::optional<peer::Dial> dial;
    peer::ConnectionPtr door;
    bool is_dropped = false;
  };

  void post(const Packet& packet) { output_ += pods::encode(packet); }

  /// False once it is over.
  bool watch(uint32_t id, Shell& shell, Poller& poller) {
    // One that is over must leave no handler with the poller.
    if (shell.is_dropped) return false;
    const bool is_ringing = shell.dial && !shell.door && !poller.due(shell.dial->heard_at() + kDialTimeout) &&
                            shell.dial->watch(poller);
    if (shell.door && output_.size() >= kMostUnsent) return is_full_ = true;
    if (shell.door) shell.door->watch(poller);
    if (shell.door ? shell.door->is_open() : is_ringing || !shell.dial) return true;
    post({Packet::Kind::close, id, shell.door ? "the connection to it has closed" : pods::kNoDoor});
    return false;
  }

  void dial(uint32_t id, const Strings& addresses) {
    Shell* shell = find_in(shells_, id);
    if (shell == nullptr) return;
    if (key_.empty()) key_ = file_text(pods::kKeyFile);
    shell->dial.emplace(addresses, port_, peer::lock_of(key_), key_,
                        [this, id, shell](const peer::ConnectionPtr& door, std::string_view) {
                          shell->door = door;
                          door->on_message = [this, id](std::string_view bytes) {
                            post({Packet::Kind::data, id, bytes});
                          };
                          if (!shell->input.empty()) door->post(std::exchange(shell->input, {}));
                        });
  }

  void take(const Packet& packet) {
    Shell* shell = find_in(shells_, packet.shell);
    if (packet.kind == Packet::Kind::key) key_ = packet.bytes;
    if (packet.kind == Packet::Kind::close && shell != nullptr) shell->is_dropped = true;
    if (packet.kind == Packet::Kind::data && shell != nullptr)
      shell->door ? shell->door->post(packet.bytes) : void(shell->input += packet.bytes);
    if (packet.kind != Packet::Kind::open) return;
    shells_[packet.shell];
    const Strings lines = strings_of(split(packet.bytes, '\n'));
    if (lines.size() > 1 && !lines[1].empty()) return dial(packet.shell, {lines[1]});
    // A pod that is ending and the one that replaces it have the same name for a while. Only the second
    // answers.
    looking_up_.run([name = lines[0]] { return look_up_addresses(name); },
                    [this, id = packet.shell](const Strings& found) { dial(id, found); });
  }

  void receive() {
    std::array<char, 65536> buffer;
    const ssize_t count = read(STDIN_FILENO, buffer.data(), buffer.size());
    is_open_ = count > 0 || (count < 0 && errno == EAGAIN);
    if (count <= 0) return;
    heard_at_ = monotonic_now();
    input_.append(buffer.data(), static_cast<size_t>(count));
    std::string_view rest = input_;
    while (const std::optional<Packet> packet = pods::take_packet(rest)) take(*packet);
    input_.erase(0, input_.size() - rest.size());
  }

  int port_;
  std::string key_, input_, output_;
  std::map<uint32_t, Shell> shells_;
  WorkQueue looking_up_;
  Time heard_at_ = monotonic_now();
  bool is_open_ = true, is_full_ = false;
};

}  // namespace

int run_gate(int port, Duration timeout) {
  set_process_name("tpurun-gate");
  std::signal(SIGPIPE, SIG_IGN);
  print_marker(STDOUT_FILENO, marker::kReady);
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO}) set_nonblocking(fd);
  Gate(port).run(timeout);
  return 0;
}

}  // namespace tpurun::agent
