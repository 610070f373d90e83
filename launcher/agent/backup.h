// Under `restart`, this host's outputs, spool and compile caches get a copy on another host as they appear,
// so that they outlive this one. It works on a thread of its own, which yields to the job.
#pragma once

#include <memory>

#include "launcher/protocol/orders.h"

namespace tpurun::agent {

class Backup : Pinned {
 public:
  Backup();
  ~Backup() { stop(); }

  /// The first of the targets that takes the copies gets them.
  void start(const KeepCopies& order, Duration timeout);
  void stop();
  /// All that the attempt has written so far.
  void offer(WrittenFiles outputs);
  void mirror(const std::string& spool);
  void copy_cache(const std::string& folder);

 private:
  struct Shared;
  class Copier;
  std::shared_ptr<Shared> shared_;
};

}  // namespace tpurun::agent
