// The steps of a libssh2 login on a connected socket, from the handshake to a running `sh`.
#pragma once

#include <libssh2.h>

#include <memory>

#include "launcher/transport/access.h"

namespace tpurun {

class Libssh2Login : Pinned {
 public:
  enum class Progress : uint8_t { again, wait, done, failed };

  /// A key that is accepted for the first time is added to `access`, so that a redial insists on it.
  Libssh2Login(Fd socket, std::shared_ptr<Access> access);
  ~Libssh2Login();

  /// Takes one step. After `wait`, call again when the socket is ready.
  Progress advance();
  /// Whether the next step talks to ssh-agent, which can block, for example to ask for a confirmation.
  bool next_step_blocks() const { return step_ == Step::agent; }
  const Failure& failure() const { return failure_; }
  Failure timeout_failure() const;

  int socket() const { return socket_.get(); }
  LIBSSH2_CHANNEL* channel() const { return channel_; }
  bool waits_to_write() const;

 private:
  enum class Step : uint8_t {
    choose_algorithms,
    handshake,
    agent,
    key_files,
    other_methods,
    open_channel,
    execute
  };

  Progress choose_algorithms();
  Progress handshake();
  Progress check_host_key();
  Progress try_agent();
  Progress try_key_files();
  Progress try_other_methods();
  Progress go_to(Step step);
  Progress fail(Failure failure);
  std::string last_error() const;

  Fd socket_;
  std::shared_ptr<Access> access_;
  LIBSSH2_SESSION* session_;
  LIBSSH2_CHANNEL* channel_ = nullptr;
  LIBSSH2_AGENT* agent_ = nullptr;
  libssh2_agent_publickey* agent_key_ = nullptr;
  Step step_ = Step::choose_algorithms;
  size_t key_files_tried_ = 0;
  bool agent_tried_ = false, agent_key_pending_ = false, has_other_keys_;
  Failure failure_;
};

}  // namespace tpurun
