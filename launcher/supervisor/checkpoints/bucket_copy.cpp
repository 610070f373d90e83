#include "launcher/supervisor/checkpoints/bucket_copy.h"

#include <fmt/core.h>

namespace tpurun::supervision {
namespace {

constexpr Duration kBetweenSmallThings = 60s, kFirstRetry = 1s, kLongestRetry = 30s;

std::set<uint64_t> hashes_in(const std::vector<Checkpoint>& lists) {
  std::set<uint64_t> hashes;
  for (const Checkpoint& list : lists) {
    for (const SavedFile& file : list.files) hashes.insert(file.hash.value_or(0));
  }
  return hashes;
}

bool is_of_later_save(const Checkpoint& checkpoint, const std::vector<Checkpoint>& there) {
  return there.empty() || checkpoint.lineage != there[0].lineage || checkpoint.basis > there[0].basis ||
         change_between(there[0], checkpoint) == Change::save;
}

/// For each seat, the hosts that can upload its files: the first holder that is left, and those on its disk.
std::vector<int> uploaders_of(const Job& job, const Checkpoint& checkpoint, int seat) {
  Strings names = std::cmp_less(seat, checkpoint.holders.size())
                      ? checkpoint.holders[static_cast<size_t>(seat)]
                      : Strings{};
  if (const Host* seated = find_by(job.plan.hosts, seat, &Host::seat))
    names.insert(names.begin(), seated->name);
  for (const std::string& name : names) {
    const Host* holder = find_by(job.plan.hosts, name, &Host::name);
    std::vector<int> hosts;
    for (int i = 0; holder != nullptr && i < job.host_count(); ++i) {
      const std::string& store = job.inventory(static_cast<int>(holder - job.plan.hosts.data())).server.store;
      if (job.host(i).reachable() && job.inventory(i).server.store == store) hosts.push_back(i);
    }
    if (!hosts.empty()) return hosts;
  }
  return {};
}

Fault refusal(Finding trouble) {
  trouble.message = fmt::format("{}: {}", trouble.host, trouble.message);
  if (trouble.kind == Problem::system) trouble.kind = Problem::checkpoint;
  return {Outcome::not_started, std::move(trouble)};
}

/// Then the next attempt uploads it, or else tpurun does.
bool may_restart(const Job& job) {
  const Outcome outcome = job.verdict ? job.verdict->outcome() : Outcome::interrupted;
  return job.plan.attempt < job.plan.restart.most && !job.hosts_are_gone &&
         (outcome == Outcome::failed || outcome == Outcome::stalled || outcome == Outcome::host_lost);
}

}  // namespace

Checkpoint as_uploaded(Checkpoint checkpoint) {
  std::erase_if(checkpoint.files, [](const SavedFile& file) { return file.is_log && !file.hash; });
  return checkpoint;
}

bool is_worth_uploading(const Checkpoint& checkpoint, const std::vector<Checkpoint>& there) {
  const auto is_read = [](const SavedFile& file) { return file.hash || !file.target.empty(); };
  if (!checkpoint.is_trusted() || !all_of(checkpoint.files, is_read)) return false;
  if (there.empty()) return !checkpoint.files.empty();
  if (checkpoint.id < there[0].id || (checkpoint.files.empty() && !checkpoint.is_cleared)) return false;
  return is_of_later_save(checkpoint, there) || change_between(there[0], checkpoint) != Change::none;
}

SavedFiles contents_beyond(const Checkpoint& checkpoint, const std::vector<Checkpoint>& there) {
  std::set<uint64_t> hashes = hashes_in(there);
  return without(checkpoint.files,
                 [&](const SavedFile& file) { return !file.hash || !hashes.insert(*file.hash).second; });
}

Findings BucketCopy::open(Job& job, Clerk& clerk) {
  const std::string& url = job.plan.checkpoints.to;
  if (url.empty() || stage_ >= Stage::idle) return {};
  if (std::exchange(stage_, Stage::opening) == Stage::unbegun) {
    round_.begin(job);
    round_.send(job, clerk, 0, url, OpenPrefix{job.plan.attempt});
  }
  if (!round_.is_over(job, clerk)) {
    if (clerk.due(job.phase_began + 2s) && clerk.first_time("opening"))
      clerk.say("waiting for the lease on " + url);
    return {.is_pending = true};
  }
  stage_ = Stage::idle;
  inventory_.checkpoints = std::move(job.host(0).errand.checkpoints);
  const std::optional<Finding> trouble = round_.first_trouble(job);
  if (!trouble) return {};
  // A restart that has this run's checkpoint on its hosts would do no better with the bucket.
  outage_ = refusal(*trouble);
  for (int i = 0; i < job.host_count(); ++i) {
    if (!has(job.inventory(i).checkpoints, job.layout.run_id, &Checkpoint::run_id)) continue;
    note_failure(job, clerk, *trouble);
    return {};
  }
  return {.faults = {*outage_}};
}

bool BucketCopy::begin_download(Job& job, Clerk& clerk, Checkpoint& checkpoint,
                                const std::vector<int>& disks) {
  std::set<uint64_t> hashes = hashes_in(inventory_.checkpoints);
  std::map<int, SavedFiles> shares;
  for (const SavedFile& file : checkpoint.files) {
    if (file.hash && hashes.erase(*file.hash) > 0) shares[file.seat].push_back(file);
  }
  if (shares.empty()) return false;
  std::vector<const Inventory*> holders;
  holders.reserve(job.hosts.size() + job.spares.size());
  for (int i = 0; i < job.host_count(); ++i) holders.push_back(&job.inventory(i));
  for (const SpareState& spare : job.spares) {
    if (spare.inventory) holders.push_back(&*spare.inventory);
  }
  std::erase_if(holders, [](const Inventory* each) { return each->checkpoints.empty(); });
  round_.begin(job);
  for (const int host : disks) {
    const auto seat = static_cast<size_t>(job.plan.hosts[static_cast<size_t>(host)].seat);
    DownloadShare share{std::move(shares[static_cast<int>(seat)]), {}, job.plan.peer_key};
    for (const Inventory* each : holders) {
      if (each != &job.inventory(host)) share.sources.push_back(each->server);
    }
    round_.send(job, clerk, host, job.plan.checkpoints.to, std::move(share));
    checkpoint.holders.resize(std::max(checkpoint.holders.size(), seat + 1));
    if (!has(checkpoint.holders[seat], job.host_name(host)))
      checkpoint.holders[seat].push_back(job.host_name(host));
  }
  return true;
}

/// Starting from an older checkpoint, or from none, would displace the one that is there.
Findings BucketCopy::await_download(const Job& job, Clerk& clerk) {
  if (!round_.is_over(job, clerk)) return {.is_pending = true};
  const std::optional<Finding> trouble = round_.first_trouble(job);
  return trouble ? Findings{.faults = {refusal(*trouble)}} : Findings{};
}

void BucketCopy::offer(const Job& job, const Checkpoint& checkpoint) {
  if (job.plan.checkpoints.to.empty()) return;
  Checkpoint offered = as_uploaded(checkpoint);
  const std::vector<Checkpoint> there = stage_ > Stage::idle ? std::vector{sending_} : inventory_.checkpoints;
  if (!is_worth_uploading(offered, there)) return;
  is_save_owed_ = is_of_later_save(offered, there);
  has_newest_ = false;
  owed_ = std::move(offered);
}

void BucketCopy::begin_upload(Job& job, Clerk& clerk) {
  sending_ = std::exchange(owed_, std::nullopt).value_or(Checkpoint{});
  is_save_owed_ = false;
  SavedFiles files = contents_beyond(sending_, inventory_.checkpoints);
  std::ranges::sort(files, std::greater(), &SavedFile::size);
  std::vector<UploadShare> shares(job.hosts.size(), {.save_bytes = sending_.save_bytes});
  std::vector<int64_t> loads(job.hosts.size());
  std::map<int, std::vector<int>> uploaders;
  for (SavedFile& file : files) {
    if (!uploaders.contains(file.seat)) uploaders[file.seat] = uploaders_of(job, sending_, file.seat);
    if (uploaders[file.seat].empty())
      return note_failure(job, clerk, {.message = "no host that is left has " + file.name});
    const auto host = static_cast<size_t>(
        std::ranges::min(uploaders[file.seat], {}, [&](int i) { return loads[static_cast<size_t>(i)]; }));
    loads[host] += file.size;
    shares[host].files.push_back(std::move(file));
  }
  stage_ = Stage::uploading;
  round_.begin(job);
  for (int i = 0; i < job.host_count(); ++i) {
    if (job.host(i).reachable())
      round_.send(job, clerk, i, job.plan.checkpoints.to, std::move(shares[static_cast<size_t>(i)]));
  }
}

void BucketCopy::note_failure(const Job& job, Clerk& clerk, const Finding& trouble) {
  stage_ = Stage::idle;
  ended_at_ = job.now;
  if (!owed_ && !has_newest_) owed_ = std::move(sending_);
  // Something that it had has gone, so all is sent again.
  if (trouble.kind == Problem::checkpoint_lost) inventory_.checkpoints.clear();
  if (failures_++ > 0 || job.has_lost_host()) return;
  clerk.warn({Problem::checkpoint_unsafe, std::nullopt, trouble.host,
              fmt::format("the checkpoints do not reach their bucket for now: {}{}",
                          trouble.host.empty() ? "" : trouble.host + ": ", trouble.message),
              "the job goes on, and tpurun keeps trying"});
}

void BucketCopy::conclude_step(Job& job, Clerk& clerk) {
  if (const std::optional<Finding> trouble = round_.first_trouble(job))
    return note_failure(job, clerk, *trouble);
  if (std::exchange(stage_, Stage::committing) == Stage::uploading) {
    int host = 0;
    while (host + 1 < job.host_count() && !job.host(host).reachable()) ++host;
    round_.begin(job);
    return round_.send(job, clerk, committer_ = host, job.plan.checkpoints.to,
                       CommitList{sending_, job.plan.attempt});
  }
  stage_ = Stage::idle;
  ended_at_ = job.now;
  inventory_.checkpoints = std::move(job.host(committer_).errand.checkpoints);
  has_newest_ = !owed_;
  clerk.act(CheckpointUploaded{sending_.id.number});
  if (std::exchange(failures_, 0) > 0) clerk.say("the copy in " + job.plan.checkpoints.to + " has caught up");
}

bool BucketCopy::advance(Job& job, Clerk& clerk, bool is_last) {
  if (stage_ < Stage::idle || job.phase >= Phase::closing || (is_last && may_restart(job))) return false;
  while (stage_ != Stage::idle && round_.is_over(job, clerk)) conclude_step(job, clerk);
  // The hosts have seconds left, which the last save needs more than an earlier one.
  const bool is_urgent = job.hosts_are_gone && is_save_owed_;
  const Duration pause = failures_ > 0
                             ? std::min(kFirstRetry * (1 << std::min(failures_ - 1, 5)), kLongestRetry)
                         : is_save_owed_ ? 0ms
                                         : kBetweenSmallThings;
  // A tpurun that is there tries again by itself.
  const bool tries_last = failures_ == 0 || job.is_seen_from_chief || job.hosts_are_gone;
  const bool is_due = is_last ? tries_last && !has_tried_last_ : clerk.due(ended_at_ + pause);
  if (owed_ && (stage_ == Stage::idle ? is_due : stage_ == Stage::uploading && is_urgent)) {
    has_tried_last_ = is_last;
    begin_upload(job, clerk);
    round_.is_over(job, clerk);  // This sets the deadline.
  }
  if (is_last && stage_ != Stage::idle && clerk.due(job.emptied_at.value_or(kNever) + 2s) &&
      clerk.first_time("uploading"))
    clerk.say("uploading the last checkpoint");
  return stage_ != Stage::idle;
}

}  // namespace tpurun::supervision
