// How the hosts of a run find and trust each other.
#pragma once

#include "base/text.h"

namespace tpurun {

/// The hosts' links to each other are encrypted with it.
using RunKey = std::string;
inline RunKey new_run_key() { return random_word(48); }

/// Where an agent listens for other hosts.
struct PeerAddress {
  Strings addresses;  ///< The best first.
  int port = 0;
  std::string network;  ///< Equal for hosts that share a network stack.
};
/// The addresses that a host on `network` should try.
inline Strings addresses_for(const PeerAddress& peer, const std::string& network) {
  return peer.network == network ? Strings{"127.0.0.1"} : peer.addresses;
}

}  // namespace tpurun
