// Which ranks to show: all, chief, none, or a list such as 0,4-7.
#pragma once

#include <string>
#include <vector>

namespace tpurun {

class RankFilter {
 public:
  /// Throws UsageError, which names `flag`.
  RankFilter(const std::string& text, const std::string& flag);

  bool contains(int rank) const;
  bool is_all() const { return all_; }

 private:
  bool all_ = false;
  std::vector<std::pair<int64_t, int64_t>> ranges_;
};

}  // namespace tpurun
