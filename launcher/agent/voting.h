// The I/O around this host's voter: its links to the others, its record on disk, and requests from tpurun.
#pragma once

#include "launcher/agent/work_queue.h"
#include "launcher/detached/upstream.h"
#include "launcher/detached/voter_links.h"

namespace tpurun::agent {

class Voting : Pinned {
 public:
  /// What the voter wants of its host.
  struct Wishes {
    std::vector<Order> round;  ///< If there are any, a new attempt begins with these.
    bool stops_workers = false;
  };

  /// It only waits until `begin`. Throws std::system_error.
  Voting(JoinVoters order, const std::string& agent_path);
  ~Voting();

  /// tpurun has gone, or has brought this host back after a reboot. Throws std::runtime_error.
  void begin(bool rejoins);
  bool has_begun() const { return voter_.has_value(); }
  void note_end(const detached::PartEnded& ended);
  Wishes watch(Poller& poller);
  /// It has resigned.
  bool is_done() const { return !links_; }
  const Plan& listed() const { return listed_; }

 private:
  Time now() const { return monotonic_now() - origin_; }
  void take_requests();
  std::vector<Order> orders_for(const run::Voter::Begin& begin) const;

  JoinVoters order_;
  Plan listed_;
  Time origin_;
  std::string folder_;
  Ownership ownership_;
  std::optional<detached::VoterLinks> links_;
  std::optional<run::Voter> voter_;
  WorkQueue disk_;
  bool had_resigned_ = false;
};

}  // namespace tpurun::agent
