// Before the workers start, all hosts get the same compile caches: a hit on some ranks and a miss on others
// can hang a job. The chief collects what the others have, and they then take what it has.
#include <fmt/format.h>

#include "launcher/supervisor/steps.h"

namespace tpurun::supervision {
namespace {

/// After so long it is quicker to compile again.
constexpr Duration kTimeout = 2min;

}  // namespace

void CacheExchange::order(Job& job, Clerk& clerk, int host, TakeCaches order) {
  job.host(host).caches.reset();
  clerk.send(host, std::move(order));
}

void CacheExchange::collect(Job& job, Clerk& clerk) {
  TakeCaches collection;
  std::set<uint64_t> seen{0};
  for (int i = 0; i < job.host_count(); ++i) {
    HostState& host = job.host(i);
    const uint64_t digest = host.prepared ? host.prepared->caches : 0;
    host.caches = {digest, job.inventory(i).server};
    if (seen.insert(digest).second && i > 0) collection.sources.push_back(job.inventory(i).server);
  }
  if (!collection.sources.empty()) order(job, clerk, 0, collection);
}

void CacheExchange::spread(Job& job, Clerk& clerk) {
  const CachesTaken chiefs = job.host(0).caches.value_or(CachesTaken{});
  for (int i = 1; i < job.host_count(); ++i) {
    if (job.host(i).caches.value_or(CachesTaken{}).caches != chiefs.caches)
      order(job, clerk, i, {{chiefs.server}, true});
  }
}

bool CacheExchange::advance(Job& job, Clerk& clerk) {
  for (; stage_ != Stage::over && are_alike(); stage_ = Stage(static_cast<int>(stage_) + 1)) {
    if (stage_ == Stage::unbegun) collect(job, clerk);
    for (int i = 0; stage_ != Stage::unbegun && i < job.host_count() && are_alike(); ++i) {
      const std::optional<CachesTaken>& taken = job.host(i).caches;
      if (!taken && !clerk.due(job.phase_began + kTimeout)) return false;
      trouble_ = taken ? taken->trouble : "that took over " + format_duration(kTimeout);
      if (!are_alike())
        clerk.say(fmt::format(
            "this attempt does without tpurun's compile caches, since {} cannot get the other hosts': {}",
            job.host_name(i), trouble_));
    }
    if (stage_ == Stage::collecting && are_alike()) spread(job, clerk);
  }
  return true;
}

}  // namespace tpurun::supervision
