// The I/O around a voter. It lives in the agent of a run's first round, which stays on for it, and starts
// an agent as its child for each later round.
#pragma once

#include "base/child.h"
#include "launcher/detached/voter_links.h"

namespace tpurun::detached {

/// With this argument, and the link's after it, an agent reads its first orders from stdin.
inline constexpr const char* kRoundCommand = "round";

class VoterService {
 public:
  /// It only waits until `begin`. `agent_command` starts an agent. Throws std::system_error.
  VoterService(const JoinVoters& order, Strings agent_command);
  VoterService(const VoterService&) = delete;
  VoterService& operator=(const VoterService&) = delete;
  ~VoterService();

  /// tpurun has gone.
  void begin();
  bool has_begun() const { return voter_.has_value(); }
  /// The agent that it lives in has ended its part in the first round.
  void note_first_end() { note_end(order_.spool); }
  void on_request(int signal);
  /// The host is going down.
  void leave();
  /// Returns whether the first round's agent must stop its workers.
  bool watch(Poller& poller);
  bool is_done() const { return !lines_ && !agent_; }

 private:
  Time now() const { return monotonic_now() - origin_; }
  void note_end(const std::string& spool);
  void start_agent(const run::Voter::Begin& begin);
  void watch_agent(Poller& poller);
  void write_down(const run::Voter& voter);

  JoinVoters order_;
  Strings agent_command_;
  Plan listed_;
  Time origin_;
  std::string folder_;
  Fd owner_lock_;
  std::optional<VoterLinks> lines_;
  std::optional<run::Voter> voter_;
  std::string ledger_head_;
  bool is_alone_ = false, had_resigned_ = false;
  std::unique_ptr<Child> agent_;
  std::string spool_;  ///< That agent's.
};

}  // namespace tpurun::detached
