// The stores of checkpoints on a plan's hosts, through a login to each. Every call blocks, and throws
// Interrupted.
#pragma once

#include "launcher/checkpoint/requests.h"
#include "launcher/session/hosts/host_group.h"

namespace tpurun {

class HostStores {
 public:
  /// `plan` must outlive it.
  HostStores(const Plan& plan, Fleet& fleet);

  /// Of those that are trusted and have been copied. Its id is the lowest if there is none.
  const Checkpoint& newest() const { return newest_; }
  bool reached(size_t host) { return group_.reached(host); }
  checkpoint::Call call(size_t host);
  /// For the content of each file, a host that has it.
  std::map<sync::Content, size_t> find(const SavedFiles& files);

 private:
  struct Line {
    std::vector<checkpoint::Request> requests;
    size_t sent = 0;
    std::deque<checkpoint::Response> responses;
    size_t unawaited = 0;
  };

  std::vector<checkpoint::Response> ask_all(const checkpoint::Request& request);
  checkpoint::Response await(size_t host);

  const Plan& plan_;
  HostGroup group_;
  std::vector<Line> lines_;
  Checkpoint newest_;
};

}  // namespace tpurun
