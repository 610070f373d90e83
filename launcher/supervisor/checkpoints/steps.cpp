// The coordinator goes in steps. Each is an order to some of the hosts, and is over once all of them have
// answered.
#include "launcher/supervisor/checkpoints/coordinator.h"

namespace tpurun::supervision {

void CheckpointCoordinator::begin_step(Stage stage) {
  stage_ = stage;
  ++step_;
  awaited_.clear();
}

void CheckpointCoordinator::order(Job& job, Clerk& clerk, int host, const Order& order) {
  FolderFacts& folder = job.host(host).folder;
  folder.done.reset();
  folder.moved_at = job.now;
  awaited_.push_back(host);
  clerk.send(host, order);
}

bool CheckpointCoordinator::is_step_over(const Job& job, Clerk& clerk, Duration patience) const {
  return all_of(awaited_, [&](int index) {
    const HostState& host = job.host(index);
    const std::optional<FolderView>& view = host.folder.view;
    const bool has_answered = stage_ == Stage::starting ? view.has_value()
                              : stage_ == Stage::last_look
                                  ? view && view->is_last
                                  : host.folder.done && host.folder.done->step == step_;
    return has_answered || !host.reachable() || clerk.due(host.folder.moved_at + patience);
  });
}

std::optional<std::pair<int, CheckpointDone>> CheckpointCoordinator::first_failure(const Job& job) const {
  using How = CheckpointDone::How;
  for (const int host : awaited_) {
    const std::optional<CheckpointDone>& done = job.host(host).folder.done;
    if (!done || done->step != step_)
      return {{host, {.how = How::failed, .trouble = "its disk does not answer"}}};
    if (done->how != How::done) return {{host, *done}};
  }
  return std::nullopt;
}

/// The other disks in a ring, and then the spares.
std::vector<StoreAddress> CheckpointCoordinator::targets_of(const Job& job, size_t disk) const {
  std::vector<StoreAddress> targets;
  const StoreAddress& own = job.inventory(disks_[disk]).server;
  std::set<std::string> seen{own.store};
  for (size_t ahead = 1; ahead < disks_.size(); ++ahead)
    seen.insert(targets.emplace_back(job.inventory(disks_[(disk + ahead) % disks_.size()]).server).store);
  const bool is_shared_mount = disks_.size() == 1 && stores_.size() > 1;
  for (const SpareState& spare : job.spares) {
    if (spare.inventory && !(is_shared_mount && spare.inventory->server.disk.empty()) &&
        seen.insert(spare.inventory->server.store).second)
      targets.push_back(spare.inventory->server);
  }
  return targets;
}

void CheckpointCoordinator::note_newest(Job& job, Clerk& clerk, Stage stage) {
  begin_step(stage);
  is_noted_ = true;
  older_ = worth_keeping(newest_, std::move(older_));
  newest_.kept = mapped(older_, &Checkpoint::id);
  NoteCheckpoint note{step_, newest_};
  std::set<std::string> holders;
  for (const Strings& of_seat : newest_.holders) holders.insert(of_seat.begin(), of_seat.end());
  for (const SpareState& spare : stage == Stage::noting ? job.spares : std::vector<SpareState>{}) {
    if (spare.inventory && holders.contains(spare.inventory->server.host))
      note.spares.push_back(spare.inventory->server);
  }
  for (const int host : stores_) {
    order(job, clerk, host, note);
    note.spares.clear();
  }
}

}  // namespace tpurun::supervision
