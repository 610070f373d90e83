// A host's queue: a folder with a file for each run that waits, and one more for the run that has the host.
// A file only counts while some agent holds it, so a dead run holds nothing.
#pragma once

#include <map>

#include "base/file.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

class Tickets {
 public:
  explicit Tickets(const std::string& agent_path);

  /// It blocks while another agent looks at the queue.
  QueueSeen hold(const HoldTickets& order);
  /// Keeps the host for as long as this agent lives, which may be longer than tpurun does.
  void keep_taken(const std::string& ticket);

 private:
  std::string folder_;
  std::map<std::string, Fd> held_;
};

}  // namespace tpurun::agent
