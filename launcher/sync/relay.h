// Synced files from host to host. A host passes on each block as soon as it has it, so a whole tree of hosts
// fills at the speed of its root.
//
// The caller sends the indices of the files that it wants. The relay answers with blocks, and with an empty
// message whenever it has nothing to send but is getting on itself. Nothing is compressed, since hosts are
// close to each other.
#pragma once

#include "launcher/peer/connection.h"
#include "launcher/sync/receiver.h"
#include "launcher/sync/transfer.h"

namespace tpurun::sync {

class Relay {
 public:
  /// Throws std::system_error.
  Relay(int port, const RunKey& key, int host, const Receiver& receiver);

  /// `moved_at` is when this host's own sync last got on.
  void watch(Poller& poller, Time moved_at);

 private:
  struct Taker {
    peer::ConnectionPtr connection;
    std::vector<uint32_t> files;
    Transfer transfer{1};  ///< TCP keeps the window.
    Time told_at{};
  };

  /// Returns whether more is ready.
  bool feed(Taker& taker, Time now);

  const Receiver& receiver_;
  std::vector<Taker> takers_;
  peer::Listener listener_;
};

class RelayCall : Pinned {
 public:
  /// `take` gets each block, and returns whether it was good.
  RelayCall(const SyncRelay& order, const RunKey& key, const std::vector<uint32_t>& files,
            const std::function<bool(std::string_view)>& take);
  /// What is still on its way must not compete with the next source for the link.
  ~RelayCall() {
    if (connection_) connection_->abort();
  }

  /// False once the relay cannot be reached, has fallen silent, has hung up or has sent a wrong file.
  bool watch(Poller& poller);
  Time heard_at() const { return connection_ ? connection_->heard_at() : dial_.heard_at(); }

 private:
  peer::ConnectionPtr connection_;
  peer::Dial dial_;
  Duration timeout_;
};

}  // namespace tpurun::sync
