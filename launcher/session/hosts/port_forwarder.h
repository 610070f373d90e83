// Brings a run's `ports` to this machine's loopback, for as long as it lives. It follows the run's journal,
// and so does not care who supervises the run, or that a restart has moved its chief.
#pragma once

#include <list>

#include "launcher/protocol/port_streams.h"
#include "launcher/session/hosts/host_group.h"

namespace tpurun {

/// The ports of one host. It must be made and destroyed during a Turn.
class Tunnel {
 public:
  /// `here` is 0 if the port could not be brought.
  using OnOpen = std::function<void(const ForwardedPort& port, int here, const std::string& trouble)>;

  /// `plan` has only that host and its ports. With `takes_any_port`, no port here has its wanted number.
  Tunnel(Fleet& fleet, const Plan& plan, OnOpen on_open, bool takes_any_port = false);

  bool wants(int local_port) const { return has(wanted_, local_port); }

 private:
  struct Entrance {
    Entrance(EventLoop& loop, Fd socket, int to)
        : listener(std::move(socket)), readiness(loop, listener.get()), port(to) {}
    Fd listener;
    Readiness readiness;
    int port;
  };

  void on_report(const Report& report);
  void open(const ForwardedPort& port, bool is_this_machine);
  void await_caller(Entrance& entrance);
  void await_streams();

  EventLoop& loop_;
  std::vector<ForwardedPort> unopened_;
  std::vector<int> wanted_;
  OnOpen on_open_;
  bool takes_any_port_;
  PortStreams streams_{[this](const PortData& data) { host_.link(0).send(data); }};
  Readiness streams_ready_{loop_, streams_.fd()};
  std::list<Entrance> entrances_;
  HostGroup host_;
};

/// "port 6006 of gpu1 is at http://localhost:6006"
std::string describe_port(const ForwardedPort& port, int here, const std::string& trouble);

class PortForwarder : Pinned {
 public:
  /// `on_open` is called from another thread.
  PortForwarder(std::string run_directory, AgentImages agents, Tunnel::OnOpen on_open, bool takes_any_port);
  ~PortForwarder();

 private:
  void follow(const std::string& run_directory, AgentImages agents, const Tunnel::OnOpen& on_open,
              bool takes_any_port);

  std::atomic<bool> is_stopped_ = false;
  std::thread thread_;
};

}  // namespace tpurun
