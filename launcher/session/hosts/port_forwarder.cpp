#include "launcher/session/hosts/port_forwarder.h"

#include <fmt/core.h>
#include <sys/socket.h>

#include <netinet/in.h>
#include <filesystem>
#include <list>

#include "base/network.h"
#include "launcher/protocol/port_streams.h"
#include "launcher/record/journal.h"
#include "launcher/record/run_directory.h"
#include "launcher/session/hosts/side_links.h"

namespace tpurun {
namespace {

/// With 0, on any port.
Fd listen_on_loopback(int port) {
  const Endpoint endpoint = Endpoint::parse("127.0.0.1", port).value_or(Endpoint{});
  Fd listener(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int yes = 1;
  setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  return bind(listener.get(), endpoint.get(), endpoint.size) == 0 && listen(listener.get(), 128) == 0
             ? std::move(listener)
             : Fd();
}

int port_of(const Fd& listener) {
  const Endpoint own = Endpoint::local_end_of(listener.get());
  return ntohs(reinterpret_cast<const sockaddr_in*>(own.get())->sin_port);
}

/// All the ports of one host.
class Bridge {
 public:
  /// `plan` has only that host and its ports.
  Bridge(const Plan& plan, AgentImages agents, PortForwarder::Say say)
      : say_(std::move(say)),
        links_(plan, agents,
               {[this](size_t, const Report& report) { on_report(report); },
                [this](size_t, bool is_up) { on_change(is_up); }}) {
    await_streams();
    links_.start();
  }
  Bridge(const Bridge&) = delete;
  Bridge& operator=(const Bridge&) = delete;
  ~Bridge() { links_.stop(); }

 private:
  struct Door {
    Door(EventLoop& loop, Fd socket, int to)
        : listener(std::move(socket)), readiness(loop, listener.get()), port(to) {}
    Fd listener;
    Readiness readiness;
    int port;
  };

  void on_change(bool is_up) {
    is_up_ = is_up;
    streams_.close_all();
    if (is_up && !has_doors_) links_.send(0, NameNetwork{});
  }

  void on_report(const Report& report) {
    if (const auto* data = std::get_if<PortData>(&report); data != nullptr && data->port == 0)
      streams_.take(*data);
    const auto* network = std::get_if<NetworkNamed>(&report);
    if (network == nullptr || std::exchange(has_doors_, true)) return;
    for (const ForwardedPort& port : links_.plan().ports)
      say_(open_door(port, network->name == network_name()));
  }

  std::string open_door(const ForwardedPort& port, bool is_this_machine) {
    const std::string name = fmt::format("port {} of {}", port.port, links_.plan().hosts[0].name);
    const int wanted = port.local != 0 ? port.local : port.port;
    if (is_this_machine && wanted == port.port)
      return fmt::format("{} is at http://localhost:{}", name, wanted);
    Fd listener = listen_on_loopback(wanted);
    const std::string trouble = listener ? "" : fmt::format(" (port {} here: {})", wanted, error_text(errno));
    if (!listener) listener = listen_on_loopback(0);
    if (!listener) return name + " cannot be brought here" + trouble;
    Door& door = doors_.emplace_back(links_.loop(), std::move(listener), port.port);
    await_caller(door);
    return fmt::format("{} is at http://localhost:{}{}", name, port_of(door.listener), trouble);
  }

  void await_caller(Door& door) {
    door.readiness.when_readable([this, &door] {
      while (Fd caller{accept4(door.listener.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
        if (is_up_) streams_.open(std::move(caller), door.port);
      }
      await_caller(door);
    });
  }

  void await_streams() {
    streams_ready_.when_readable([this] {
      await_streams();
      streams_.pump();
    });
  }

  PortForwarder::Say say_;
  SideLinks links_;
  PortStreams streams_{[this](const PortData& data) { links_.send(0, data); }};
  Readiness streams_ready_{links_.loop(), streams_.fd()};
  std::list<Door> doors_;
  bool is_up_ = false, has_doors_ = false;
};

std::map<std::string, Plan> plans_by_host(const Plan& whole) {
  std::map<std::string, Plan> plans;
  for (const ForwardedPort& port : whole.ports) {
    const auto host =
        port.host.empty() ? whole.hosts.begin() : std::ranges::find(whole.hosts, port.host, &Host::name);
    if (host == whole.hosts.end()) continue;
    plans
        .try_emplace(host->name,
                     Plan{.hosts = {*host}, .transport = whole.transport, .timeouts = whole.timeouts})
        .first->second.ports.push_back(port);
  }
  return plans;
}

}  // namespace

PortForwarder::PortForwarder(std::string run_directory, AgentImages agents, Say say)
    : thread_([this, directory = std::move(run_directory), agents, say = std::move(say)] {
        follow(directory, agents, say);
      }) {}

PortForwarder::~PortForwarder() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopped_ = true;
  }
  stopped_.notify_all();
  thread_.join();
}

void PortForwarder::follow(const std::string& run_directory, AgentImages agents, const Say& say) try {
  std::list<Bridge> bridges;
  std::string bridged;
  std::pair<std::filesystem::file_time_type, uintmax_t> read;
  std::unique_lock lock(mutex_);
  for (; !is_stopped_; stopped_.wait_for(lock, 100ms, [this] { return is_stopped_; })) {
    std::error_code ignored;
    // Two saves within one tick of the clock have the same time.
    const std::string path = run_directory + run_file::kState;
    const std::pair written{std::filesystem::last_write_time(path, ignored),
                            std::filesystem::file_size(path, ignored)};
    if (std::exchange(read, written) == written) continue;
    const std::map<std::string, Plan> plans =
        plans_by_host(load_state(run_directory).value_or(RunState{}).plan);
    std::string hosts;
    for (const auto& [name, plan] : plans)
      hosts +=
          fmt::format("{} {} {}\n", name, plan.hosts[0].address, plan.hosts[0].login.cloud.host_key_alias);
    if (std::exchange(bridged, hosts) == hosts) continue;
    bridges.clear();
    for (const auto& entry : plans) bridges.emplace_back(entry.second, agents, say);
  }
} catch (const std::system_error& error) {
  say(fmt::format("the ports cannot be brought here: {}", error.what()));
}

}  // namespace tpurun
