// Carries one lane's rounds over the links, and waits: first spinning, then yielding, then asleep.
#pragma once

#include <span>

#include "runtime/transport/switchboard.h"

namespace tpurun::peers {

/// What the couriers of one rank in one group share.
struct Depot {
  explicit Depot(const Application& application) : group(application, switchboard.contact()) {}

  Switchboard switchboard;
  Membership group;
  std::atomic<Duration> timeout = kNever;
};

/// For one thread at a time. Throws std::runtime_error, after which the group has failed on every rank.
class Courier final : public collectives::Fabric {
 public:
  /// Without a depot, as in a group of one, it must not be used.
  Courier(Depot* depot, Lane lane) : depot_(depot), lane_(lane) {}

  void round(const Call& call, std::span<const Outgoing> sends, std::span<Incoming> receives) override;
  /// Tells tpurun how long this rank has waited for others, which shows a straggler.
  void report_waiting();

 private:
  using Clock = std::chrono::steady_clock;

  struct Transfer {
    int peer = 0;
    const Outgoing* send = nullptr;
    Incoming* receive = nullptr;
    Link* link = nullptr;
  };

  /// Tries each transfer once, and drops those that are done. Returns whether any moved.
  bool advance(const Call& call);
  Link* find_link(int peer);
  void wait(const Call& call);
  void sleep(const Call& call, Duration waited);
  void end_wait();
  [[noreturn]] void fail(const Call& call, const Transfer& transfer, Progress progress);

  Depot* depot_;
  Lane lane_;
  std::vector<Link*> links_;
  std::vector<Transfer> pending_;
  std::vector<Link*> touched_;
  std::vector<pollfd> descriptors_;

  int spins_ = 0;
  bool shares_its_core_ = false, ready_to_sleep_ = false;
  std::optional<Clock::time_point> waiting_since_;
  std::string announced_;  ///< The lane's name, while tpurun knows of the wait.

  std::atomic<int64_t> waited_microseconds_ = 0, long_waits_ = 0;
  Clock::time_point last_report_ = Clock::now();
};

}  // namespace tpurun::peers
