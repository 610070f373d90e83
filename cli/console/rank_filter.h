// Which ranks to show: all, chief, none, or a list such as 0,4-7.
#pragma once

#include "base/text.h"

namespace tpurun {

class RankFilter {
 public:
  /// Throws UsageError, which names `flag`.
  RankFilter(const std::string& text, const std::string& flag);

  bool contains(int rank) const { return all_ || is_within(rank, ranges_); }
  bool is_chief() const { return is_chief_; }
  void follow_chief(int rank);
  bool is_all() const { return all_; }

 private:
  bool all_ = false, is_chief_ = false;
  Ranges ranges_;
};

}  // namespace tpurun
