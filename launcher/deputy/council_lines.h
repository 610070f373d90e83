// The stewards' connections. Whoever canvasses or leads dials the others, and they reply on its connection.
#pragma once

#include <map>

#include "launcher/peer/connection.h"
#include "launcher/run/steward.h"

namespace tpurun::deputy {

class CouncilLines {
 public:
  using Hear = std::function<void(size_t from, const run::Steward::Message&)>;

  /// A connection that is silent for `patience` is given up. Throws std::system_error.
  CouncilLines(std::vector<Member> members, size_t self, RunKey key, Duration patience, Hear hear);

  /// It may be lost, and only the latest waits for a connection.
  void send(const run::Steward::Letter& letter);
  void watch(Poller& poller);
  /// How many members' hosts have refused the last call, so that their stewards have gone.
  size_t count_gone() const;

 private:
  struct Line {
    std::optional<peer::Dial> dial;
    peer::ConnectionPtr connection;
    Time heard_at{};
    std::string waiting;
    bool was_refused = false;
  };

  std::string key_of(size_t member) const { return key_ + "/steward/" + members_[member].name; }
  void attach(Line& line, size_t member, const peer::ConnectionPtr& connection);

  std::vector<Member> members_;
  size_t self_;
  RunKey key_;
  Duration patience_;
  Hear hear_;
  std::map<size_t, Line> dialled_, answered_;
  peer::Listener listener_;
};

}  // namespace tpurun::deputy
