#include "launcher/supervisor/checkpoints/rhythm.h"

namespace tpurun::supervision {
namespace {

/// No step of training fits into a shorter time.
constexpr int64_t kSameBurst = 50'000'000;
constexpr int64_t kOneLine = 32;
/// With more than that to compare, the latest will do.
constexpr size_t kMostCompared = 64;

/// The latest write may have been cut short.
int64_t size_of(const Writes& writes) { return std::max(writes.size, writes.smallest); }
bool is_small(const Writes& writes) { return size_of(writes) >= 0 && size_of(writes) <= kLargestStatus; }

/// Ranks write their files in any order.
bool is_of_rank(const Writes& writes) { return writes.slot.find_first_of("0123456789") != std::string::npos; }
bool may_be_settings(const Writes& writes) { return is_small(writes) && !is_of_rank(writes); }

/// The best model so far is only written when there is a better, however often that has been.
bool is_optional(const Writes& writes) { return contains(lower(writes.slot), "best"); }

}  // namespace

Rhythm::Rhythm(const Checkpoint& state) {
  std::map<int64_t, Group> by_count;
  int64_t largest = 0;
  for (const Writes& writes : state.writes) {
    by_slot_[{writes.seat, writes.slot}] = &writes;
    by_seat_[writes.seat].push_back(&writes);
    by_count[writes.count].push_back(&writes);
    largest = std::max(largest, writes.size);
  }
  for (auto& [seat, group] : by_seat_) {
    std::ranges::sort(group, std::greater(), &Writes::turn);
    group.resize(std::min(group.size(), kMostCompared));
    for (const Writes* each : group) {
      const auto is_rarer = [&](const Writes* other) {
        return each->count > 2 * other->count && other->turn > each->first_turn && !is_optional(*other);
      };
      const bool is_trifle = size_of(*each) * kSaveOverTrifle <= largest;
      const bool is_alone = by_count[each->count].size() == 1 && !by_count.contains(each->count - 1) &&
                            !by_count.contains(each->count + 1);
      if (is_small(*each) && (is_trifle || (size_of(*each) <= kOneLine && is_alone)) &&
          any_of(group, is_rarer))
        statuses_.insert(each);
    }
  }
  for (const auto& [count, behind] : by_count) {
    if (const auto ahead = by_count.find(count + 1); ahead != by_count.end())
      find_lags(ahead->second, behind);
  }
  if (by_count.contains(1)) find_lags_by_habit(by_count[1], state.habit);
}

const Writes* Rhythm::find(int seat, const std::string& slot) const {
  const auto found = by_slot_.find({seat, slot});
  return found != by_slot_.end() ? found->second : nullptr;
}

bool Rhythm::is_status(const Writes& writes) const { return statuses_.contains(&writes); }

bool Rhythm::is_aside(const SavedFile& file) const {
  return file.is_log || statuses_.contains(writes_of(file));
}

/// A job that notes each step as it begins is always one note ahead. The pause before the save, and none
/// after it, shows that.
bool Rhythm::follows_save(const Writes& writes, const Group& behind) const {
  int64_t first = INT64_MAX;
  int64_t last = 0;
  int64_t bytes = 0;
  int files = 0;
  for (const Writes* each : behind) {
    if (each->seat != writes.seat || each->turn < writes.previous_turn || each->turn > writes.turn) continue;
    first = std::min(first, each->modified);
    last = std::max(last, each->modified);
    bytes += each->size;
    ++files;
  }
  return files > 0 && is_small(writes) && (files > 1 || 2 * writes.size < bytes) &&
         writes.modified - last <= kSameBurst &&
         first - writes.previous_modified > 2 * (writes.modified - last) + kSameBurst / 2;
}

/// The job has saved twice since, so it was no save that waited for the other file.
bool Rhythm::is_stale(const Writes& ahead, const Writes& behind) const {
  return any_of(by_seat_.at(ahead.seat), [&](const Writes* other) {
    return other->previous_turn > ahead.turn && (behind.count < 2 || !is_status(*other));
  });
}

void Rhythm::find_lags(Group ahead, const Group& behind) {
  std::erase_if(ahead, [&](const Writes* each) {
    const bool follows = is_small(*each) && behind.size() <= kMostCompared && follows_save(*each, behind);
    if (follows) statuses_.insert(each);
    return is_optional(*each) || follows;
  });
  if (ahead.empty()) return;
  std::ranges::sort(ahead, std::greater(), &Writes::turn);
  std::map<int, Group> by_seat;
  for (const Writes* each : ahead) {
    if (Group& group = by_seat[each->seat]; group.size() < kMostCompared) group.push_back(each);
  }
  for (const Writes* late : behind) {
    if (is_optional(*late)) continue;
    // On one host the order is known. What came once, and before the rest, was a file of settings.
    const auto is_awaited_by = [&](const Writes* early) {
      const bool came_first = late->count == 1 && late->turn < early->previous_turn &&
                              may_be_settings(*late) && !is_of_rank(*early);
      const bool is_in_order = early->seat != late->seat || (late->turn < early->turn && !came_first);
      return is_in_order && !is_stale(*early, *late);
    };
    const Group& others = by_seat.contains(late->seat) ? by_seat[late->seat] : by_seat.begin()->second;
    if (const auto early = std::ranges::find_if(others, is_awaited_by); early != others.end())
      lags_.push_back({late, *early});
  }
}

/// The first save of an attempt is held against those of the last.
void Rhythm::find_lags_by_habit(const Group& first_writes, const std::vector<Writes>& habit) {
  std::map<std::pair<int, std::string_view>, const Writes*> earlier;
  for (const Writes& each : habit) earlier[{each.seat, each.slot}] = &each;
  // For each count of the habit, the first write that each seat has repeated.
  std::map<int64_t, std::map<int, std::pair<const Writes*, const Writes*>>> repeated;
  for (const Writes* now : first_writes) {
    const auto then = earlier.find({now->seat, now->slot});
    if (then == earlier.end() || is_optional(*now)) continue;
    auto& first = repeated[then->second->count].try_emplace(now->seat, then->second, now).first->second;
    if (then->second->turn < first.first->turn) first = {then->second, now};
  }
  for (const Writes& late : habit) {
    const auto seats = repeated.find(late.count);
    if (seats == repeated.end() || find(late.seat, late.slot) != nullptr || is_optional(late)) continue;
    const auto own = seats->second.find(late.seat);
    const auto& [then, now] = own != seats->second.end() ? own->second : seats->second.begin()->second;
    const bool is_in_order =
        then->seat != late.seat || then->turn < late.turn || is_of_rank(late) || is_of_rank(*now);
    const bool is_only_settings = is_small(*now) && !is_small(late) && late.count == 1;
    if (is_in_order && !is_only_settings && !is_stale(*now, Writes{})) lags_.push_back({&late, now});
  }
}

}  // namespace tpurun::supervision
