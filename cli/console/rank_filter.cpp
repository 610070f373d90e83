#include "cli/console/rank_filter.h"

#include <fmt/core.h>

#include "launcher/record/run_directory.h"

namespace tpurun {

RankFilter::RankFilter(const std::string& text, const std::string& flag) {
  const std::string word = lower(trim(text));
  all_ = word == "all";
  is_chief_ = word == "chief";
  if (all_ || word == "none") return;
  ranges_ = parse_ranges(is_chief_ ? "0" : word).value_or(Ranges{});
  if (ranges_.empty())
    throw UsageError(fmt::format("{} takes all, chief, none or ranks such as 0,4-7, not \"{}\"", flag, text));
}

void RankFilter::follow_chief(int rank) {
  if (is_chief_) ranges_ = {{rank, rank}};
}

}  // namespace tpurun
