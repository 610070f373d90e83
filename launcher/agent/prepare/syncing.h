// The agent's part in a sync: it takes the files from tpurun or from another host, and passes them on.
#pragma once

#include "base/ports.h"
#include "launcher/sync/relay.h"

namespace tpurun::agent {

class Syncing {
 public:
  Syncing(const Prepare& order, std::function<void(const Report&)> report);

  void take(const SyncListing& order);
  void take(const SyncBlock& order);
  void take(const SyncRelay& order);
  /// `heard_at` is when bytes of a message last came from tpurun.
  void watch(Poller& poller, Time heard_at);
  /// Once workers start, every host has the files.
  void stop_relaying() { relay_.reset(); }

  /// When it last got on.
  Time moved_at() const { return moved_at_; }
  bool has_ended() const { return receiver_.has_ended(); }
  const std::optional<Refused>& refusal() const { return receiver_.refusal(); }

 private:
  PeerAddress open_relay();

  int host_;
  std::function<void(const Report&)> report_;
  RunKey key_;
  sync::Receiver receiver_;
  PortClaims port_;
  std::optional<sync::Relay> relay_;
  std::optional<sync::RelayCall> call_;
  Time moved_at_ = monotonic_now();
};

}  // namespace tpurun::agent
