#include "launcher/supervisor/checkpoints/keeper.h"

#include <fmt/core.h>

namespace tpurun::supervision {
namespace {

using How = CheckpointDone::How;

/// A host tries this many more targets than it needs copies.
constexpr size_t kSpareTargets = 2;

/// A host gives a silent target up sooner.
Duration patience_of(const Job& job) { return 2 * leases_of(job.plan).silence() + 30s; }

}  // namespace

void CheckpointKeeper::begin_step(Stage stage) {
  stage_ = stage;
  ++step_;
  awaited_.clear();
}

void CheckpointKeeper::order(Job& job, Clerk& clerk, int host, const Order& order) {
  FolderFacts& folder = job.host(host).folder;
  folder.done.reset();
  folder.moved_at = job.now;
  awaited_.push_back(host);
  clerk.send(host, order);
}

bool CheckpointKeeper::is_step_over(const Job& job, Clerk& clerk, Duration patience) const {
  return std::ranges::all_of(awaited_, [&](int index) {
    const HostState& host = job.host(index);
    const bool has_answered = stage_ == Stage::last_look
                                  ? host.folder.still && host.folder.still->is_last
                                  : host.folder.done && host.folder.done->step == step_;
    return has_answered || !host.reachable() || clerk.due(host.folder.moved_at + patience);
  });
}

std::optional<std::pair<int, CheckpointDone>> CheckpointKeeper::first_failure(const Job& job) const {
  for (const int host : awaited_) {
    const std::optional<CheckpointDone>& done = job.host(host).folder.done;
    if (!done || done->step != step_)
      return {{host, {.how = How::failed, .trouble = "its disk does not answer"}}};
    if (done->how != How::done) return {{host, *done}};
  }
  return std::nullopt;
}

/// The other disks in a ring, and then the spares.
std::vector<Depot> CheckpointKeeper::targets_of(const Job& job, size_t disk) const {
  std::vector<Depot> targets;
  std::set<std::string> seen{job.holdings(disks_[disk]).depot.disk};
  for (size_t ahead = 1; ahead < disks_.size(); ++ahead)
    seen.insert(targets.emplace_back(job.holdings(disks_[(disk + ahead) % disks_.size()]).depot).disk);
  for (const SpareState& spare : job.spares) {
    if (spare.holdings && seen.insert(spare.holdings->depot.disk).second)
      targets.push_back(spare.holdings->depot);
  }
  return targets;
}

void CheckpointKeeper::note_safe(Job& job, Clerk& clerk, Stage stage) {
  begin_step(stage);
  const bool is_last = stage == Stage::leaving;
  NoteCheckpoint note{step_, safe_, {}, is_last, is_last && job.verdict && !job.verdict->cause()};
  std::set<std::string> holders;
  for (const Strings& of_seat : safe_.holders) holders.insert(of_seat.begin(), of_seat.end());
  for (const SpareState& spare : stage == Stage::noting ? job.spares : std::vector<SpareState>{}) {
    if (spare.holdings && holders.contains(spare.holdings->depot.host))
      note.spares.push_back(spare.holdings->depot);
  }
  for (const int host : disks_) {
    order(job, clerk, host, note);
    note.spares.clear();
  }
}

void CheckpointKeeper::begin_keeping(Job& job, Clerk& clerk) {
  is_ready_ = false;
  being_kept_ = whole_;
  std::map<Version, std::optional<uint64_t>> hashes;
  for (const SavedFile& file : safe_.files) hashes[version_of(file)] = file.hash;
  std::map<int, SavedFiles> by_seat;
  for (SavedFile file : files_) {
    if (const auto known = hashes.find(version_of(file)); known != hashes.end()) file.hash = known->second;
    file.condition = Condition::whole;
    by_seat[file.seat].push_back(std::move(file));
  }
  begin_step(Stage::keeping);
  const int copies = job.plan.checkpoints.copies;
  for (int host = 0; host < job.host_count(); ++host) {
    const std::optional<FolderStill>& still = job.host(host).folder.still;
    KeepSave keep{step_, still ? still->version : 0, std::move(by_seat[seat_of(job, host)])};
    if (const auto disk = std::ranges::find(disks_, host); disk != disks_.end() && !keep.files.empty()) {
      keep.targets = targets_of(job, static_cast<size_t>(disk - disks_.begin()));
      keep.targets.resize(std::min(keep.targets.size(), static_cast<size_t>(copies) + kSpareTargets));
      keep.copies = std::min(copies, static_cast<int>(keep.targets.size()));
    }
    order(job, clerk, host, keep);
  }
}

void CheckpointKeeper::conclude_keeping(Job& job, Clerk& clerk) {
  const auto warn = [&](int host, const char* what, const std::string& trouble) {
    if (job.has_lost_host() || !clerk.first_time(what)) return;
    clerk.warn({Problem::checkpoint_unsafe, std::nullopt, job.host_name(host),
                fmt::format("{} {}: {}", job.host_name(host), what, trouble),
                "check the hosts' free space, and that they can reach each other on ports 20000 to 28999"});
  };
  const Save save = std::exchange(being_kept_, std::nullopt).value_or(Save{});
  if (const auto failure = first_failure(job)) {
    if (failure->second.how == How::failed)
      warn(failure->first, "cannot keep a copy of the checkpoint", failure->second.trouble);
    // This also removes what has been copied in vain.
    return note_safe(job, clerk, Stage::noting);
  }
  Checkpoint next{{safe_.id.generation, safe_.id.number + 1},
                  job.layout.run_id,
                  {},
                  true,
                  {},
                  save.shape,
                  job.layout.world_size};
  next.holders.resize(static_cast<size_t>(seat_of(job, job.host_count() - 1)) + 1);
  int64_t bytes = 0;
  for (int host = 0; host < job.host_count(); ++host) {
    CheckpointDone done = job.host(host).folder.done.value_or(CheckpointDone{});
    if (host == 0) next.saved_at = std::max(done.clock - (job.now - save.at), safe_.saved_at + 1ms);
    if (!done.trouble.empty() && done.holders.empty())
      warn(host, "cannot pass its checkpoint on", done.trouble);
    for (const SavedFile& file : done.files) bytes += file.size;
    std::ranges::move(done.files, std::back_inserter(next.files));
    done.holders.push_back(job.host_name(host));
    next.holders.at(static_cast<size_t>(seat_of(job, host))) = std::move(done.holders);
  }
  safe_ = std::move(next);
  saved_at_ = save.at;
  if (whole_ && whole_->at == save.at) whole_.reset();
  unsafe_since_.reset();
  news_ = {safe_.id.number, safe_.files.size(), bytes};
  note_safe(job, clerk, Stage::noting);
}

void CheckpointKeeper::take_step(Job& job, Clerk& clerk) {
  const bool is_over = job.verdict && job.emptied_at;
  const bool is_whole_job = std::ranges::all_of(job.hosts, &HostState::reachable);
  if (has_looked_last_ || (job.phase == Phase::running && !job.verdict && !job.failing_since)) {
    judged_at_ = std::max(judged_at_, job.launched_at.value_or(Time{}));
    look_for_save(job, clerk);
    if (!is_over) warn_if_unsafe(job, clerk);
  }
  if (stage_ != Stage::watching && !is_step_over(job, clerk, patience_of(job))) return;
  if (stage_ == Stage::keeping) return conclude_keeping(job, clerk);
  if (stage_ == Stage::noting && news_) clerk.act(*std::exchange(news_, std::nullopt));
  if (stage_ == Stage::leaving) return begin_step(Stage::over);
  if (stage_ == Stage::last_look) {
    const auto has_looked = [](const HostState& host) {
      return host.folder.still && host.folder.still->is_last;
    };
    if (!std::ranges::all_of(job.hosts, has_looked)) return note_safe(job, clerk, Stage::leaving);
    has_looked_last_ = true;
    return begin_step(Stage::watching);
  }
  stage_ = Stage::watching;
  if (is_ready_ && is_whole_job && (!job.verdict || has_looked_last_)) return begin_keeping(job, clerk);
  if (!is_over) return;
  if (has_looked_last_ || !is_whole_job) return note_safe(job, clerk, Stage::leaving);
  begin_step(Stage::last_look);
  for (int i = 0; i < job.host_count(); ++i) order(job, clerk, i, WatchSaves{true});
}

bool CheckpointKeeper::advance(Job& job, Clerk& clerk) {
  if (stage_ < Stage::watching || job.hurry || job.skips_grace) return false;
  for (int before = -1; stage_ != Stage::over && std::exchange(before, step_) != step_;)
    take_step(job, clerk);
  if (stage_ == Stage::keeping && job.verdict && clerk.due(job.emptied_at.value_or(kNever) + 2s) &&
      clerk.first_time("keeping"))
    clerk.say(Notice::Level::info, "copying the last checkpoint");
  return stage_ != Stage::over;
}

}  // namespace tpurun::supervision
