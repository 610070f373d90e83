// What the order of a job's writes says about its saves. Files that have always been written equally often
// belong to one save, so one that is a write behind is still to come.
#pragma once

#include <map>
#include <set>

#include "launcher/protocol/checkpoint.h"

namespace tpurun::supervision {

/// A status file is no larger.
inline constexpr int64_t kLargestStatus = int64_t{64} << 10;

/// Less than this part of a save's bytes is no save.
inline constexpr int64_t kSaveOverTrifle = 8;

class Rhythm {
 public:
  /// It must not outlive `state`.
  explicit Rhythm(const Checkpoint& state);

  /// Null if the seat has written no such file in this attempt.
  const Writes* find(int seat, const std::string& slot) const;
  const Writes* writes_of(const SavedFile& file) const { return find(file.seat, slot_of(file.name)); }
  /// A small file that is written more often than the saves, or straight after each.
  bool is_status(const Writes& writes) const;
  /// A log, or such a file.
  bool is_aside(const SavedFile& file) const;

  struct Lag {
    const Writes *behind = nullptr, *ahead = nullptr;
  };
  const std::vector<Lag>& lags() const { return lags_; }

 private:
  using Group = std::vector<const Writes*>;

  bool follows_save(const Writes& writes, const Group& behind) const;
  bool is_stale(const Writes& ahead, const Writes& behind) const;
  void find_lags(Group ahead, const Group& behind);
  void find_lags_by_habit(const Group& first_writes, const std::vector<Writes>& habit);

  std::map<std::pair<int, std::string_view>, const Writes*> by_slot_;
  std::map<int, Group> by_seat_;
  std::set<const Writes*> statuses_;
  std::vector<Lag> lags_;
};

}  // namespace tpurun::supervision
