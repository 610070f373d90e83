// Which rank is steadily the last to enter its collectives, and what that costs the others.
#pragma once

#include <map>

#include "launcher/protocol/collectives.h"

namespace tpurun::supervision {

struct Straggler {
  int rank = 0;
  TaskId task{};
  int percent =
      0;  ///< Of the time, in which all the others of its group had entered a collective and it had not.
};

class Pace {
 public:
  void note(const Arrivals& report, int host, Time now);
  /// As of the latest half minute or so.
  std::optional<Straggler> straggler() const;

 private:
  // Times are in microseconds, on the supervisor's clock.
  struct Meeting {
    int count = 0;
    int64_t last = 0, second_last = INT64_MIN;
    int last_rank = 0;
  };
  struct Lateness {
    int64_t length = 0;
    int times = 0;
  };
  struct Group {
    std::map<int64_t, Meeting> open;  ///< By number.
    std::map<int, TaskId> members;
    int64_t last_number = 0, last_at = 0;
    int64_t span = 0;
    int met = 0;
    std::map<int, Lateness> late;
    std::optional<Straggler> suspect, straggler;  ///< Of the last span, and of the last two.
  };
  struct Clock {
    int64_t behind = 0, measured_at = 0;
  };
  static void close(Group& group, int64_t number, const Meeting& meeting);

  std::map<std::string, Group> groups_;
  std::map<int, Clock> clocks_;  ///< By host.
};

}  // namespace tpurun::supervision
