// The agent stays on one host for a whole run. It has the link to tpurun, one attempt at a time, and the
// host's voter. Outside an attempt it answers tpurun's questions about the host.
#pragma once

#include "launcher/agent/attempt.h"
#include "launcher/agent/link/plain_server.h"

#include "launcher/agent/queries/queries.h"
#include "launcher/agent/voting.h"
#include "launcher/protocol/port_streams.h"

namespace tpurun::agent {

class Agent {
 public:
  Agent(LinkSettings link, const std::string& agent_path);
  /// It must have its first link before `run`.
  Uplink& uplink() { return lasting_.uplink; }
  /// Returns once neither tpurun nor the voters need it, and no process of the job is left.
  void run();

 private:
  void obey(const Order& order);
  void answer(const Order& order);
  /// Posts the result of a look at the disk, which is made off the loop.
  void answer_from_disk(std::function<Report()> look);
  void join_voters(const JoinVoters& order);
  void rejoin_voters(const RejoinVoters& order);

  void end_attempt();
  /// Returns whether an attempt has begun or ended.
  bool take_turn(Poller& poller);
  bool is_finished(Poller& poller);
  void read_signals();

  Lasting lasting_;
  std::optional<Attempt> attempt_;
  std::optional<Voting> voting_;
  Fd signals_, first_folder_;
  WorkQueue disk_;
  std::shared_ptr<Tickets> tickets_ = std::make_shared<Tickets>(lasting_.agent_path);
  std::optional<PlainServer> self_server_, link_sink_;
  std::optional<PortStreams> port_streams_;
  bool is_to_exit_ = false, is_removing_ = false;
  std::optional<Time> standbys_gone_by_, exit_by_;
};

}  // namespace tpurun::agent
