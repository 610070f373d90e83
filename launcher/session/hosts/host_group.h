// A plan's hosts, as one part of tpurun uses the fleet's links to them: by asking, or through handlers.
#pragma once

#include <deque>

#include "launcher/session/hosts/fleet.h"
#include "launcher/supervisor/events.h"
#include "launcher/sync/source_tree.h"

namespace tpurun {

class HostGroup : Pinned {
 public:
  using OrderFor = std::function<std::optional<Order>(size_t host)>;
  struct Handlers {
    std::function<void(size_t host, const Report&)> on_report = [](auto&&...) {};
    std::function<void(size_t host, LinkState, const Failure&)> on_change = [](auto&&...) {};
    /// While it is false, output goes unacknowledged, which slows the workers that write it.
    std::function<bool()> has_room = [] { return true; };
    std::function<void(size_t host, const std::string& step, const std::string& progress)> on_progress =
        [](auto&&...) {};
  };

  /// It does not wait. A link that is up already comes up for the handlers too.
  HostGroup(Fleet& fleet, const Plan& plan, LinkKind kind, Handlers handlers);
  /// Returns when every host has been reached or given up. Throws Interrupted.
  HostGroup(Fleet& fleet, const Plan& plan, LinkKind kind = {});
  ~HostGroup();

  size_t size() const { return hosts_.size(); }
  // These three are only for a handler, or during a Turn.
  Link& link(size_t host);
  void hang_up(size_t host) noexcept;
  void stop_redialling();

  // The rest blocks, within a deadline, and throws Interrupted once a stop signal has been noted.

  /// Each host's answer; nothing from one that got no order, is not reached, or refused. With `counts_bytes`,
  /// the timeout runs from the last byte that the host has sent. It is `timeouts.stall` unless one is given.
  template <class Wanted>
  std::vector<std::optional<Wanted>> ask(const OrderFor& order_for, std::optional<Duration> timeout = {},
                                         bool counts_bytes = false) {
    std::vector<std::optional<Wanted>> answers(size());
    std::vector<bool> is_asked(size());
    const auto once = [&](size_t host) {
      if (is_asked[host]) return std::optional<Order>();
      is_asked[host] = true;
      return order_for(host);
    };
    exchange(
        once, Report(Wanted{}).index(),
        [&](size_t host, const Report& answer) { answers[host] = std::get<Wanted>(answer); }, timeout,
        counts_bytes);
    return answers;
  }
  /// Sends each host whatever orders there are for it, again after each answer, until all are answered.
  template <class Wanted = FilesRead>
  void stream(const OrderFor& order_for,
              const std::function<void(size_t host, const std::type_identity_t<Wanted>&)>& take) {
    exchange(
        order_for, Report(Wanted{}).index(),
        [&](size_t host, const Report& answer) { take(host, std::get<Wanted>(answer)); }, {}, true);
  }
  /// Waits for these hosts' logins, for `timeout` at most. One that is lost is dialled again first. Returns
  /// whether none is left to wait for.
  bool await_logins(const std::function<bool(size_t host)>& is_wanted, Duration timeout = kNever);

  bool reached(size_t host);
  /// The first thing that went wrong with the host.
  std::optional<Refused> trouble(size_t host);

  /// The same with the host's name and the hint, for an exception.
  std::string describe_trouble(size_t host);
  /// If it is set, no answer is awaited from a host that has fallen silent.
  bool skips_silent = false;
  /// For the reports that come while an answer is awaited.
  void set_listener(std::function<void(size_t host, const Report&)> listener);

 private:
  friend class Fleet;
  using Take = std::function<void(size_t host, const Report&)>;
  struct Member {
    explicit Member(EventLoop& loop) : timer(loop) {}
    std::shared_ptr<Fleet::Agent> agent;
    Timer timer;
    std::optional<Refused> trouble;
    size_t under_way = 0;
  };

  void dial(size_t host);
  void release(size_t host);
  void hear(size_t host, const Report& report);
  void on_change(size_t host);
  void exchange(const OrderFor& order_for, size_t wanted, const Take& take, std::optional<Duration> limit,
                bool counts_bytes);
  void abandon(size_t host);
  bool is_usable(size_t host);

  Fleet& fleet_;
  std::shared_ptr<Fleet::Context> context_;
  LinkKind kind_;
  Handlers handlers_;
  std::deque<Member> hosts_;
  size_t wanted_ = 0;
  Take take_;  ///< During an exchange.
};

// A sync outside an attempt: one tree to one host.

/// `host` is the plan's only one. `tree` may be null. Gives the work folder's full path there. Blocks; throws
/// std::runtime_error and Interrupted.
std::string push_tree(Fleet& fleet, HostGroup& host, const Plan& plan, const sync::SourceTree* tree,
                      const std::string& run_id, const Say& say);

}  // namespace tpurun
