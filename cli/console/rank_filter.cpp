#include "cli/console/rank_filter.h"

#include <fmt/core.h>

#include <algorithm>

#include "launcher/record/run_directory.h"

namespace tpurun {

RankFilter::RankFilter(const std::string& text, const std::string& flag) {
  const std::string word = lower(trim(text));
  all_ = word == "all";
  if (all_ || word == "none") return;
  for (const std::string_view range : split(word == "chief" ? std::string_view("0") : word, ',')) {
    const auto ends = split(range, '-');
    const auto first = parse_integer(trim(ends.front()));
    const auto last = parse_integer(trim(ends.back()));
    if (ends.size() > 2 || !first || !last || *first > *last) {
      throw UsageError(
          fmt::format("{} takes all, chief, none or ranks such as 0,4-7, not \"{}\"", flag, text));
    }
    ranges_.emplace_back(*first, *last);
  }
}

bool RankFilter::contains(int rank) const {
  return all_ || std::ranges::any_of(ranges_,
                                     [&](auto range) { return range.first <= rank && rank <= range.second; });
}

}  // namespace tpurun
