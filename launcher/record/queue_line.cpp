#include "launcher/record/queue_line.h"

#include <fmt/core.h>

#include <filesystem>

#include "base/interruption.h"
#include "base/owner_lock.h"
#include "base/time.h"

namespace tpurun {
namespace {

/// With only one, a short run could end before the next has logged in, and a stranger would get its turn.
constexpr int kLoggedIn = 2;

std::string folder_of(const std::string& place) { return place.substr(0, place.rfind('/') + 1); }

}  // namespace

std::string new_place(const std::string& line, const std::string& run_id) {
  const std::string folder = state_folder() + "/queue/" + line;
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  return fmt::format("{}/{:016}.{}", folder, wall_clock_now().count(), run_id);
}

Strings tickets_beside(const std::string& place) {
  Strings tickets = list_directory(folder_of(place));
  std::erase_if(tickets, [&](const std::string& ticket) { return !is_held(folder_of(place) + ticket); });
  std::ranges::sort(tickets);
  return tickets;
}

void await_front(const std::string& place, Time deadline) {
  while (monotonic_now() < deadline) {
    const Strings tickets = tickets_beside(place);
    const auto own = std::ranges::lower_bound(tickets, ticket_of(place));
    if (own - tickets.begin() < kLoggedIn) return;
    for (const std::string before = folder_of(place) + own[-kLoggedIn];
         is_held(before) && monotonic_now() < deadline;)
      pause_for(200ms);
  }
}

Fd await_turn(const std::string& place, Time deadline) {
  const std::string lock = place.substr(0, place.rfind('/')) + ".turn";
  await_front(place, deadline);
  for (; monotonic_now() < deadline; pause_for(100ms)) {
    if (const Strings tickets = tickets_beside(place); !tickets.empty() && tickets[0] < ticket_of(place))
      continue;
    if (Fd turn = take_owner_lock(lock)) return turn;
  }
  return {};
}

}  // namespace tpurun
