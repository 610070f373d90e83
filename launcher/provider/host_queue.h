// A queued run's wait for its hosts, and its hold on them.
//
// A run takes its hosts once no earlier ticket is there. If it gets only some, it gives those back, so runs
// with overlapping lists never wait for each other in a circle.
#pragma once

#include "launcher/record/queue_line.h"
#include "launcher/session/hosts/host_group.h"

namespace tpurun {

class HostQueue : Pinned {
 public:
  /// `place` is in this machine's line. `plan` has the hosts as the spec lists them.
  HostQueue(Fleet& fleet, Plan plan, std::string place);
  ~HostQueue();

  /// Blocks, and gives the names of the hosts that it has taken, with the `kept` ones among them; nothing
  /// after the timeout. Throws Interrupted.
  std::optional<Strings> take(const Strings& kept, Duration timeout, const Say& say);

 private:
  struct Candidate {
    bool is_up = false, is_out_of_reach = false, is_asked = false, is_chosen = false, is_kept = false;
    std::optional<QueueSeen> seen;

    bool is_free() const { return seen && (seen->ahead.empty() || seen->is_taken); }
  };

  void hear(size_t host, const Report& report);
  void on_change(size_t host, LinkState state);
  void tick();
  void ask(size_t host);
  void choose();
  void settle();

  Fleet& fleet_;
  Plan plan_;
  std::string place_;
  Fd held_;
  std::vector<Candidate> candidates_;
  size_t needed_;
  std::optional<HostGroup> hosts_;
  std::optional<Timer> ticker_;
  Strings followers_;
  std::vector<Waiter> earlier_;
  bool is_taking_ = false;
  std::optional<Strings> taken_;
  std::string news_;
};

}  // namespace tpurun
