// tpurun's end of a sync. Each host gets the listing, says what it lacks, and gets that as one compressed
// stream.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>

#include "launcher/supervisor/events.h"
#include "launcher/sync/source_tree.h"

namespace tpurun::sync {

class Sender {
 public:
  /// Throws std::system_error if the tree has too many files.
  Sender(const Plan& plan, SourceTree tree);
  void connect(std::function<void(int host, const Order&)> send, std::function<void(const Notice&)> say);

  void begin(int host) const { send_(host, listing_); }
  void on_wanted(int host, const SyncWanted& wanted);
  void on_taken(int host);

 private:
  struct Place {
    size_t file = 0;  ///< Among the wanted ones.
    int64_t offset = 0;
    auto operator<=>(const Place&) const = default;
  };
  struct Block {
    SyncBlock order;
    Place end;
    int64_t bytes = 0;
  };
  struct Stream {
    std::vector<uint32_t> files;
    uint64_t identity = 0;
    Place next;
    std::deque<int64_t> in_flight;
  };

  const Block& next_block(const Stream& stream);
  void fill_window(int host);
  void report_progress();

  const Plan& plan_;
  SourceTree tree_;
  Order listing_;
  std::function<void(int, const Order&)> send_;
  std::function<void(const Notice&)> say_;
  std::map<int, Stream> streams_;
  /// Most hosts want the same files at about the same time, so each block is compressed once.
  std::map<std::pair<uint64_t, Place>, Block> blocks_;
  std::deque<std::pair<uint64_t, Place>> block_order_;
  int64_t bytes_wanted_ = 0, bytes_taken_ = 0;
  size_t most_files_ = 0, most_removed_ = 0;
  std::set<std::string> kept_;
  bool has_named_skipped_ = false, has_summed_up_ = false;
  Time next_word_ = monotonic_now() + 2s;
};

}  // namespace tpurun::sync
