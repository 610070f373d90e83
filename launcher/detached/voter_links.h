// The voters' connections. Whoever stands or leads dials the others, and they reply on its connection.
#pragma once

#include <map>

#include "launcher/peer/connection.h"
#include "launcher/run/handover/voter.h"

namespace tpurun::detached {

class VoterLinks {
 public:
  using Hear = std::function<void(size_t from, const run::Voter::Message&)>;

  /// A connection that is silent for `timeout` is given up. Throws std::system_error.
  VoterLinks(std::vector<VoterAddress> voters, size_t self, RunKey key, Duration timeout, Hear hear);

  /// It may be lost, and only the latest waits for a connection.
  void send(size_t to, const run::Voter::Message& message);
  void watch(Poller& poller);
  /// How many voters' hosts have refused the last call, so that their voters have gone.
  size_t count_gone() const;

 private:
  struct Line {
    std::optional<peer::Dial> dial;
    peer::ConnectionPtr connection;
    Time heard_at{};
    std::string waiting;
    bool was_refused = false;
  };

  std::string key_of(size_t voter) const { return key_ + "/voter/" + voters_[voter].name; }
  void attach(Line& line, size_t voter, const peer::ConnectionPtr& connection);

  std::vector<VoterAddress> voters_;
  size_t self_;
  RunKey key_;
  Duration timeout_;
  Hear hear_;
  std::map<size_t, Line> dialled_, answered_;
  peer::Listener listener_;
};

}  // namespace tpurun::detached
