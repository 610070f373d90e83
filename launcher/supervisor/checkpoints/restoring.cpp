// Before the workers start, every host's folder becomes the best checkpoint that can be had.
#include <fmt/core.h>

#include "launcher/supervisor/checkpoints/coordinator.h"
#include "launcher/supervisor/checkpoints/judging.h"

namespace tpurun::supervision {
namespace {

constexpr size_t kMostNotes = 4;

/// The files of a seat that is empty, or that shares another's disk now, become the chief's.
void reseat(Checkpoint& checkpoint, const std::set<int>& seats, int chief) {
  std::set<std::string> chiefs;
  for (const SavedFile& file : files_for(checkpoint, chief)) {
    if (!seats.contains(file.seat)) chiefs.insert(file.name);
  }
  std::erase_if(checkpoint.files, [&](const SavedFile& file) {
    return !seats.contains(file.seat) && chiefs.erase(file.name) == 0;
  });
  for (SavedFile& file : checkpoint.files) file.seat = seats.contains(file.seat) ? file.seat : chief;
}

Strings differences(const Inputs& before, const Inputs& now) {
  std::set<std::string> names;
  for (const auto& [own, other] : {std::pair(&before, &now), {&now, &before}}) {
    for (const InputHash& each : *own) {
      if (!has(*other, each)) names.insert(each.name);
    }
  }
  return {names.begin(), names.end()};
}

Strings where_set_aside(const Job& job) {
  Strings notes;
  for (int i = 0; i < job.host_count() && notes.size() < kMostNotes; ++i) {
    const std::optional<CheckpointDone>& done = job.host(i).folder.done;
    if (done && !done->set_aside.empty())
      notes.push_back(fmt::format("on {}, {} is now in {}", job.host_name(i), join_some(done->set_aside, 2),
                                  done->aside_folder));
  }
  return notes;
}

}  // namespace

Findings CheckpointCoordinator::begin_restore(Job& job, Clerk& clerk) {
  std::map<std::string, int> disks;
  std::set<std::string> stores;
  Survivors survivors;
  for (int i = 0; i < job.host_count(); ++i) {
    const Inventory& inventory = job.inventory(i);
    const auto [disk, is_first] = disks.try_emplace(inventory.server.disk, i);
    const bool has_own_store = stores.insert(inventory.server.store).second;
    disk_of_.push_back(disk->second);
    if (is_first) disks_.push_back(i);
    if (has_own_store) stores_.push_back(i);
    if (is_first) survivors.hosts.emplace_back(seat_of(job, i), &inventory);
    if (!is_first && has_own_store) survivors.others.push_back(&inventory);
  }
  for (const SpareState& spare : job.spares) {
    if (spare.inventory) survivors.others.push_back(&*spare.inventory);
  }
  const bool are_hosts_new =
      none_of(stores_, [&](int host) { return !job.inventory(host).checkpoints.empty(); });
  survivors.bucket = &bucket_.inventory();
  clock_offset_ = job.inventory(0).clock - job.host(0).folder.moved_at;
  const Plan& plan = job.plan;
  choices_ = choose_checkpoint(survivors, {job.layout.run_id, plan.checkpoints.marker,
                                           plan.checkpoints.is_fresh, plan.attempt == 0, plan.steps_back});
  if (choices_.rival)
    return found(
        Outcome::not_started,
        {.kind = Problem::checkpoint,
         .message = fmt::format("the hosts' {} holds what {} saved, but {} holds another training, which "
                                "{} saved",
                                plan.checkpoints.path, choices_.as_left.saved_by, plan.checkpoints.to,
                                choices_.rival->saved_by),
         .hint = "to resume the bucket's, empty that folder on the hosts; to go on with the hosts', give "
                 "`checkpoints.to` a new prefix; --fresh sets both aside"});
  restored_ = as_restored(job, choices_.candidates[0],
                          std::max(choices_.last_generation + 1, wall_time(job).count()));
  if (!are_hosts_new || !order_downloading(job, clerk)) order_gathering(job, clerk, Stage::gathering, false);
  return {};
}

Checkpoint CheckpointCoordinator::as_restored(const Job& job, Checkpoint chosen, int64_t generation) const {
  std::set<int> seats;
  for (const int host : disks_) seats.insert(seat_of(job, host));
  reseat(chosen, seats, seat_of(job, 0));
  // A first save teaches more than the settings that a fruitless attempt has written again.
  const auto has_repeated = [](const Writes& writes) { return writes.count > 1; };
  if (chosen.is_trusted() &&
      (chosen.writes.size() >= chosen.habit.size() || any_of(chosen.writes, has_repeated)))
    chosen.habit = chosen.writes;
  // A draft that a kill has closed would have been renamed.
  for (const SavedFile& file : chosen.files) {
    if (file.condition == Condition::whole) continue;
    std::erase_if(chosen.habit,
                  [&](const Writes& each) { return each.count == 1 && each.slot == slot_of(file.name); });
  }
  const auto is_gone = [&](const Writes& writes) { return !seats.contains(writes.seat); };
  if (chosen.ranks != job.layout.world_size || any_of(chosen.habit, is_gone)) chosen.habit.clear();
  chosen.writes.clear();
  chosen.calls.clear();
  chosen.kept.clear();
  chosen.is_copied = false;
  chosen.id = {generation, 0};
  chosen.ranks = job.layout.world_size;
  if (chosen.lineage == 0 && (!chosen.has_save() || chosen.is_cleared) && choices_.trusted.empty())
    chosen.lineage = generation;
  if (std::exchange(chosen.run_id, job.layout.run_id) != job.layout.run_id) chosen.run_began = generation;
  return chosen;
}

void CheckpointCoordinator::order_gathering(Job& job, Clerk& clerk, Stage stage, bool tolerates_loss) {
  begin_step(stage);
  for (size_t disk = 0; disk < disks_.size(); ++disk) {
    GatherFiles gather{step_, restored_, seat_of(job, disks_[disk]), targets_of(job, disk), tolerates_loss};
    for (const int host : stores_) {
      if (host != disk_of_[static_cast<size_t>(host)]) gather.sources.push_back(job.inventory(host).server);
    }
    order(job, clerk, disks_[disk], gather);
  }
}

bool CheckpointCoordinator::order_downloading(Job& job, Clerk& clerk) {
  if (std::exchange(has_downloaded_, true) || !bucket_.begin_download(job, clerk, restored_, disks_))
    return false;
  begin_step(Stage::downloading);
  return true;
}

void CheckpointCoordinator::order_placing(Job& job, Clerk& clerk, Stage stage) {
  begin_step(stage);
  for (const int host : disks_) order(job, clerk, host, PlaceFiles{step_, choices_.orphans});
}

/// Once no candidate can be had whole, the hosts get as much of the folder as there is.
Findings CheckpointCoordinator::try_next_candidate(Job& job, Clerk& clerk, int host,
                                                   const std::string& trouble) {
  if (order_downloading(job, clerk)) return restore(job, clerk);
  const bool is_last = ++tried_ == choices_.candidates.size();
  // The bucket may have what the hosts lack.
  if (const std::optional<Fault>& outage = bucket_.outage(); outage && is_last) return {.faults = {*outage}};
  has_downloaded_ = false;
  if (tried_ == 1)
    clerk.warn({Problem::checkpoint_lost, std::nullopt, job.host_name(host),
                fmt::format("{} cannot get the newest checkpoint's {}", job.host_name(host), trouble),
                "a checkpoint outlives the loss of as many hosts as `checkpoints.copies` says, and "
                "`checkpoints.to` or `here` of all"});
  restored_ =
      as_restored(job, is_last ? choices_.as_left : choices_.candidates[tried_], restored_.id.generation);
  order_gathering(job, clerk, Stage::gathering, is_last);
  return {.is_pending = true};
}

Findings CheckpointCoordinator::conclude_gathering(Job& job, Clerk& clerk) {
  for (const int host : disks_) {
    const CheckpointDone done = job.host(host).folder.done.value_or(CheckpointDone{});
    const std::set<std::string> missing(done.missing.begin(), done.missing.end());
    std::erase_if(restored_.files, [&](const SavedFile& file) {
      return file.seat == seat_of(job, host) && missing.contains(file.name);
    });
    if (done.lacks_room && clerk.first_time("no room"))
      clerk.warn(
          {Problem::checkpoint_unsafe, std::nullopt, job.host_name(host),
           fmt::format(
               "{} only gets the other hosts' large files of the checkpoint when a Python opens them: {}",
               job.host_name(host), done.trouble),
           "if each rank reads only what it has written, say `checkpoints.restore: own`; otherwise free some "
           "space there"});
  }
  // Starting from nothing would outbid the saves on a host that may yet come back.
  std::set<std::string> absent;
  for (const SavedFile& file : restored_.has_save() || tried_ == 0 ? SavedFiles{} : choices_.as_left.files) {
    const auto seat = static_cast<size_t>(file.seat);
    if (file.is_part_of_save() && seat < restored_.holders.size())
      absent.insert(restored_.holders[seat].begin(), restored_.holders[seat].end());
  }
  for (const Host& host : job.plan.hosts) absent.erase(host.name);
  for (const SpareState& spare : job.spares) absent.erase(spare.inventory.value_or(Inventory{}).server.host);
  if (!absent.empty())
    return found(Outcome::not_started,
                 {Problem::checkpoint_lost, std::nullopt, *absent.begin(),
                  fmt::format("the checkpoint is only on {}, which this attempt does not have",
                              join_some({absent.begin(), absent.end()})),
                  "bring one of those hosts back, or start without the checkpoint with --fresh"});
  order_placing(job, clerk, Stage::placing);
  return {.is_pending = true};
}

void CheckpointCoordinator::tell_what_is_restored(const Job& job, Clerk& clerk) const {
  const Plan& plan = job.plan;
  const std::string& path = plan.checkpoints.path;
  const Strings aside = where_set_aside(job);
  const std::string age = format_duration(std::max<Duration>(wall_time(job) - restored_.saved_at, 0ms));
  const auto warn = [&](Problem kind, std::string message, std::string hint) {
    clerk.warn({.kind = kind, .message = std::move(message), .hint = std::move(hint), .notes = aside});
  };
  const bool is_as_left = change_between(restored_, choices_.as_left) != Change::save;
  const bool is_of_job = any_of(restored_.files, [](const SavedFile& file) { return file.generation > 0; });
  if (plan.steps_back && restored_.instead_of) {
    warn(Problem::checkpoint_torn,
         "the job has failed twice as it resumed, so the checkpoint before is tried",
         "if that fails too, the newer one is put back");
  } else if (tried_ >= choices_.candidates.size()) {
    warn(Problem::checkpoint_lost,
         restored_.has_save() ? "no checkpoint can be had whole, so the job gets what is left of " + path
                              : "the job starts afresh",
         "--fresh sets all of it aside");
  } else if (!choices_.doubt.empty() && !is_as_left) {
    warn(Problem::checkpoint_torn, fmt::format("the last save is set aside, since {}", choices_.doubt),
         plan.checkpoints.marker.empty()
             ? "if it was whole, name the file that a save writes last in `checkpoints.marker`"
             : "");
  } else if (!choices_.doubt.empty() && choices_.as_left.has_save()) {
    warn(Problem::checkpoint_torn, fmt::format("{} is as the job left it, though {}", path, choices_.doubt),
         "there is no recent checkpoint before it; --fresh sets it aside");
  } else if (!is_of_job && plan.has_saved_earlier && choices_.last_generation == 0) {
    warn(Problem::checkpoint_lost,
         fmt::format(
             "all that this run has saved in {} was lost with its hosts' disks, so the job starts afresh",
             path),
         "`checkpoints.to` keeps a copy in a bucket, and `checkpoints.here` on the machine that runs tpurun");
  } else {
    for (const std::string& note : aside) clerk.say(note);
  }
  if (const std::vector<Checkpoint>& there = bucket_.inventory().checkpoints;
      !there.empty() && there[0].has_save() && there[0].lineage != restored_.lineage)
    clerk.say(fmt::format("what {} saved in {} is set aside there, until `tpurun clean`", there[0].saved_by,
                          plan.checkpoints.to));
  if (!is_of_job) return;
  const bool is_of_other_run = !restored_.saved_by.empty() && restored_.saved_by != job.layout.run_id;
  const Strings changed =
      is_of_other_run && !restored_.inputs.empty() ? differences(restored_.inputs, plan.inputs) : Strings{};
  if (plan.attempt == 0 && !changed.empty()) {
    clerk.warn({.kind = Problem::checkpoint_resumed,
                .message = fmt::format(
                    "this run resumes what {} {} {} ago, though it differs in {}", restored_.saved_by,
                    restored_.basis == Basis::success ? "finished" : "saved", age, join_some(changed)),
                .hint = "to train from the start, run it with --fresh"});
    return;
  }
  clerk.say(fmt::format("{} holds the checkpoint from {} ago{} on every host{}", path, age,
                        is_of_other_run ? ", which " + restored_.saved_by + " saved," : "",
                        is_of_other_run && plan.attempt == 0 ? "; --fresh starts without it" : ""));
}

Findings CheckpointCoordinator::start_watching(Job& job, Clerk& clerk) {
  is_copy_owed_ = !restored_.files.empty();
  bucket_.offer(job, restored_);
  if (restored_.is_trusted() && restored_.has_save()) saved_at_ = restored_.saved_at - clock_offset_;
  begin_step(Stage::starting);
  for (int i = 0; i < job.host_count(); ++i)
    order(job, clerk, i, WatchSaves{restored_, seat_of(job, disk_of_[static_cast<size_t>(i)])});
  return restore(job, clerk);
}

Findings CheckpointCoordinator::restore(Job& job, Clerk& clerk) {
  if (!job.plan.has_checkpoints() || stage_ >= Stage::watching) return {};
  if (Findings opening = bucket_.open(job, clerk); opening.is_pending || !opening.faults.empty())
    return opening;
  if (Findings begun = stage_ == Stage::unbegun ? begin_restore(job, clerk) : Findings{};
      !begun.faults.empty())
    return begun;
  if (stage_ <= Stage::placing && !restored_.files.empty() && clerk.due(job.phase_began + 2s) &&
      clerk.first_time("restoring"))
    clerk.say("restoring the checkpoint");
  if (stage_ == Stage::downloading) {
    if (Findings loading = bucket_.await_download(job, clerk); loading.is_pending || !loading.faults.empty())
      return loading;
    order_gathering(job, clerk, Stage::gathering, false);
  }
  if (!is_step_over(job, clerk, job.plan.timeouts.stall.value_or(kNever))) return {.is_pending = true};
  if (stage_ == Stage::starting) {
    if (any_of(job.hosts, [](const HostState& host) { return !host.folder.view; }))
      return found(Outcome::stalled,
                   {.kind = Problem::stall,
                    .message = "a host cannot list " + job.plan.checkpoints.path + " (`timeouts.stall`)"});
    stage_ = Stage::watching;
    return {};
  }
  if (const auto failure = first_failure(job)) {
    const auto& [host, done] = *failure;
    if (done.how == CheckpointDone::How::lacking && tried_ < choices_.candidates.size())
      return try_next_candidate(job, clerk, host, done.trouble);
    return found(Outcome::not_started,
                 {Problem::checkpoint, std::nullopt, job.host_name(host),
                  fmt::format("{}: the checkpoint cannot be restored: {}", job.host_name(host), done.trouble),
                  "check the free space and the permissions there"});
  }
  if (stage_ == Stage::gathering) return conclude_gathering(job, clerk);
  if (stage_ == Stage::noting_restored) return start_watching(job, clerk);
  tell_what_is_restored(job, clerk);
  newest_ = restored_;
  older_ = std::move(choices_.trusted);
  // What has just been passed over must not come back.
  std::erase_if(older_, [this](const Checkpoint& each) {
    return each.save > newest_.save && each.id != newest_.instead_of;
  });
  note_newest(job, clerk, Stage::noting_restored);
  return {.is_pending = true};
}

}  // namespace tpurun::supervision
