// Ranks that provably disagree: at the same place of one group they have made different calls.
#include <fmt/core.h>

#include "launcher/supervisor/policies/tangle.h"

namespace tpurun::supervision {
namespace {

/// NCCL makes its barrier of an all-reduce, and records a batch of calls under one number.
bool is_comparable(const Collective& call) {
  return call.number > 0 && !contains(call.operation, "coalesced") && call.operation != "all_reduce_barrier";
}

std::string describe(const Collective& call) {
  return call.operation + (call.data.empty() ? "" : " on " + call.data);
}

}  // namespace

std::optional<Finding> find_mismatch(const Job& job, const Answers* stacks) {
  using Place = std::tuple<std::string, std::string, int64_t>;
  std::map<Place, std::map<std::string, Ranks>> calls;
  for (const auto& [key, record] : job.records) {
    if (const auto& call = record.what.awaited; call && is_comparable(*call))
      calls[{call->group, call->backend, call->number}];
  }
  if (calls.empty() || !has_one_torch_world(job)) return std::nullopt;
  for (const auto& [key, record] : job.records) {
    if (record.what.has_left && !job.failing_since) continue;
    std::map<Place, std::string> own;
    for (const Collective& call : record.what.latest)
      own[{call.group, call.backend, call.number}] = is_comparable(call) ? describe(call) : "";
    if (const auto& call = record.what.awaited; call && is_comparable(*call))
      own[{call->group, call->backend, call->number}] = describe(*call);
    for (const auto& [place, call] : own) {
      if (calls.contains(place) && !call.empty()) calls[place][call].push_back(Rank{key.second});
    }
  }
  const auto found = std::ranges::find_if(calls, [](const auto& entry) { return entry.second.size() > 1; });
  if (found == calls.end()) return std::nullopt;

  std::vector<std::pair<std::string, Ranks>> sides(found->second.begin(), found->second.end());
  std::ranges::stable_sort(sides, {}, [](const auto& side) { return side.second.size(); });
  const Tangle tangle = find_tangle(job, stacks);
  Strings parts;
  for (const auto& [call, ranks] : sides) {
    const auto party = tangle.parties.find(ranks[0]);
    const std::string line = party == tangle.parties.end() ? "" : party->second.seen.line;
    parts.push_back(
        fmt::format("{} called {}{}", name_ranks(ranks), call, line.empty() ? "" : " (" + line + ")"));
  }
  const auto& [group, backend, call_number] = found->first;
  Finding cause{
      .kind = Problem::mismatch,
      .message = fmt::format("the ranks disagree at collective {}{}: {}", call_number,
                             group == "0" ? "" : " of group " + group.substr(0, 12), join(parts, "; ")),
      .hint = "every rank must make the same collective calls in the same order, with equal types and sizes"};
  const auto odd = tangle.parties.find(sides[0].second[0]);
  if (sides[0].second.size() == sides[1].second.size() || odd == tangle.parties.end()) return cause;
  return job.finding(cause.kind, job.task(odd->second.task), cause.message, cause.hint);
}

}  // namespace tpurun::supervision
