// tpurun's end of a sync. Each host gets the listing, says what it lacks, and gets that from here or from a
// host that has asked earlier.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "launcher/supervisor/events.h"
#include "launcher/sync/source_tree.h"
#include "launcher/sync/transfer.h"

namespace tpurun::sync {

class Sender {
 public:
  /// Throws std::system_error if the tree has too many files.
  Sender(const Plan& plan, const SourceTree& tree, const std::string& run_id);
  void connect(std::function<void(int host, const Order&)> send, std::function<void(const Notice&)> say);

  /// Gives the first order for that host.
  const Order& begin(int host);
  /// Takes any report, and heeds those about the sync.
  void hear(int host, const Report& report);

 private:
  struct Stream {
    std::vector<uint32_t> files;
    uint64_t identity = 0;
    Transfer transfer{6};
  };
  struct RelayHost {
    int host = 0;
    PeerAddress address;
    int takers = 0;
  };

  void on_wanted(int host, const SyncWanted& wanted);
  void on_taken(int host);
  void on_synced(int host, const Synced& synced);
  /// Returns whether the host has been sent to a relay.
  bool pass_to_relay(int host, const SyncWanted& wanted, int64_t bytes);
  void tell_what_stays(int host, const SyncWanted& wanted);
  const Order& block_of(const Stream& stream, const Batch& batch);
  void fill_window(int host);
  void report_progress();

  const Plan& plan_;
  const SourceTree& tree_;
  Order listing_;
  std::function<void(int, const Order&)> send_;
  std::function<void(const Notice&)> say_;
  std::map<int, Stream> streams_;
  std::vector<RelayHost> relays_;  ///< In the order in which they have asked.
  size_t first_free_relay_ = 0, hosts_synced_ = 0;
  /// Most hosts want the same files at about the same time, so each block is compressed once.
  using BlockId = std::tuple<uint64_t, size_t, int64_t>;
  std::map<BlockId, Order> blocks_;
  std::deque<BlockId> block_order_;
  int64_t bytes_wanted_ = 0, bytes_taken_ = 0;
  size_t most_files_ = 0, most_removed_ = 0;
  std::set<std::string> told_;

  Time next_word_ = monotonic_now() + 2s;
};

}  // namespace tpurun::sync
