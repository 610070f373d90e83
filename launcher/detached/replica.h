// On the chief: a copy of the supervisor that is fed what tpurun's own is, and takes over when tpurun has
// gone. It never hands back. From then on tpurun only reads what it writes, and sends it requests.
#pragma once

#include "launcher/detached/peer_link.h"
#include "launcher/record/event_log.h"
#include "launcher/record/ownership.h"
#include "launcher/supervisor/supervisor.h"

namespace tpurun::detached {

class Replica : Pinned {
 public:
  /// Its replies to requests go to those who wait at `spool`.
  Replica(const StartReplica& order, Ownership& spool);

  void follow(const Replicate& journal);
  /// Throws std::system_error.
  void listen(const ReplicaAddress& order);
  void take_over();
  void observe(const Event& event);
  void watch(Poller& poller);
  /// Whether it has its verdict, and the hosts that keep a copy have had their time to take it.
  bool is_done() const;
  /// When any other host is known to have heard the replica. They only go on without the chief if none has.
  Time confirmed_at() const;
  const std::string& result() const { return result_.bytes; }

 private:
  struct Peer {
    PeerLink link;
    LinkState state = LinkState::quiet;

    uint64_t reports_heard = 0;
    Backlog<Order> orders;
  };

  Time now() const { return monotonic_now() - origin_; }
  void change(size_t host, LinkState state, const std::string& reason = {});
  void decide();
  void send(size_t host, const Order& order);
  void launch(const Launch& action);
  void keep_result(const Ending& ending);
  void admit(const peer::ConnectionPtr& caller, const PeerHello& hello);
  void supervise(Poller& poller);
  void watch_peer(Poller& poller, size_t host);

  Ownership& spool_;
  Plan plan_;
  Leases leases_ = leases_of(plan_);
  RunFacts run_;
  Supervisor supervisor_;
  ReplicaAddress settings_;
  Time origin_{}, run_origin_{};

  std::optional<EventLog> events_;
  std::optional<peer::Listener> listener_;
  std::vector<Peer> peers_;

  std::optional<Time> ended_at_;
  KeepResult result_;
  Fd reserve_;
  bool has_news_ = false;
  bool begins_;
  HostFiles unfetched_;
  std::string folded_hosts_;
};

}  // namespace tpurun::detached
