// The agent's end of a sync. Nothing in the work folder changes until everything has arrived.
//
// Hosts that share the folder take turns under a lock. Each run marks the folder for as long as it lives.
#pragma once

#include "launcher/protocol/reports.h"

#include "launcher/sync/comparison.h"

namespace tpurun::sync {

/// Where the content of an entry can be read, and how much of it is there yet.
struct PartialFile {
  std::string path;
  int64_t bytes = 0;
};

class Receiver : Pinned {
 public:
  Receiver(std::string folder, std::string run_id, std::function<void(Report)> report);
  ~Receiver();

  void take(const SyncListing& listing);
  /// False if a file has come out wrong; that file then begins again.
  bool take_block(std::string_view bytes);
  /// For a file that was wrong at its very source.
  void refuse_changed_file();
  /// Does a short part of the work, so that the agent's heartbeats go on. Returns when to call it again.
  std::optional<Duration> work();

  const Listing& listing() const { return listing_; }
  /// For passing files on, during the sync and after it.
  PartialFile find_file(uint32_t index) const;
  bool is_receiving() const { return step_ == Step::receive && done_ < wanted_.size(); }
  SyncWanted still_wanted() const;
  bool has_ended() const { return step_ == Step::ended; }
  const std::optional<Refused>& refusal() const { return refusal_; }

 private:
  enum class Step : uint8_t { await_listing, lock, compare, receive, remove, place, ended };

  void attempt(const std::function<void()>& part);
  /// Returns whether it could do anything.
  bool advance();
  bool lock();
  void ask_for_files();
  bool write_files(std::string_view bytes);
  void put_aside();
  void reserve_room() const;
  void redate(uint32_t index) const;
  void place(uint32_t index);
  void finish();
  void let_go();
  std::string other_live_run() const;
  std::string replaced_folder() const { return own_folder_ + "/replaced/" + run_id_; }
  std::string staged(uint32_t index) const { return own_folder_ + "/staging/" + std::to_string(index); }

  std::string folder_, own_folder_, run_id_;
  std::function<void(Report)> report_;
  Step step_ = Step::await_listing;
  std::optional<Refused> refusal_;
  Fd lock_, mark_;
  bool is_first_ = false;
  Listing listing_;
  Comparison changes_;
  size_t done_ = 0;  ///< Of the current step's items.
  std::vector<uint32_t> wanted_;
  Fd file_;
  int64_t written_ = 0;
  timespec placed_at_{};
  Hasher hasher_;
};

}  // namespace tpurun::sync
