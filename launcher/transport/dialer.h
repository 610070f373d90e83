// Reaches one host's agent, whatever that takes: retries, a change to OpenSSH, or a prompt.
#pragma once

#include <deque>

#include "launcher/transport/access.h"
#include "launcher/transport/bootstrap.h"
#include "launcher/transport/event_loop.h"
#include "launcher/transport/shell.h"

namespace tpurun {

class Gateway;

/// The first host that lacks the agent gets it from here, and then serves it to the others.
struct Seed {
  const Host* host = nullptr;
  Time moved_at{};
  std::optional<PeerAddress> address;  ///< Without any address, if it will serve nothing.
};

/// What all of a run's dialers share.
struct DialContext {
  EventLoop& loop;
  const Plan& plan;
  AgentImages agent;
  bool enters_container = true;  ///< If the plan has one.
  bool carries_bulk = false;     ///< So much that OpenSSH's faster decryption outweighs its slower login.
  std::shared_ptr<SshConfiguration> ssh = std::make_shared<SshConfiguration>();
  std::deque<Callback> prompt_queue;  ///< One host at a time may use the terminal: the first.
  std::optional<Time> upload_moved;   ///< When any host last took a piece of the agent.
  Seed seed;
  std::shared_ptr<Gateway> gateway;  ///< For pods.
};

class Dialer {
 public:
  /// `agent_name` tells this agent from all others on its host.
  Dialer(DialContext& context, const Host& host, std::string agent_name);

  /// Starts a new agent, within `timeouts.connect`.
  void dial();
  /// Makes one attempt to reach the same agent again.
  void redial();
  void cancel();

  bool busy() const { return busy_; }
  bool has_prompted() const { return has_prompted_; }
  bool is_local() const { return access_ && access_->kind == Transport::Kind::local; }
  /// Whether the agent ends with its first connection: srun takes its step with it, and a local one only
  /// closes when tpurun has died.
  bool has_one_life() const { return is_local() || context_.plan.transport.kind == Transport::Kind::srun; }
  bool is_contained() const { return context_.enters_container && !context_.plan.container.image.empty(); }
  bool is_seed() const { return context_.seed.host == &host_; }
  void on_offer(const PeerAddress& address) { context_.seed.address = address; }
  std::string transport_name() const;

  std::function<void(std::shared_ptr<Shell>, std::string_view first_frames)> on_reached;
  std::function<void(const Failure&)> on_failed;
  std::function<void(const std::string& step, const std::string& progress)> on_progress;

 private:
  void find_access_then_attempt(Transport::Kind wanted);
  void on_access(Access access);
  Strings agent_arguments() const;
  void attempt();
  std::shared_ptr<Shell> open_shell();
  void on_data(std::string_view bytes);
  /// Whether its door has had its time, so that the pod is entered through kubectl.
  bool is_doorless() const;
  void name_seed();
  void on_attempt_failed(Failure failure);
  void set_deadline(Duration timeout);
  void time_out(Duration timeout);
  void queue_for_prompt();
  void fail(const Failure& failure);

  DialContext& context_;
  const Host& host_;
  std::string agent_name_;
  std::shared_ptr<Access> access_;
  std::shared_ptr<Access> spare_access_;  ///< By libssh2, while OpenSSH is being tried for its speed alone.
  std::shared_ptr<Shell> shell_;
  std::optional<Bootstrap> bootstrap_;
  std::optional<Failure> last_drop_;
  Timer deadline_, retry_;
  int retries_ = 0;
  std::optional<Time> doorless_since_;
  std::optional<int> percent_uploaded_;
  bool busy_ = false, resuming_ = false, prompting_ = false, has_prompted_ = false;
};

}  // namespace tpurun
