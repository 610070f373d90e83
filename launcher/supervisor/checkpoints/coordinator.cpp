// While the job runs: from what the hosts say of their folders to a checkpoint in the stores.
#include "launcher/supervisor/checkpoints/coordinator.h"

#include <fmt/core.h>

#include "launcher/supervisor/checkpoints/judging.h"
#include "launcher/supervisor/checkpoints/rhythm.h"

namespace tpurun::supervision {
namespace {

using How = CheckpointDone::How;

/// A host tries this many more targets than it needs copies.
constexpr size_t kSpareTargets = 2;
/// A save in doubt is copied after so long, since the job may go on to show that it was whole.
constexpr Duration kRestOfDoubtful = 1s;
/// What is no save is copied at most so often, and for at most this small a part of the time.
constexpr Duration kBetweenSmallThings = 250ms, kBetweenLogs = 1s, kBetweenLogsOfSaves = 60s;
constexpr int kTimeOverCopying = 10;
constexpr Duration kBetweenNews = 5s, kWarnAfter = 10min;
constexpr int kMostTries = 3;

/// A host gives a silent target up sooner.
Duration patience_of(const Job& job) { return 2 * leases_of(job.plan).silence() + 30s; }

bool have_same_saves(const FolderView& a, const FolderView& b) {
  const Checkpoint first{.files = without(a.changes.written, &SavedFile::is_log), .writes = a.writes};
  const Checkpoint second{.files = without(b.changes.written, &SavedFile::is_log), .writes = b.writes};
  const auto is_log_in = [](const FolderView& view, const SavedFile& file) {
    return any_of(view.changes.written,
                  [&](const SavedFile& each) { return each.is_log && each.name == file.name; });
  };
  const auto has_no_news = [&](const Checkpoint& own, const Checkpoint& other,
                               const FolderView& others_view) {
    const Rhythm rhythm(own);
    return all_of(changed_since(other, own), [&](const SavedFile& file) {
      return rhythm.is_aside(file) || is_log_in(others_view, file);
    });
  };
  return has_no_news(first, second, b) && has_no_news(second, first, a);
}

}  // namespace

std::optional<std::vector<FolderView>> CheckpointCoordinator::join_views(
    const Job& job, const std::vector<const FolderView*>& views) const {
  if (has(views, nullptr)) return std::nullopt;
  std::map<int, std::vector<const FolderView*>> by_disk;
  for (size_t host = 0; host < views.size(); ++host) by_disk[disk_of_[host]].push_back(views[host]);
  std::vector<FolderView> joined;
  for (const auto& [first, sharers] : by_disk) {
    // They may see a change at different times.
    const auto agrees = [&](const FolderView* other) {
      return other == sharers[0] || have_same_saves(*sharers[0], *other);
    };
    if (!has_looked_last_ && !all_of(sharers, agrees)) return std::nullopt;
    joined.push_back(joined_view(sharers));
    joined.back().seat = seat_of(job, first);
  }
  return joined;
}

const Checkpoint& CheckpointCoordinator::last_trusted() const {
  const auto older = std::ranges::find_if(older_, &Checkpoint::is_trusted);
  return newest_.is_trusted() || older == older_.end() ? newest_ : *older;
}

Checkpoint CheckpointCoordinator::judged(const Job& job, const std::vector<FolderView>& views) const {
  Checkpoint state = merge_views(restored_, views);
  const Checkpoint& before = last_trusted();
  Duration quiet_for = kNever;
  for (const FolderView& view : views) quiet_for = std::min(quiet_for, view.quiet_for);
  const bool has_succeeded = has_looked_last_ && job.verdict && !job.verdict->cause();
  state.basis = judge_save(state, before, {job.plan.checkpoints.marker, quiet_for}).basis;
  if (change_between(newest_, state) <= Change::logs && newest_.id.number == 0 && state.basis != Basis::torn)
    state.basis = newest_.basis;
  const auto is_whole = [](const SavedFile& file) { return file.condition == Condition::whole; };
  if (has_succeeded && all_of(changed_since(restored_, state), is_whole)) state.basis = Basis::success;
  measure_save(state, before);
  return state;
}

void CheckpointCoordinator::take_news(Job& job) {
  if (!std::exchange(job.has_folder_news, false)) return;
  const auto views = mapped(
      job.hosts, [](const HostState& host) { return host.folder.view ? &*host.folder.view : nullptr; });
  const std::optional<std::vector<FolderView>> joined = join_views(job, views);
  const std::optional<Checkpoint> earlier = std::exchange(seen_, std::nullopt);
  if (!joined) return;
  const bool may_prove_whole =
      newest_.basis == Basis::rest || (newest_.basis == Basis::doubtful && newest_.id.number > 0);
  if (may_prove_whole && has_begun_next(newest_, merge_views(restored_, *joined))) {
    Checkpoint whole = newest_;
    whole.basis = Basis::next_save;
    adopt(job, std::move(whole));
  }
  const Checkpoint& seen = seen_.emplace(judged(job, *joined));
  rotated_ = rotated_folders(*joined);
  change_ = change_between(newest_, seen);
  // A call's return may come after the files.
  if (change_ <= Change::logs && seen.basis > newest_.basis && seen.basis != Basis::next_save)
    change_ = Change::save;
  // A mapped file changes and keeps its date.
  const auto is_own_log = [&](const SavedFile& file) {
    return file.is_log && file.generation == seen.id.generation;
  };
  if (change_ == Change::none && any_of(seen.files, is_own_log)) change_ = Change::logs;
  if (!earlier || change_between(*earlier, seen) == Change::save) changed_at_ = job.now;
  if (change_ == Change::save && !unsaved_since_) unsaved_since_ = job.now;
  tries_ = 0;
}

bool CheckpointCoordinator::is_copy_due(const Job& job, Clerk& clerk) const {
  if (!seen_ || seen_->basis == Basis::torn || tries_ >= kMostTries) return false;
  if (change_ == Change::none) return is_copy_owed_ && (seen_->is_trusted() || !has_looked_last_);
  if (has_looked_last_) return seen_->is_trusted();
  if (!seen_->is_trusted()) return change_ == Change::save && clerk.due(changed_at_ + kRestOfDoubtful);
  if (change_ == Change::save || is_copy_owed_) return true;
  // With a marker, the logs are those of the marked save.
  if (!job.plan.checkpoints.marker.empty() && newest_.basis == Basis::marker) return false;
  const Duration pause = change_ == Change::small_things ? kBetweenSmallThings
                         : newest_.save > 1              ? kBetweenLogsOfSaves
                                                         : kBetweenLogs;
  return clerk.due(copy_ended_ + std::max(pause, (copy_ended_ - copy_began_) * kTimeOverCopying));
}

void CheckpointCoordinator::begin_keeping(Job& job, Clerk& clerk) {
  begin_step(Stage::keeping);
  copy_began_ = job.now;
  ++tries_;
  const int copies = job.plan.checkpoints.copies;
  for (int host = 0; host < job.host_count(); ++host) {
    const auto disk = std::ranges::find(disks_, host);
    KeepSave keep{step_, disk == disks_.end(), rotated_, seen_ ? seen_->save_bytes : 0};
    if (!keep.only_looks) {
      keep.targets = targets_of(job, static_cast<size_t>(disk - disks_.begin()));
      keep.targets.resize(std::min(keep.targets.size(), static_cast<size_t>(copies) + kSpareTargets));
      keep.copies = std::min(copies, static_cast<int>(keep.targets.size()));
    }
    order(job, clerk, host, keep);
  }
}

/// A checkpoint with the id of the newest takes its place.
void CheckpointCoordinator::adopt(const Job& job, Checkpoint next) {
  const bool is_new = next.id != newest_.id;
  const bool is_progress =
      (is_new || (!newest_.is_trusted() && next.id.number > 0)) && measure_save(next, last_trusted());
  if (is_progress && next.is_trusted()) {
    has_saved_ = true;
    next.saved_by = job.layout.run_id;
    next.inputs = job.plan.inputs;
    next.instead_of.reset();
  }
  if (next.is_trusted() && (is_progress || (is_new && !next.has_save())))
    saved_at_ = next.saved_at - clock_offset_;
  if (next.is_trusted()) unsaved_since_.reset();
  const bool is_news = next.save != newest_.save || next.basis != newest_.basis ||
                       next.is_safe() != newest_.is_safe() || (is_new && job.now >= told_at_ + kBetweenNews);
  if (is_news && next.is_trusted() && !next.files.empty()) {
    news_ = {next.id.number, next.files.size(), 0, next.basis, next.is_safe()};
    for (const SavedFile& file : next.files) news_->bytes += file.size;
    told_at_ = job.now;
  }
  if (is_new) older_.insert(older_.begin(), std::move(newest_));
  newest_ = std::move(next);
  is_noted_ = false;
  bucket_.offer(job, newest_);
}

void CheckpointCoordinator::conclude_keeping(Job& job, Clerk& clerk) {
  const auto warn = [&](int host, const char* what, const std::string& trouble) {
    if (job.has_lost_host() || !clerk.first_time(what)) return;
    clerk.warn({Problem::checkpoint_unsafe, std::nullopt, job.host_name(host),
                fmt::format("{} {}: {}", job.host_name(host), what, trouble),
                "the save stays in its folder, but may not outlive that host. Check the hosts' free space, "
                "and that they can reach each other on ports 20000 to 28999"});
  };
  // Storing the last list again removes what has been copied in vain.
  is_noted_ = false;
  copy_ended_ = job.now;
  if (const auto failure = first_failure(job)) {
    if (failure->second.how != How::failed) return;
    tries_ = kMostTries;
    return warn(failure->first, "cannot keep a copy of the checkpoint", failure->second.trouble);
  }
  std::vector<const FolderView*> views;
  Checkpoint inherited;
  for (const HostState& host : job.hosts) {
    views.push_back(host.folder.done ? &host.folder.done->view : nullptr);
    if (host.folder.done) append(inherited.files, host.folder.done->inherited);
  }
  const std::optional<std::vector<FolderView>> joined = join_views(job, views);
  if (!joined) return;
  adopt_hashes(restored_.files, inherited.files);
  Checkpoint next = judged(job, *joined);
  const bool was_expected =
      seen_ && change_between(*seen_, next) != Change::save && seen_->basis == next.basis;
  if (next.basis == Basis::torn || (!next.is_trusted() && !was_expected)) return;

  next.is_copied = all_of(
      next.files, [](const SavedFile& file) { return file.hash || file.is_log || !file.target.empty(); });
  next.holders.assign(static_cast<size_t>(seat_of(job, job.host_count() - 1)) + 1, {});
  for (size_t disk = 0; disk < disks_.size(); ++disk) {
    const int host = disks_[disk];
    const CheckpointDone done = job.host(host).folder.done.value_or(CheckpointDone{});
    const size_t wanted =
        std::min(static_cast<size_t>(job.plan.checkpoints.copies), targets_of(job, disk).size());
    const bool is_copied = done.trouble.empty() || (wanted > 0 && done.holders.size() >= wanted);
    if (!is_copied)
      warn(host, done.is_stored ? "cannot pass its checkpoint on" : "cannot keep a copy of the checkpoint",
           done.trouble);
    next.is_copied = next.is_copied && is_copied;
    Strings& holders = next.holders.at(static_cast<size_t>(seat_of(job, host))) = {job.host_name(host)};
    append(holders, done.holders);
  }
  const Change change = change_between(newest_, next);
  const auto hash_of = [](const SavedFile& file) { return file.hash; };
  const bool is_same = change == Change::none &&
                       (is_copy_owed_ || std::ranges::equal(next.files, newest_.files, {}, hash_of, hash_of));
  next.id = {newest_.id.generation, newest_.id.number + (is_same ? 0 : 1)};
  next.saved_at = change <= Change::logs && next.has_save()
                      ? newest_.saved_at
                      : std::max(changed_at_, change == Change::save ? Time{} : copy_began_) + clock_offset_;
  std::tie(next.saved_by, next.inputs, next.instead_of) =
      std::tie(newest_.saved_by, newest_.inputs, newest_.instead_of);
  is_copy_owed_ = false;
  adopt(job, std::move(next));
  // What the hosts have told since is held against the new one. Their logs have only just been copied.
  const bool is_as_seen =
      seen_ && change_between(newest_, *seen_) <= Change::logs && seen_->basis <= newest_.basis;
  const bool is_ahead = seen_ && saves_between(newest_, *seen_) == 0 && saves_between(*seen_, newest_) > 0;
  if (is_as_seen || is_ahead) {
    change_ = Change::none;
  } else {
    job.has_folder_news = true;
  }
}

void CheckpointCoordinator::warn_if_unsafe(const Job& job, Clerk& clerk) {
  if (!unsaved_since_ || !clerk.due(*unsaved_since_ + kWarnAfter) || !clerk.first_time("unsafe")) return;
  const std::string doubt =
      seen_ ? judge_save(*seen_, last_trusted(), {job.plan.checkpoints.marker}).doubt : "";
  clerk.warn(
      {.kind = Problem::checkpoint_unsafe,
       .message = fmt::format("no whole save in {} could be copied for {}{}", job.plan.checkpoints.path,
                              format_duration(kWarnAfter), doubt.empty() ? "" : ": " + doubt),
       .hint = "a restart on the same hosts still finds the folder. Name the file that a save writes last in "
               "`checkpoints.marker`, and do not overwrite a save before it can be copied"});
}

/// A host that has been silent for a while may be lost, so the first spare gets the checkpoint meanwhile.
void CheckpointCoordinator::supply_spare(const Job& job, Clerk& clerk) const {
  const SpareState* spare =
      find_first(job.spares, [](const SpareState& each) { return each.inventory.has_value(); });
  if (spare == nullptr || !job.unheard_since || !clerk.due(*job.unheard_since + job.plan.timeouts.host / 8))
    return;
  const Checkpoint& checkpoint = last_trusted();
  if (!clerk.first_time(fmt::format("supply {}", checkpoint.id.number))) return;
  std::map<std::string, int> heard;
  std::set<int> silent_seats;
  for (int i = 0; i < job.host_count(); ++i)
    job.host(i).link == LinkState::up ? void(heard[job.host_name(i)] = i)
                                      : void(silent_seats.insert(seat_of(job, i)));
  std::map<int, SavedFiles> shares;
  for (const SavedFile& file : checkpoint.files) {
    const auto seat = static_cast<size_t>(file.seat);
    const bool is_needed =
        !job.plan.checkpoints.restores_own || file.is_small() || silent_seats.contains(file.seat);
    if (!is_needed || seat >= checkpoint.holders.size()) continue;
    if (const auto* holder =
            find_first(checkpoint.holders[seat], [&](const auto& name) { return heard.contains(name); }))
      shares[heard[*holder]].push_back(file);
  }
  for (const auto& [host, files] : shares)
    clerk.send(host, SendFiles{files, spare->inventory.value_or(Inventory{}).server});
}

/// If the checkpoint before has not helped either, the newer one is put back.
void CheckpointCoordinator::leave(Job& job, Clerk& clerk) {
  const Outcome outcome = job.verdict ? job.verdict->outcome() : Outcome::interrupted;
  const bool has_failed_too =
      restored_.instead_of && !has_saved_ && (outcome == Outcome::failed || outcome == Outcome::stalled);
  if (!has_failed_too || !job.plan.steps_back || choices_.candidates.size() < 2 || !has_looked_last_)
    return begin_step(Stage::over);
  older_.insert(older_.begin(), newest_);
  restored_ = as_restored(job, choices_.candidates[1], newest_.id.generation + 1);
  order_gathering(job, clerk, Stage::gathering_back, false);
}

void CheckpointCoordinator::take_step(Job& job, Clerk& clerk) {
  if (stage_ != Stage::watching && !is_step_over(job, clerk, patience_of(job))) return;
  const Stage ended = std::exchange(stage_, Stage::watching);
  if (ended == Stage::gathering_back && !first_failure(job))
    return order_placing(job, clerk, Stage::placing_back);
  if (ended == Stage::placing_back && !first_failure(job)) {
    clerk.say("the checkpoint before has not helped, so the newer one is back in " +
              job.plan.checkpoints.path);
    newest_ = restored_;
    bucket_.offer(job, newest_);
    return note_newest(job, clerk, Stage::noting_last);
  }
  if (ended >= Stage::gathering_back) return begin_step(Stage::over);
  if (ended == Stage::keeping) conclude_keeping(job, clerk);
  if (ended == Stage::noting && news_ && !first_failure(job)) {
    clerk.act(*news_);
    news_.reset();
  }
  if (ended == Stage::last_look) {
    const auto has_looked = [](const HostState& host) {
      return host.folder.view && host.folder.view->is_last;
    };
    // The next attempt puts together what the hosts have left.
    if (!all_of(job.hosts, has_looked)) return begin_step(Stage::over);
    has_looked_last_ = job.has_folder_news = true;
  }
  const bool is_whole_job = all_of(job.hosts, &HostState::reachable);
  // Hosts that are being taken away may go before their workers have, and only a bucket outlives them all.
  const bool is_last_chance = job.hosts_are_gone && !job.plan.checkpoints.to.empty() && !job.emptied_at;
  const bool is_at_work =
      is_last_chance || (job.phase == Phase::running && !job.verdict && !job.failing_since);
  if (has_looked_last_ || is_at_work) take_news(job);
  if (is_at_work) warn_if_unsafe(job, clerk);
  if (!is_noted_) return note_newest(job, clerk, Stage::noting);
  if (is_whole_job && (is_at_work || has_looked_last_) && is_copy_due(job, clerk))
    return begin_keeping(job, clerk);
  if (!job.verdict || !job.emptied_at) return;
  if (has_looked_last_) return leave(job, clerk);
  begin_step(Stage::last_look);
  for (int i = 0; i < job.host_count(); ++i) order(job, clerk, i, WatchSaves{.is_last = true});
}

bool CheckpointCoordinator::advance(Job& job, Clerk& clerk) {
  if (stage_ < Stage::watching || job.hurry || job.skips_grace) return false;
  if (job.phase == Phase::running && !job.verdict) supply_spare(job, clerk);
  for (int before = -1; stage_ != Stage::over && std::exchange(before, step_) != step_;)
    take_step(job, clerk);
  if (stage_ == Stage::keeping && job.verdict && clerk.due(job.emptied_at.value_or(kNever) + 2s) &&
      clerk.first_time("keeping"))
    clerk.say("copying the last checkpoint");
  return bucket_.advance(job, clerk, stage_ == Stage::over) || stage_ != Stage::over;
}

void CheckpointCoordinator::describe(const Job& job, Summary& summary) const {
  if (stage_ < Stage::watching) return;
  summary.has_saved = has_saved_;
  summary.is_uploaded = bucket_.has_newest();
  const Checkpoint* before = find_checkpoint_before(older_, newest_);
  summary.can_step_back = before != nullptr && newest_.inputs == job.plan.inputs && !newest_.instead_of;
  const auto note = [&](const Checkpoint& each) {
    if (!each.is_trusted() || none_of(each.files, [](const SavedFile& file) { return file.generation > 0; }))
      return;
    const CheckpointFacts facts{each.basis, each.is_safe(),
                                std::max<Duration>(wall_time(job) - each.saved_at, 0ms)};
    if (!summary.checkpoint) summary.checkpoint = facts;
    if (!summary.safe_checkpoint && facts.is_safe) summary.safe_checkpoint = facts;
  };
  // It only counts once the hosts have stored its list.
  if (!news_ || stage_ == Stage::over) note(newest_);
  for (const Checkpoint& each : older_) note(each);
}

std::optional<Fault> CheckpointCoordinator::find_split_save(const Job& job) const {
  for (const TaskState& worker : disks_.size() > 1 ? job.workers() : std::span<const TaskState>()) {
    if (!worker.reached(Milestone::Kind::needs_shared_disk)) continue;
    return Fault{
        Outcome::failed,
        job.finding(Problem::checkpoint, worker,
                    fmt::format("{} saves with Orbax in {}, which the hosts do not share; such a checkpoint "
                                "would lack the other hosts' weights",
                                job.name_of(worker), job.plan.checkpoints.path),
                    "Orbax needs a shared disk or a bucket, or `MultiprocessingOptions(primary_host=None)`")};
  }
  return std::nullopt;
}

}  // namespace tpurun::supervision
