// Errands that the supervisor has given to some of the hosts at once.
#pragma once

#include "launcher/supervisor/clerk.h"

namespace tpurun::supervision {

class ErrandRound {
 public:
  /// The answers to the round before no longer count.
  void begin(Job& job);
  void send(Job& job, Clerk& clerk, int host, const std::string& url, Errand::Task task);
  /// Whether each of those hosts has answered, is lost, or has stopped getting on.
  bool is_over(const Job& job, Clerk& clerk) const;
  std::optional<Finding> first_trouble(const Job& job) const;

 private:
  int step_ = 0;
  std::vector<int> awaited_;
};

/// A job that has succeeded without tpurun has its hosts upload the outputs that go to a bucket, since those
/// hosts may be gone before tpurun is back. Whatever this leaves out, tpurun's own fetch brings.
class EarlyUpload {
 public:
  /// Returns whether the attempt's end must wait.
  bool advance(Job& job, Clerk& clerk, const std::function<Summary()>& summary);

 private:
  ErrandRound round_;
  size_t next_output_ = 0;
};

}  // namespace tpurun::supervision
