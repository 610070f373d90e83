// The voters' connections. Whoever canvasses or leads dials the others, and they reply on its connection.
#pragma once

#include <map>

#include "launcher/peer/connection.h"
#include "launcher/run/handover/voter.h"

namespace tpurun::detached {

class VoterLinks {
 public:
  using Hear = std::function<void(size_t from, const run::Voter::Message&)>;

  /// A connection that is silent for `timeout` is given up. Throws std::system_error.
  VoterLinks(std::vector<VoterAddress> members, size_t self, RunKey key, Duration timeout, Hear hear);

  /// It may be lost, and only the latest waits for a connection.
  void send(const run::Voter::Letter& letter);
  void watch(Poller& poller);
  /// How many members' hosts have refused the last call, so that their voters have gone.
  size_t count_gone() const;

 private:
  struct Line {
    std::optional<peer::Dial> dial;
    peer::ConnectionPtr connection;
    Time heard_at{};
    std::string waiting;
    bool was_refused = false;
  };

  std::string key_of(size_t member) const { return key_ + "/voter/" + members_[member].name; }
  void attach(Line& line, size_t member, const peer::ConnectionPtr& connection);

  std::vector<VoterAddress> members_;
  size_t self_;
  RunKey key_;
  Duration timeout_;
  Hear hear_;
  std::map<size_t, Line> dialled_, answered_;
  peer::Listener listener_;
};

}  // namespace tpurun::detached
