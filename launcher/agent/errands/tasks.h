// What each errand does. Every call blocks, and may throw.
#pragma once

#include <atomic>

#include "launcher/agent/errands/data_cache.h"
#include "launcher/agent/errands/errands.h"
#include "launcher/bucket/access.h"
#include "launcher/bucket/lease.h"
#include "launcher/checkpoint/remote_store.h"

namespace tpurun::agent {

struct Errands::Tools {
  /// The prefix of checkpoints, on the chief.
  struct Prefix {
    Prefix(std::string place, const std::string& run_id, Duration patience)
        : url(std::move(place)), lease(run_id, patience) {}
    const std::string url;
    bucket::Lease lease;
  };
  std::shared_ptr<Prefix> prefix() {
    const std::scoped_lock lock(mutex);
    return shared_prefix;
  }

  const std::string agent_path;
  bucket::Access access;
  std::atomic<uint64_t> moves = 0;
  std::atomic<uint64_t> cuts = 0;  ///< The supervisor's errands end when it changes.
  std::atomic<bool> is_finishing = false;
  std::mutex mutex;
  std::shared_ptr<Prefix> shared_prefix;

  // Only the thread of the errands touches these.
  DataCache cache;
  UseBuckets use;
  RunKey key;
  std::optional<checkpoint::StoreServer> server;
  std::optional<int> listed_for;  ///< The attempt that has last known `lists` to be true.
  std::vector<Checkpoint> lists;

  // Only the thread of the lease touches these.
  std::optional<bucket::Bucket> leasing;
  uint64_t leasing_version = 0;
};

struct Context {
  Errands::Tools& tools;
  const std::string& url;
  const CheckpointFolder& folder;
  bucket::Rclone::Watch watch;
};

ErrandDone run_errand(const Errand::Task& task, const Context& context);

/// The socket on which a run's agent takes renewed keys.
std::string keys_socket(const std::string& run_id, const std::string& host);

}  // namespace tpurun::agent
