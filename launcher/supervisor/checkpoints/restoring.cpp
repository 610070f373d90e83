// Before the workers start, every host's folder becomes the newest checkpoint that can be had whole.
#include <fmt/core.h>

#include "launcher/supervisor/checkpoints/keeper.h"
#include "launcher/supervisor/checkpoints/merging.h"

namespace tpurun::supervision {
namespace {

constexpr const char* kStores = ".tpurun/checkpoints.1";

void warn_of_torn_files(const Job& job, Clerk& clerk) {
  std::optional<Finding> warning;
  for (int i = 0; i < job.host_count(); ++i) {
    const std::optional<CheckpointDone>& done = job.host(i).folder.done;
    if (!done || done->set_aside.empty()) continue;
    const std::string where = fmt::format("on {}, {} is now in {}", job.host_name(i),
                                          join_some(done->set_aside, 2), done->aside_folder);
    if (!warning)
      warning = {Problem::checkpoint_torn, std::nullopt, job.host_name(i),
                 "what is no part of the last safe checkpoint has been moved aside"};
    if (warning->notes.size() < 4) warning->notes.push_back(where);
  }
  if (warning) clerk.warn(*warning);
}

}  // namespace

void CheckpointKeeper::begin_restore(Job& job, Clerk& clerk) {
  std::set<std::string> disks;
  std::vector<std::pair<int, const Holdings*>> hosts;
  for (int i = 0; i < job.host_count(); ++i) {
    if (!disks.insert(job.holdings(i).depot.disk).second) continue;
    disks_.push_back(i);
    hosts.emplace_back(seat_of(job, i), &job.holdings(i));
  }
  std::vector<const Holdings*> spares;
  for (const SpareState& spare : job.spares) {
    if (spare.holdings) spares.push_back(&*spare.holdings);
  }
  candidates_ = find_candidates(hosts, spares);
  order_restore(job, clerk);
}

void CheckpointKeeper::order_restore(Job& job, Clerk& clerk) {
  safe_ = std::move(candidates_.front());
  candidates_.erase(candidates_.begin());
  // The files of a seat that is empty, or that shares the chief's disk now, become the chief's.
  std::set<int> seats;
  for (const int host : disks_) seats.insert(seat_of(job, host));
  std::set<std::string> chiefs;
  for (const SavedFile& file : files_for(safe_, seat_of(job, 0))) {
    if (!seats.contains(file.seat)) chiefs.insert(file.name);
  }
  std::erase_if(safe_.files, [&](const SavedFile& file) {
    return !seats.contains(file.seat) && chiefs.erase(file.name) == 0;
  });
  for (SavedFile& file : safe_.files) file.seat = seats.contains(file.seat) ? file.seat : seat_of(job, 0);
  const auto is_gone = [&](const Writes& writes) { return !seats.contains(writes.seat); };
  if (safe_.ranks != job.layout.world_size || std::ranges::any_of(safe_.shape, is_gone)) safe_.shape.clear();

  begin_step(Stage::restoring);
  const auto copies = std::min(static_cast<size_t>(job.plan.checkpoints.copies), disks_.size() - 1);
  for (size_t disk = 0; disk < disks_.size(); ++disk) {
    Restore restore{step_, safe_, seat_of(job, disks_[disk]), {}, targets_of(job, disk)};
    for (size_t behind = 0; behind <= copies; ++behind)
      restore.kept_seats.push_back(seat_of(job, disks_[(disk + disks_.size() - behind) % disks_.size()]));
    order(job, clerk, disks_[disk], restore);
  }
}

Findings CheckpointKeeper::conclude_restore(Job& job, Clerk& clerk) {
  warn_of_torn_files(job, clerk);
  const auto failure = first_failure(job);
  if (!failure) {
    restored_ = safe_.files;
    shape_ = safe_.shape;
    for (const SavedFile& file : restored_) judged_.insert(version_of(file));
    if (!restored_.empty()) {
      const Duration age = std::max<Duration>(job.holdings(0).clock - safe_.saved_at, 0ms);
      saved_at_ = job.phase_began - age;
      clerk.say(Notice::Level::info, fmt::format("{} holds the checkpoint from {} ago{} on every host",
                                                 job.plan.checkpoints.path, format_duration(age),
                                                 safe_.run_id.empty() || safe_.run_id == job.layout.run_id
                                                     ? ""
                                                     : ", which " + safe_.run_id + " saved,"));
    }
    note_safe(job, clerk, Stage::noting_restored);
    return {.is_pending = true};
  }
  const std::string& host = job.host_name(failure->first);
  const std::string& trouble = failure->second.trouble;
  if (failure->second.how != CheckpointDone::How::lacking)
    return found(Outcome::not_started,
                 {Problem::checkpoint, std::nullopt, host,
                  fmt::format("{}: the checkpoint cannot be restored: {}", host, trouble),
                  "check the free space and the permissions there"});
  if (candidates_.empty())
    return found(
        Outcome::not_started,
        {Problem::checkpoint_lost, std::nullopt, host,
         fmt::format("{} cannot get the checkpoint's {}", host, trouble),
         fmt::format(
             "bring back the host that has it, or open the firewall between the hosts. To start afresh, "
             "remove {} and the {} beside it on every host",
             job.plan.checkpoints.path, kStores)});
  clerk.warn(
      {Problem::checkpoint_lost, std::nullopt, host,
       fmt::format("{} cannot get the newest checkpoint's {}; {}", host, trouble,
                   candidates_[0].files.empty() ? "the job starts afresh" : "the one before it is used"),
       "a checkpoint outlives the loss of as many hosts as `checkpoints.copies` says"});
  order_restore(job, clerk);
  return {.is_pending = true};
}

Findings CheckpointKeeper::restore(Job& job, Clerk& clerk) {
  if (!job.plan.has_checkpoints()) return {};
  if (stage_ == Stage::unbegun) begin_restore(job, clerk);
  const Duration patience = job.plan.timeouts.stall.value_or(kNever);
  if (stage_ == Stage::starting) {
    const auto slow =
        std::ranges::find_if(job.hosts, [](const HostState& host) { return !host.folder.still; });
    if (slow == job.hosts.end()) stage_ = Stage::watching;
    if (slow == job.hosts.end() || !clerk.due(slow->folder.moved_at + patience))
      return {.is_pending = slow != job.hosts.end()};
    return found(Outcome::stalled,
                 {.kind = Problem::stall,
                  .message = "a host cannot list " + job.plan.checkpoints.path + " (`timeouts.stall`)"});
  }
  if (!is_step_over(job, clerk, patience)) {
    if (clerk.due(job.phase_began + 2s) && clerk.first_time("restoring"))
      clerk.say(Notice::Level::info, "restoring the checkpoint");
    return {.is_pending = true};
  }
  if (stage_ == Stage::restoring || first_failure(job)) return conclude_restore(job, clerk);
  begin_step(Stage::starting);
  for (int i = 0; i < job.host_count(); ++i) order(job, clerk, i, WatchSaves{});
  return restore(job, clerk);
}

}  // namespace tpurun::supervision
