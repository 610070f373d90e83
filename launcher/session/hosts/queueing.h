// A queued run's wait for its hosts, and its hold on them.
//
// A run takes its hosts once no earlier ticket is there. If it gets only some, it gives those back, so runs
// with overlapping lists never wait for each other in a circle.
#pragma once

#include <mutex>

#include "base/file.h"
#include "launcher/record/queue_line.h"
#include "launcher/session/hosts/side_links.h"

namespace tpurun {

class Queueing {
 public:
  /// `place` is in this machine's line. `plan` has the hosts as the spec lists them.
  Queueing(const Plan& plan, AgentImages agents, std::string place);
  Queueing(const Queueing&) = delete;
  Queueing& operator=(const Queueing&) = delete;
  ~Queueing();

  /// Blocks, and gives the names of the hosts that it has taken; nothing once the plan's timeout is used up.
  /// Throws Interrupted.
  std::optional<Strings> await_hosts(const std::function<void(const std::string&)>& say);

 private:
  struct Guest {
    bool is_up = false, is_out_of_reach = false, is_asked = false, is_chosen = false;
    std::optional<QueueSeen> seen;
  };
  void add_own_waiters(size_t host, Strings& ahead) const;
  void tick();
  void ask(size_t host);
  void choose();
  void settle();

  std::string place_;
  Fd held_;
  SideLinks links_;
  Timer ticker_{links_.loop()};
  std::vector<Guest> guests_;
  size_t needed_;
  Strings followers_;
  std::vector<Waiter> earlier_;
  bool is_taking_ = false;

  std::mutex mutex_;  ///< For the rest.
  std::optional<Strings> taken_;
  std::string news_;
};

/// Leaves the plan with those of its hosts.
void keep_hosts(Plan& plan, const Strings& names);

}  // namespace tpurun
