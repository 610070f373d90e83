#include "launcher/session/fetch/destination.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>

#include <filesystem>

#include "base/bucket_url.h"
#include "launcher/protocol/fields.h"
#include "launcher/record/journal.h"
#include "launcher/record/reading.h"
#include "launcher/record/run_directory.h"
#include "launcher/sync/listing.h"

namespace tpurun {
namespace {

namespace fs = std::filesystem;

uint64_t local_fingerprint(const std::string& path) {
  if (is_in_bucket(path)) return sync::hash_of(path);
  const struct stat status = status_of(path);
  return fingerprint(
      {.name = path, .size = status.st_size, .modified = modified_at(status), .inode = status.st_ino});
}

uint64_t source_fingerprint(const HostFile& source, const std::string& target) {
  return sync::hash_of(fmt::format("{}/{}/{}", fingerprint(source.file), source.host, target));
}

bool have_same_content(const std::string& a, const std::string& b) {
  const struct stat first = status_of(a);
  const struct stat second = status_of(b);
  if ((first.st_mode & S_IFMT) != (second.st_mode & S_IFMT) || first.st_size != second.st_size) return false;
  return S_ISLNK(first.st_mode) ? read_link(a) == read_link(b) : sync::hash_file(a) == sync::hash_file(b);
}

}  // namespace

Destination::Destination(std::string run_directory, const std::string& run_id)
    : directory_(std::move(run_directory)),
      replaced_folder_(directory_ + run_file::kReplaced + "/" + run_id),
      drafts_(directory_ + run_file::kDrafts) {
  mkdir(drafts_.c_str(), 0700);
  drafts_lock_.reset(open(drafts_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // `tpurun fetch` may be at work while the run fetches too.
  if (flock(drafts_lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    drafts_ += drafts_name_ = "-" + random_word(8);
  for (Arrival& arrival : read_arrivals(directory_)) {
    own_files_.insert(arrival.local);
    arrivals_[arrival.source] = std::move(arrival);
  }
}

std::vector<Destination::Arrival> Destination::read_arrivals(const std::string& run_directory) {
  const std::string stored = read_file(run_directory + run_file::kArrivals, size_t{1} << 30).value_or("");
  return fields::try_decode<std::vector<Arrival>>(stored).value_or(std::vector<Arrival>{});
}

Destination::~Destination() {
  for (const std::string& draft : outside_drafts_) unlink(draft.c_str());
  drafts_name_.empty() ? void(rmdir(drafts_.c_str())) : remove_drafts();
  if (has_news_) replace_file(directory_ + run_file::kArrivals, fields::encode(values_of(arrivals_)));
}

void Destination::remove_drafts() { remove_tree(drafts_); }

bool Destination::is_here(const HostFile& source, const std::string& target) {
  const WrittenFile& file = source.file;
  // The number of a shared disk's device may differ between machines.
  struct stat here{};
  const bool is_shared = (file.target.empty() ? stat : lstat)(target.c_str(), &here) == 0 &&
                         here.st_ino == file.inode && here.st_size == file.size &&
                         modified_at(here) == file.modified;
  const auto arrival = arrivals_.find(source_fingerprint(source, target));
  const bool has_arrived =
      arrival != arrivals_.end() && local_fingerprint(arrival->second.path) == arrival->second.local;
  if (is_shared || has_arrived) taken_.insert(is_shared ? target : arrival->second.path);
  return is_shared || has_arrived;
}

bool Destination::has_arrived(const HostFile& source, const std::string& target) const {
  return arrivals_.contains(source_fingerprint(source, target));
}

bool Destination::is_own(const std::string& target) const {
  return own_files_.contains(local_fingerprint(target));
}

std::string Destination::draft_for(const HostFile& source, const std::string& target) {
  if (is_in_bucket(target)) return {};
  const std::string name = fmt::format("{:016x}", source_fingerprint(source, target));
  fs::path above = fs::path(target).parent_path();
  struct stat folder{};
  while (stat(above.c_str(), &folder) != 0 && above.has_relative_path()) above = above.parent_path();
  // In a team's folder, a file only gets the folder's group if it is made there.
  if (folder.st_dev == status_of(directory_ + "/.").st_dev && (folder.st_mode & S_ISGID) == 0 && drafts_lock_)
    return drafts_ + "/" + name;
  return outside_drafts_.emplace_back(fmt::format("{}/.tpurun-{}{}", above.string(), name, drafts_name_));
}

/// The directory of the run that has fetched this very file; empty if none has.
std::string Destination::find_owner(const std::string& target) {
  if (!others_files_) {
    others_files_.emplace();
    for (const std::string& run : list_runs()) {
      for (const Arrival& arrival : read_arrivals(run)) others_files_->emplace(arrival.local, run);
    }
  }
  const auto found = others_files_->find(local_fingerprint(target));
  return found != others_files_->end() ? found->second : "";
}

void Destination::make_way(const HostFile& source, const std::string& draft, const std::string& target,
                           bool keeps_replaced) {
  const struct stat here = status_of(target);
  if (here.st_mode == 0 || is_own(target)) return;
  // Such a file is somebody's later work, as that of a run on other hosts.
  const int64_t began = date_of(directory_ + run_file::kOwner);
  const bool is_newer_than_run = began != 0 && modified_at(here) > began;
  // The runs of a sweep are no newer versions of each other, and their results must outlive `tpurun rm`.
  const std::string owner = find_owner(target);
  const auto [known, is_first] = swept_.try_emplace(owner, false);
  if (is_first && !owner.empty()) {
    const Journal journal = load_journal(owner);
    known->second = !journal.queue_place.empty() || contains(journal.plan.workdir.path, run_id_of(owner));
  }
  const bool is_of_sweep = !owner.empty() && (known->second || is_newer_than_run);
  if ((!keeps_replaced && !is_newer_than_run && !is_of_sweep && !S_ISDIR(here.st_mode)) ||
      have_same_content(draft, target))
    return;
  const fs::path name = fs::path(source.file.name).replace_filename(fs::path(target).filename());
  if (is_of_sweep) {
    const fs::path folder = target.substr(0, target.size() - name.string().size());
    const std::string kept = unused_name(folder / sync::kOwnFolder / "results" / run_id_of(owner) / name);
    if (!move_path(target, kept)) throw_errno("cannot keep another run's result in " + kept);
    return moved_results_.push_back(kept);
  }
  if (!move_path(target, unused_name(replaced_folder_ / name)))
    throw_errno("cannot keep the local file in " + replaced_folder_);
  replaced_.push_back(name);
}

std::string Destination::land(const HostFile& source, const std::string& draft, const std::string& target,
                              bool keeps_replaced) {
  fs::path path = target;
  const bool is_taken = !taken_.insert(target).second;
  if (is_taken && have_same_content(draft, target)) {
    unlink(draft.c_str());
  } else {
    for (bool is_free = !is_taken; !is_free;
         is_free = !reserved_.contains(path) && taken_.insert(path).second)
      path.replace_extension(replace_all(source.host, "/", "_") + path.extension().string());
    // A bind mount of the same disk takes no rename from outside, so the draft comes into the folder first.
    const std::string near = path.parent_path() / (".tpurun-" + random_word(12));
    if (!move_path(draft, near)) throw_errno("cannot write here");
    outside_drafts_.push_back(near);
    make_way(source, near, path, keeps_replaced);
    if (rename(near.c_str(), path.c_str()) != 0) throw_errno("cannot write here");
    outside_drafts_.pop_back();
  }
  note_arrival(source, target, path);
  return path;
}

void Destination::note_arrival(const HostFile& source, const std::string& target, const std::string& path) {
  const Arrival arrival{source_fingerprint(source, target), local_fingerprint(path), path};
  arrivals_[arrival.source] = arrival;
  own_files_.insert(arrival.local);
  taken_.insert(path);
  has_news_ = true;
}

void Destination::withdraw(const std::string& path) {
  if (!taken_.contains(path) && is_own(path)) unlink(path.c_str());
}

}  // namespace tpurun
