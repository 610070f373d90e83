// One run at a time writes under a prefix: the one whose lease is being renewed.
//
// It needs no conditional write, which not every server honours. A run writes its lease and then lists them
// all, so of two that do so at once, at least one sees the other.
#pragma once

#include <mutex>

#include "launcher/bucket/bucket.h"

namespace tpurun::bucket {

/// Safe to use from several threads. Every call with a Bucket blocks, and may throw Error.
class Lease {
 public:
  Lease(std::string run_id, Duration patience);

  /// It waits until another run's lease is renewed or runs out, and throws in the first case. It also throws
  /// if a later attempt of this run has had the lease.
  void take(Bucket& bucket, int attempt);
  /// Whether it still counts, by that listing of the prefix.
  bool is_latest_in(const std::vector<Object>& objects) const;
  bool is_taken() const { return !name().empty(); }
  void renew(Bucket& bucket) const;
  void release(Bucket& bucket);
  Duration between_renewals() const;

 private:
  std::string name() const;
  std::string rename(std::string name);

  std::string run_id_;
  Duration term_;
  mutable std::mutex mutex_;
  std::string name_;
};

}  // namespace tpurun::bucket
