#include "launcher/agent/prepare/claim.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/file.h>

#include <filesystem>

#include "launcher/agent/prepare/machine.h"
#include "launcher/agent/queries/queries.h"
#include "launcher/agent/watch/open_files.h"
#include "launcher/detached/spool.h"
#include "launcher/protocol/fields.h"
#include "launcher/protocol/preparation.h"

namespace tpurun::agent {
namespace {

/// Of two runs that start at once, one gives way, and the other waits this long for that.
constexpr Duration kRaceTimeout = 3s;

/// Hosts keep these on disk, so a change needs a new name for their folder.
struct Stored {
  std::string run_id, host;
  int64_t since = 0;
  std::string folder;
  uint64_t folder_inode = 0;
  Strings patterns;  ///< In full.
};

struct Found {
  Stored claim;
  bool is_live = false;
};

/// Hosts may share the folder.
std::string claim_path(const std::string& folder, const std::string& run_id) {
  return fmt::format("{}/{}.{}", folder, run_id, host_name());
}

std::optional<Found> read_claim(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  const auto stored = fields::try_decode<Stored>(read_all(file.get(), size_t{16} << 20).value_or(""));
  if (!stored) return std::nullopt;
  return Found{*stored, flock(file.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK};
}

/// One of `own`'s outputs that `other` writes too.
std::optional<std::string> find_overlap(const Stored& own, const Stored& other) {
  const bool shares_folder = own.folder == other.folder && own.folder_inode == other.folder_inode;
  for (const std::string& pattern : own.patterns) {
    if (own.host != other.host && !(shares_folder && pattern.starts_with(own.folder + "/"))) continue;
    for (const std::string& others : other.patterns) {
      if (overlap(pattern, others)) return pattern;
    }
  }
  return std::nullopt;
}

std::optional<Refused> find_unfetched_run(const std::string& spools, const Stored& own,
                                          const Strings& settled) {
  for (const std::string& name : list_directory(spools)) {
    const std::string spool = fmt::format("{}/{}", spools, name);
    const auto is_of = [&](const std::string& run_id) { return name.starts_with(run_id + "."); };
    if (any_of(settled, is_of)) remove_tree(spool);
    const std::optional<Found> other = read_claim(spool + detached::kClaim);
    if (!other || other->claim.run_id == own.run_id) continue;
    if (const auto output = find_overlap(own, other->claim))
      return refusal_for_unfetched_run(other->claim.run_id, *output);
  }
  return std::nullopt;
}

/// Also removes the claims of dead runs to the same files, which will no longer be theirs.
std::optional<Refused> find_rival(const std::string& claims, const Stored& own, bool& may_give_way) {
  for (const std::string& name : list_directory(claims)) {
    const std::string path = fmt::format("{}/{}", claims, name);
    const std::optional<Found> other = name.starts_with('.') ? std::nullopt : read_claim(path);
    if (!other || other->claim.run_id == own.run_id) continue;
    const std::optional<std::string> output = find_overlap(own, other->claim);
    if (output && !other->is_live) unlink(path.c_str());
    if (!output || !other->is_live) continue;
    const std::string& id = other->claim.run_id;
    may_give_way =
        id > own.run_id && std::chrono::nanoseconds(file_clock_now() - other->claim.since) < kRaceTimeout;
    return refusal_for_live_run(id, *output);
  }
  return std::nullopt;
}

}  // namespace

Claim::Claim(const std::string& agent_path, const Prepare& order, const std::string& home) {
  const std::string claims = claims_folder(agent_path);
  path_ = claim_path(claims, order.run_id);
  if (const std::optional<Found> earlier = read_claim(path_); earlier && !earlier->is_live)
    lost_since_ = earlier->claim.since;
  struct stat folder{};
  const bool has_folder = stat(order.workdir.path.c_str(), &folder) == 0;
  Stored own{order.run_id, host_name(), lost_since_.value_or(file_clock_now()),
             real_path(has_folder ? order.workdir.path : home), folder.st_ino};
  for (const std::string& pattern : claimed_patterns(order.outputs, order.checkpoints)) {
    const auto full = std::filesystem::path(own.folder) / expand_home(pattern, home) / "";
    own.patterns.push_back(full.lexically_normal().parent_path());
  }

  // It is locked before it gets its name, so that nobody takes it for a dead run's.
  mkdir(claims.c_str(), 0700);
  const std::string draft = claims + "/." + random_word(12);
  lock_.reset(open(draft.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  flock(lock_.get(), LOCK_EX | LOCK_NB);
  if (!write_all(lock_.get(), fields::encode(own)) || rename(draft.c_str(), path_.c_str()) != 0)
    unlink(draft.c_str());

  refusal_ = find_unfetched_run(spools_folder(agent_path), own, order.settled_runs);
  if (refusal_) {
    release(!lost_since_);
    return;
  }
  const Time give_up = monotonic_now() + kRaceTimeout;
  bool may_give_way = false;
  while ((refusal_ = find_rival(claims, own, may_give_way)) && may_give_way && monotonic_now() < give_up)
    poll(nullptr, 0, 20);
  if (refusal_) release(!lost_since_);
}

void Claim::pass_to_spool(const std::string& spool) const {
  if (lock_) rename(path_.c_str(), (spool + detached::kClaim).c_str());
}

void Claim::release(bool is_settled) {
  if (is_settled && lock_) unlink(path_.c_str());
  lock_.reset();
}

std::optional<ClaimState> find_claim(const std::string& agent_path, const std::string& run_id) {
  const std::optional<Found> found = read_claim(claim_path(claims_folder(agent_path), run_id));
  return found ? std::optional(ClaimState{found->claim.since, found->is_live}) : std::nullopt;
}

}  // namespace tpurun::agent
