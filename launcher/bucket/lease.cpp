#include "launcher/bucket/lease.h"

#include <fmt/core.h>

#include "launcher/bucket/prefix.h"

namespace tpurun::bucket {
namespace {

constexpr int kRenewalsInTerm = 6, kMostRaces = 8;
/// Google allows one write a second to a name.
constexpr Duration kShortestTerm = 1100ms * kRenewalsInTerm, kLongestTerm = 30s;
constexpr std::string_view kText =
    "tpurun renews this while the run that it names writes checkpoints here.\n";

/// Its name is NUMBER.TERM.ATTEMPT.RUN, so a listing tells all.
struct Entry {
  Object object;
  int64_t number = 0;
  Duration term{};
  int attempt = 0;
  std::string run_id;
};

std::vector<Entry> entries_in(const std::vector<Object>& objects) {
  std::vector<Entry> entries;
  for (const Object& object : objects) {
    const Strings parts = strings_of(split(leaf_of(object.name), '.'));
    if (!object.name.starts_with(kLeases) || parts.size() < 4 || number_in(parts[0]) <= 0) continue;
    entries.push_back({object, number_in(parts[0]), std::min(Duration(number_in(parts[1])), kLongestTerm),
                       number_in<int>(parts[2]), join({parts.begin() + 3, parts.end()}, ".")});
  }
  std::ranges::sort(entries, {}, &Entry::number);
  return entries;
}

std::vector<Entry> list_entries(Bucket& bucket) {
  return entries_in(bucket.list(std::string(kLeases.substr(0, kLeases.size() - 1))));
}

[[noreturn]] void refuse(const std::string& rival) {
  throw Error(Problem::bucket_in_use, "the live run " + rival + " keeps its checkpoints there",
              "wait for it, or give this run another prefix, such as one with {run} in it");
}

/// The dates are the server's, so its time is read from an object too.
void outwait(Bucket& bucket, const Entry& rival) {
  const std::string clock = std::string(kLeases) + "clock-" + random_word(8);
  bucket.write(clock, "\n");
  const std::vector<Object> objects = bucket.list(std::string(kLeases.substr(0, kLeases.size() - 1)));
  bucket.remove(clock);
  const Object* now = find_by(objects, clock, &Object::name);
  const Duration age((now != nullptr ? std::max<int64_t>(now->modified - rival.object.modified, 0) : 0) /
                     1'000'000);
  for (const Time end = monotonic_now() + rival.term - age;; bucket.pause(250ms)) {
    const std::vector<Entry> entries = list_entries(bucket);
    const Entry* same = find_by(entries, rival.number, &Entry::number);
    if (same != nullptr && same->run_id == rival.run_id && same->object.modified != rival.object.modified)
      refuse(rival.run_id);
    if (same == nullptr || monotonic_now() >= end) return;
  }
}

}  // namespace

Lease::Lease(std::string run_id, Duration patience)
    : run_id_(std::move(run_id)), term_(std::clamp(patience / 2, kShortestTerm, kLongestTerm)) {}

Duration Lease::between_renewals() const { return term_ / kRenewalsInTerm; }

std::string Lease::name() const {
  const std::scoped_lock lock(mutex_);
  return name_;
}

std::string Lease::rename(std::string name) {
  const std::scoped_lock lock(mutex_);
  return std::exchange(name_, std::move(name));
}

void Lease::take(Bucket& bucket, int attempt) {
  release(bucket);
  for (int races = 0;; bucket.pause(jittered_backoff(races, 200ms))) {
    const std::vector<Entry> before = list_entries(bucket);
    for (const Entry& each : before) {
      if (each.run_id == run_id_ && each.attempt > attempt)
        throw Error(Problem::bucket_in_use, "a later attempt has taken over");
    }
    // Any lease but the latest has been taken over already.
    if (!before.empty() && before.back().run_id != run_id_) outwait(bucket, before.back());
    const int64_t number = before.empty() ? 1 : before.back().number + 1;
    const std::string own = fmt::format("{}{}.{}.{}.{}", kLeases, number, term_.count(), attempt, run_id_);
    bucket.write(own, kText);
    const std::vector<Entry> after = list_entries(bucket);
    const auto is_known = [&](const Entry& each) {
      return each.object.name == own ||
             any_of(before, [&](const Entry& old) { return old.object.name == each.object.name; });
    };
    const auto racer = std::ranges::find_if_not(after, is_known);
    if (racer == after.end()) {
      rename(own);
      for (const Entry& each : before) bucket.remove(each.object.name);
      return;
    }
    bucket.remove(own);
    if (++races == kMostRaces) refuse(racer->run_id);
  }
}

bool Lease::is_latest_in(const std::vector<Object>& objects) const {
  const std::vector<Entry> entries = entries_in(objects);
  return !entries.empty() && entries.back().object.name == name();
}

void Lease::renew(Bucket& bucket) const {
  const std::string own = name();
  if (!own.empty()) bucket.write(own, kText);
  if (!own.empty() && own != name()) bucket.remove(own);  // It has been released meanwhile.
}

void Lease::release(Bucket& bucket) {
  if (const std::string own = rename(""); !own.empty()) bucket.remove(own);
}

}  // namespace tpurun::bucket
