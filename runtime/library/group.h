// What a tpurun_group is: the numbering of its calls, and the rule that one failure fails them all.
#pragma once

#include <map>

#include "runtime/collectives/collectives.h"
#include "runtime/transport/courier.h"

namespace tpurun::library {

using collectives::Call;

/// Throws std::invalid_argument before anything is sent, and otherwise std::runtime_error.
class Group {
 public:
  explicit Group(const peers::Application& application);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  int rank() const { return rank_; }
  int size() const { return size_; }
  /// Whether this is not a forked child of the process that joined.
  bool is_ours() const { return generation_ == fork_generation(); }

  /// `work` takes the Collectives and the numbered call.
  template <class Work>
  void collective(Call call, const Work& work) {
    run(collective_, call, [&] { work(collectives_, call); });
  }
  void send(Call call, const std::byte* data, int to);
  void receive(Call call, std::byte* data, int from);

  void set_timeout(Duration timeout);
  void abort();
  /// Tells tpurun how far this rank has come, so that it can fail those who wait for more.
  void say_farewell();

 private:
  struct Lane {
    Lane(peers::Depot* depot, peers::Lane kind) : courier(depot, kind) {}

    peers::Courier courier;
    std::mutex mutex;
    std::atomic<uint64_t> calls_begun = 0;
  };

  template <class Work>
  void run(Lane& lane, Call& call, const Work& work) {
    if (depot_ && !is_ours())
      throw std::invalid_argument("this group was joined before a fork, and only the parent can use it");
    const std::scoped_lock lock(lane.mutex);
    if (depot_) depot_->group.throw_if_failed();
    call.number = lane.calls_begun.load(std::memory_order_relaxed) + 1;
    lane.calls_begun.store(call.number, std::memory_order_relaxed);
    try {
      work();
    } catch (const std::exception& error) {
      break_off(call, error);
      throw;
    }
  }
  void break_off(const Call& call, const std::exception& error);
  Lane& message_lane(peers::Lane kind, int peer);

  int rank_, size_;
  unsigned generation_;
  std::unique_ptr<peers::Depot> depot_;  ///< None in a group of one.
  Lane collective_;
  collectives::Collectives collectives_;
  std::mutex lanes_mutex_;
  std::map<std::pair<peers::Lane, int>, Lane> message_lanes_;
};

}  // namespace tpurun::library
