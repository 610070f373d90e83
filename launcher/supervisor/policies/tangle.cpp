#include "launcher/supervisor/policies/tangle.h"

#include <fmt/core.h>

namespace tpurun::supervision {
namespace {

using Source = Holdup::Source;

std::string name_all(const std::set<Rank>& ranks) { return name_ranks(Ranks(ranks.begin(), ranks.end())); }

std::map<Rank, Party> list_parties(const Job& job, const Answers* stacks, bool by_records) {
  std::map<Rank, Party> parties;
  std::set<TaskId> recorded;
  for (const auto& [key, record] : job.records) {
    if (by_records) parties[Rank{key.second}] = {*recorded.insert(key.first).first, record.what.pid, &record};
  }
  for (const TaskState& worker : job.workers()) {
    if (!by_records || (job.plan.starts_each_rank() && !recorded.contains(worker.id)))
      parties.try_emplace(worker.rank(), Party{worker.id});
  }
  std::map<TaskId, const TaskAnswer*> answers;
  for (size_t host = 0; stacks != nullptr && host < stacks->size(); ++host) {
    for (const TaskAnswer& answer : (*stacks)[host].tasks) answers[answer.task] = &answer;
  }
  for (auto& [rank, party] : parties) {
    const TaskState& task = job.task(party.task);
    if (answers.contains(party.task)) party.seen = sight(answers[party.task]->stacks, party.pid);
    const auto process = std::ranges::find(task.activity.processes, party.pid, &ProcessView::pid);
    if (party.seen.place.empty() && process != task.activity.processes.end() && process->suspended)
      party.seen = {.place = "is stopped by a signal", .is_frozen = true};
    if (party.seen.place.empty() && task.exit) party.seen.place = "has exited";
  }
  return parties;
}

/// A rank that has failed in its wait is still an echo of the one that it waited for.
const Collective* awaited_by(const Job& job, const Party& party) {
  if (party.record == nullptr || !party.record->what.awaited || party.seen.is_frozen) return nullptr;
  return !party.record->what.has_left || job.failing_since ? &*party.record->what.awaited : nullptr;
}

std::string name_call(const Collective& call) {
  if (call.number == 0) return call.operation;
  return fmt::format("{} {}{}", call.operation, call.number,
                     call.group == "0" ? "" : " of group " + call.group.substr(0, 12));
}

std::string with_line(const std::string& call, const Party& party) {
  return "in " + call + (party.seen.line.empty() ? "" : " (" + party.seen.line + ")");
}

void add_recorded_waits(const Job& job, Tangle& tangle) {
  std::map<std::tuple<std::string, std::string, int64_t>, Holdup> calls;
  std::map<std::string, std::map<Rank, std::map<std::string, int64_t>>> entered;  // By group and back end.
  for (const auto& [rank, party] : tangle.parties) {
    if (party.record == nullptr) continue;
    for (const GroupProgress& group : party.record->what.groups)
      entered[group.name][rank][group.backend] = party.seen.is_frozen ? -1 : group.entered;
    const Collective* call = awaited_by(job, party);
    if (call == nullptr) continue;
    Holdup& holdup =
        calls
            .try_emplace({call->group, call->backend, call->number > 0 ? call->number : -1 - number(rank)},
                         Holdup{.place = with_line(name_call(*call), party), .source = Source::recorder})
            .first->second;
    holdup.waiters.insert(rank);
    holdup.since = std::min(holdup.since, party.record->waiting_since);
    tangle.waiters.insert(rank);
  }
  for (auto& [call, holdup] : calls) {
    const auto& [group, backend, call_number] = call;
    for (auto& [rank, latest] : entered[group]) {
      if (call_number > 0 ? latest[backend] < call_number : !tangle.waiters.contains(rank))
        holdup.missing.insert(rank);
    }
    tangle.holdups.push_back(std::move(holdup));
  }
}

/// Stacks do not show who takes part in a call, so whoever waits nowhere counts as missing.
void add_seen_waits(const Job& job, Tangle& tangle) {
  std::map<std::pair<std::string, std::optional<int>>, Holdup> places;
  for (const auto& [rank, party] : tangle.parties) {
    if (party.seen.call.empty() || !tangle.waiters.insert(rank).second) continue;
    const std::string place = with_line(party.seen.call, party);
    Holdup& holdup =
        places.try_emplace({place, party.seen.peer}, Holdup{.place = place, .source = Source::stacks})
            .first->second;
    holdup.waiters.insert(rank);
    holdup.since = std::min(holdup.since, job.task(party.task).waiting.end(0ms));
  }
  for (auto& [key, holdup] : places) {
    for (const auto& [rank, party] : tangle.parties) {
      const bool takes_part = job.task(party.task).has_joined() && !job.task(party.task).exited_badly();
      if (key.second ? number(rank) == key.second : takes_part && !tangle.waiters.contains(rank))
        holdup.missing.insert(rank);
    }
    tangle.holdups.push_back(std::move(holdup));
  }
}

/// Where all wait, a single rank that waits somewhere else than the rest is the likeliest cause.
std::optional<Rank> find_odd_waiter(const Tangle& tangle) {
  if (tangle.holdups.size() != 2 || tangle.waiters.size() < 3) return std::nullopt;
  const auto alone =
      std::ranges::find_if(tangle.holdups, [](const Holdup& each) { return each.waiters.size() == 1; });
  return alone != tangle.holdups.end() && alone->source != Source::tpurun
             ? std::optional(*alone->waiters.begin())
             : std::nullopt;
}

}  // namespace

bool has_one_torch_world(const Job& job) {
  std::set<int> ranks;
  return !job.records.empty() &&
         all_of(job.records, [&](const auto& entry) { return ranks.insert(entry.first.second).second; });
}

Tangle find_tangle(const Job& job, const Answers* stacks) {
  Tangle tangle{.holdups = list_own_waits(job)};
  const bool by_records = tangle.holdups.empty() && has_one_torch_world(job);
  tangle.parties = list_parties(job, stacks, by_records);
  for (const Holdup& holdup : tangle.holdups)
    tangle.waiters.insert(holdup.waiters.begin(), holdup.waiters.end());
  if (by_records) add_recorded_waits(job, tangle);
  if (tangle.parties.size() > 1) add_seen_waits(job, tangle);

  std::set<Rank> missing;
  for (const Holdup& holdup : tangle.holdups) missing.insert(holdup.missing.begin(), holdup.missing.end());
  std::ranges::copy_if(missing, std::back_inserter(tangle.culprits),
                       [&](Rank rank) { return !tangle.waiters.contains(rank); });
  std::ranges::stable_partition(tangle.culprits,
                                [&](Rank rank) { return tangle.parties.at(rank).seen.is_frozen; });
  return tangle;
}

std::string name_party(const Job& job, Rank rank, TaskId task) {
  return fmt::format("rank {} on {}", number(rank), job.host_name(job.task(task).host));
}

std::string describe_holdup(const Job& job, const Holdup& holdup, bool names_missing) {
  const bool is_one = holdup.waiters.size() == 1;
  std::string verb = is_one ? "waits" : "wait";
  if (holdup.source != Source::tpurun && holdup.since < kNever)
    verb = fmt::format("{} waited {}", is_one ? "has" : "have",
                       format_duration(std::max<Duration>(
                           std::chrono::round<std::chrono::seconds>(job.now - holdup.since), 1s)));
  return fmt::format("{} {} {}{}", name_all(holdup.waiters), verb, holdup.place,
                     names_missing && !holdup.missing.empty() ? " for " + name_all(holdup.missing) : "");
}

std::optional<Finding> describe_tangle(const Job& job, const Tangle& tangle) {
  constexpr size_t kMostHoldups = 6, kMostCulprits = 3;
  if (tangle.holdups.empty()) return std::nullopt;
  const bool is_simple = tangle.holdups.size() == 1 && tangle.holdups[0].source != Source::tpurun &&
                         tangle.culprits.size() <= kMostCulprits;
  Strings parts;
  for (const Holdup& holdup : tangle.holdups) {
    if (parts.size() < kMostHoldups) parts.push_back(describe_holdup(job, holdup, !is_simple));
  }
  for (size_t i = 0; i < std::min(tangle.culprits.size(), kMostCulprits); ++i) {
    const Party& party = tangle.parties.at(tangle.culprits[i]);
    const std::string& place = party.seen.place;
    const std::string name = name_party(job, tangle.culprits[i], party.task);
    if (is_simple && !party.seen.is_frozen) {
      parts.push_back(name + " has not entered it" + (place.empty() ? "" : ", and " + place));
    } else if (!place.empty()) {
      parts.push_back(fmt::format("{}{} {}", name, place.starts_with("its ") ? ":" : "", place));
    }
  }
  const std::optional<Rank> blamed = tangle.culprits.empty() ? find_odd_waiter(tangle) : tangle.culprits[0];
  Finding finding{.message = join(parts, "; ")};
  if (blamed)
    finding = job.finding(Problem::none, job.task(tangle.parties.at(*blamed).task), finding.message);
  const auto is_unrecorded = [](const auto& entry) { return !entry.second.what.has_recorder; };
  if (!job.records.empty() && tangle.holdups[0].source == Source::stacks &&
      all_of(job.records, is_unrecorded))
    finding.notes.emplace_back(
        "this goes by stacks alone, since PyTorch's flight recorder is off or shows nothing here");
  return finding;
}

}  // namespace tpurun::supervision
