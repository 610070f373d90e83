#include "launcher/record/queue_line.h"

#include <fmt/core.h>

#include "base/interruption.h"
#include "base/owner_lock.h"

namespace tpurun {
namespace {

/// With only one, a short run could end before the next has logged in, and a stranger would get its turn.
constexpr int kLoggedIn = 2;

std::string folder_of(const std::string& place) { return place.substr(0, place.rfind('/') + 1); }

Strings hosts_in(const std::string& place) {
  const std::string text = file_text(place);
  const std::vector<std::string_view> names = words(text);
  return {names.begin(), names.end()};
}

}  // namespace

std::string place_name(const Host& host) { return host.login.username + "@" + host.name; }

std::string new_place(const Plan& plan, const std::string& run_id) {
  const std::string folder = state_folder() + "/queue/" + plan.queue.line;
  make_folders(folder);
  Strings hosts;
  for (size_t i = 0; i < plan.hosts.size() + (plan.queue.hosts == 0 ? plan.spares.size() : 0); ++i)
    hosts.push_back(place_name(plan.host_or_spare(i)));
  std::ranges::sort(hosts);
  std::string place = fmt::format("{}/{:016}.{}", folder, wall_clock_now().count(), run_id);
  if (!replace_file(place, join(hosts, " "))) throw_errno("cannot queue the run in " + folder);
  return place;
}

std::vector<Waiter> waiters_before(const std::string& place) {
  const std::string lines = state_folder() + "/queue/";
  const Strings own = hosts_in(place);
  const auto is_wanted = [&](const std::string& host) { return std::ranges::binary_search(own, host); };
  std::vector<Waiter> waiters;
  for (const std::string& line : list_directory(lines)) {
    const std::string folder = lines + line + "/";
    for (const std::string& ticket : list_directory(folder)) {
      if (ticket >= ticket_of(place) || !is_held(folder + ticket)) continue;
      Strings hosts = hosts_in(folder + ticket);
      if (folder == folder_of(place) || any_of(hosts, is_wanted))
        waiters.push_back({ticket, std::move(hosts)});
    }
  }
  std::ranges::sort(waiters, {}, &Waiter::ticket);
  return waiters;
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
