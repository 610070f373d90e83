// All of one tpurun's links to agents. A link serves whoever needs its host next, so a run logs in once.
//
// The links share one event loop. It runs on the caller's thread during a Turn, and otherwise on a thread of
// the fleet's, which keeps them alive while the caller does other work. Only one thread may call.
#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "launcher/transport/link.h"

namespace tpurun {

class HostGroup;

/// Which of a host's agents is meant.
struct LinkKind {
  bool to_workplace = false;  ///< The one in the container, if the plan has that.
  bool carries_bulk = false;
  bool is_aside = false;  ///< One that no attempt uses, so that it stays when those are handed over.
  bool with_spares = false;
  size_t redials_from = SIZE_MAX;  ///< The hosts from this index on are dialled again whenever they are lost.
};

class Fleet : Pinned {
 public:
  /// While one lives, handlers only run when its owner runs the loop. They may be nested.
  class Turn : Pinned {
   public:
    explicit Turn(Fleet& fleet);
    ~Turn();

   private:
    Fleet& fleet_;
  };

  explicit Fleet(AgentImages images) : images_(images) {}
  ~Fleet();

  AgentImages images() const { return images_; }
  /// Only for a handler, or during a Turn.
  EventLoop& loop() { return loop_; }
  /// Runs the loop until `is_done`, which is asked whenever a handler stops the loop, and now and then.
  void await(const std::function<bool()>& is_done);
  /// Ends the agents that no group uses, and waits for that within a deadline.
  void dismiss(const Exit& order = {});

 private:
  friend class HostGroup;
  struct Context {
    Plan plan;
    std::optional<DialContext> dial;
  };
  struct Agent {
    std::shared_ptr<Context> context;
    std::optional<Link> link;
    std::vector<std::pair<HostGroup*, size_t>> users;  ///< With the host's index in each.
    std::map<size_t, size_t>
        unwanted;  ///< For each kind of report, how many answers nobody waits for any more.
    Failure last_change;
    bool was_reached = false;
  };

  /// Dials, unless the link is there already.
  std::shared_ptr<Agent> reach(const std::shared_ptr<Context>& context, size_t host, const LinkKind& kind);
  void serve();

  AgentImages images_;
  EventLoop loop_;
  std::map<std::string, std::shared_ptr<Agent>> agents_;
  std::map<std::string, std::weak_ptr<Gateway>> gateways_;  ///< By their groups of pods.
  std::mutex mutex_;                                        ///< Whoever holds it has the loop.
  std::condition_variable closed_;
  std::atomic<bool> is_wanted_ = false;
  bool is_closed_ = false;
  int turns_ = 0;
  std::thread thread_{[this] { serve(); }};
};

}  // namespace tpurun
