#include "launcher/session/hosts/port_forwarder.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <netinet/in.h>

#include "launcher/record/journal.h"
#include "launcher/record/run_directory.h"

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

std::map<std::string, Plan> plans_by_host(const Plan& whole) {
  std::map<std::string, Plan> plans;
  for (ForwardedPort port : whole.ports) {
    const auto host =
        port.host.empty() ? whole.hosts.begin() : std::ranges::find(whole.hosts, port.host, &Host::name);
    if (host == whole.hosts.end()) continue;
    port.host = host->name;
    plans
        .try_emplace(host->name,
                     Plan{.hosts = {*host}, .transport = whole.transport, .timeouts = whole.timeouts})
        .first->second.ports.push_back(port);
  }
  return plans;
}

}  // namespace

Tunnel::Tunnel(Fleet& fleet, const Plan& plan, OnOpen on_open, bool takes_any_port)
    : loop_(fleet.loop()),
      unopened_(plan.ports),
      on_open_(std::move(on_open)),
      takes_any_port_(takes_any_port),
      host_(fleet, plan, {.redials_from = 0},
            {[this](size_t, const Report& report) { on_report(report); },
             [this](size_t, LinkState state, const Failure&) {
               if (is_over(state)) streams_.close_all();
               if (state == LinkState::up) host_.link(0).send(NameNetwork{});
             }}) {
  await_streams();
}

void Tunnel::on_report(const Report& report) {
  if (const auto* data = std::get_if<PortData>(&report); data != nullptr && data->port == 0)
    streams_.take(*data);
  const auto* network = std::get_if<NetworkNamed>(&report);
  if (network == nullptr) return;
  for (const ForwardedPort& port : std::exchange(unopened_, {})) open(port, network->name == network_name());
}

void Tunnel::open(const ForwardedPort& port, bool is_this_machine) {
  const int wanted = takes_any_port_ ? 0 : port.local != 0 ? port.local : port.port;
  wanted_.push_back(wanted);
  if (is_this_machine && wanted == port.port) return on_open_(port, wanted, "");
  Fd listener = listen_on_loopback(wanted);
  const std::string trouble = listener ? "" : fmt::format(" (port {} here: {})", wanted, error_text(errno));
  if (!listener) listener = listen_on_loopback(0);
  on_open_(port, listener ? port_of(listener) : 0, trouble);
  if (listener) await_caller(entrances_.emplace_back(loop_, std::move(listener), port.port));
}

void Tunnel::await_caller(Entrance& entrance) {
  entrance.readiness.when_readable([this, &entrance] {
    while (Fd caller{accept(entrance.listener.get(), nullptr, nullptr)}) {
      fcntl(caller.get(), F_SETFD, FD_CLOEXEC);
      if (!is_over(host_.link(0).state())) streams_.open(std::move(caller), entrance.port);
    }
    await_caller(entrance);
  });
}

void Tunnel::await_streams() {
  streams_ready_.when_readable([this] {
    await_streams();
    streams_.pump();
  });
}

std::string describe_port(const ForwardedPort& port, int here, const std::string& trouble) {
  return fmt::format("port {} of {} {}{}", port.port, port.host,
                     here != 0 ? fmt::format("is at http://localhost:{}", here) : "cannot be brought here",
                     trouble);
}

PortForwarder::PortForwarder(std::string run_directory, AgentImages agents, Tunnel::OnOpen on_open,
                             bool takes_any_port)
    : thread_([=, this, directory = std::move(run_directory), on_open = std::move(on_open)] {
        follow(directory, agents, on_open, takes_any_port);
      }) {}

PortForwarder::~PortForwarder() {
  is_stopped_ = true;
  thread_.join();
}

void PortForwarder::follow(const std::string& run_directory, AgentImages agents,
                           const Tunnel::OnOpen& on_open, bool takes_any_port) try {
  Fleet fleet(agents);
  const Fleet::Turn turn(fleet);
  std::list<Tunnel> tunnels;
  std::string tunnelled;
  const std::string path = run_directory + run_file::kJournal;
  // Two entries within one tick of the clock leave the same date.
  const auto version = [&] {
    return std::pair(date_of(path), size_of_file(Fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC)).get()));
  };
  for (auto read = version(); !is_stopped_; read = version()) {
    const std::map<std::string, Plan> plans = plans_by_host(load_journal(run_directory).plan);
    std::string hosts;
    for (const auto& [name, plan] : plans)
      hosts +=
          fmt::format("{} {} {}\n", name, plan.hosts[0].address, plan.hosts[0].login.cloud.host_key_alias);
    if (hosts != tunnelled) {
      tunnels.clear();
      for (const auto& entry : plans) tunnels.emplace_back(fleet, entry.second, on_open, takes_any_port);
    }
    tunnelled = hosts;
    fleet.await([&] { return is_stopped_ || version() != read; });
  }
} catch (const std::runtime_error& error) {
  on_open({}, 0, fmt::format(": {}", error.what()));
}

}  // namespace tpurun
