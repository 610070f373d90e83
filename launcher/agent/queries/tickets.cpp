#include "launcher/agent/queries/queries.h"

#include <fcntl.h>
#include <sys/file.h>

#include <set>

#include "base/owner_lock.h"
#include "launcher/agent/prepare/machine.h"

namespace tpurun::agent {
namespace {

/// It sorts before every ticket.
constexpr const char* kTakenMark = "+";

}  // namespace

Tickets::Tickets(const std::string& agent_path)
    : folder_(queue_folder(agent_path) + "/" + host_name() + "/") {}

void Tickets::keep_taken(const std::string& ticket) {
  held_[kTakenMark + ticket] = hold_file(folder_ + kTakenMark + ticket);
}

QueueSeen Tickets::hold(const HoldTickets& order) {
  make_folders(folder_);
  const Fd turn(open((folder_ + ".turn").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!turn || flock(turn.get(), LOCK_EX) != 0)
    return {.trouble = "it cannot keep a queue in " + folder_ + ": " + error_text(errno)};

  const std::string mark = kTakenMark + order.own;
  std::set<std::string> wanted(order.followers.begin(), order.followers.end());
  if (order.waits) wanted.insert(order.own);
  std::erase_if(held_, [&](const auto& entry) {
    return entry.first == mark ? !order.takes : !wanted.contains(entry.first);
  });
  for (const std::string& ticket : wanted) {
    if (!held_[ticket]) held_[ticket] = hold_file(folder_ + ticket);
  }
  QueueSeen seen;
  for (const std::string& name : list_directory(folder_)) {
    if (name.starts_with('.') || name == mark || wanted.contains(name)) continue;
    if (!is_held(folder_ + name)) {
      unlink((folder_ + name).c_str());
    } else if (name < order.own) {
      seen.ahead.push_back(name);
    }
  }
  std::ranges::sort(seen.ahead);
  if (order.takes && seen.ahead.empty() && !held_[mark]) keep_taken(order.own);
  seen.is_taken = order.takes && held_[mark];
  if (order.takes && seen.ahead.empty() && !seen.is_taken) seen.trouble = "it cannot write in " + folder_;
  return seen;
}

}  // namespace tpurun::agent
