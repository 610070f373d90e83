// A rank's links to its peers. Each is made when it is first needed, and only with a caller who knows the
// secret that tpurun has passed round.
#pragma once

#include <array>
#include <map>

#include "base/ports.h"
#include "runtime/transport/link.h"
#include "runtime/transport/membership.h"

namespace tpurun::peers {

/// Messages have links of their own, one for each direction, so they never wait behind a collective.
enum class Lane : uint8_t { collective, sending, receiving };

/// Safe to use from several threads. Failures are thrown as std::runtime_error.
class Switchboard {
 public:
  /// Begins to listen.
  Switchboard();

  /// What a peer needs in order to call.
  const std::string& contact() const { return contact_; }
  /// Null while the peer, whose turn it is, has not called. The link lasts as long as the switchboard.
  Link* link(Membership& group, Lane lane, int peer);
  /// Adds what becomes readable when a call comes in.
  void add_descriptors(std::vector<pollfd>& descriptors);

 private:
  struct Hello {
    std::array<char, 32> secret{};
    int32_t from = 0;
    int32_t lane = 0;  ///< As the callee sees it.
  };
  struct Caller {
    PrivateFd socket;
    bool is_local = false;
    Hello hello;
    size_t heard = 0;
  };

  static std::unique_ptr<Link> dial(Membership& group, Lane lane, int peer);
  void answer_calls(const Membership& group);
  /// Whether it is done with, one way or the other.
  bool hear_out(Caller& caller, const Membership& group);

  std::string secret_, contact_;
  PortClaims ports_;
  PrivateFd local_listener_, tcp_listener_;
  std::mutex mutex_;
  std::vector<Caller> callers_;
  std::map<std::pair<Lane, int>, std::unique_ptr<Link>> links_;
};

}  // namespace tpurun::peers
