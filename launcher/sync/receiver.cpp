#include "launcher/sync/receiver.h"

#include <fcntl.h>
#include <sys/file.h>

#include <array>
#include <filesystem>
#include <system_error>

#include "launcher/protocol/fields.h"
#include "launcher/sync/origin.h"

namespace tpurun::sync {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRecords = "/records.1";
constexpr size_t kMostNamed = 1000;
constexpr time_t kFarAheadSeconds = 600;
constexpr Duration kSlice = 100ms, kLockPoll = 5ms;

void check(bool worked, const char* operation, const std::string& path) {
  if (!worked) throw_errno(operation + path);
}

void keep_everything(Comparison& changes, const Listing& listing, const std::string& folder) {
  for (const uint32_t index : std::exchange(changes.to_write, {}))
    changes.kept.push_back(listing[index].path);
  for (const uint32_t index : std::exchange(changes.to_chmod, {})) {
    changes.kept.push_back(listing[index].path);
    changes.records[index].source.mode = mode_of(status_of(folder + "/" + listing[index].path));
  }
  append(changes.kept, std::exchange(changes.to_remove, {}));
  std::ranges::sort(changes.kept);  // So that hosts which share the folder draw one warning.
  changes.to_put_aside.clear();
}

}  // namespace

Receiver::Receiver(std::string folder, std::string run_id, std::function<void(Report)> report)
    : folder_(std::move(folder)),
      own_folder_(folder_ + "/" + kOwnFolder),
      run_id_(std::move(run_id)),
      report_(std::move(report)) {}

Receiver::~Receiver() {
  let_go();
  // The run's other hosts may share the mark.
  if (mark_ && flock(mark_.get(), LOCK_EX | LOCK_NB) == 0) unlink((own_folder_ + "/runs/" + run_id_).c_str());
}

void Receiver::attempt(const std::function<void()>& part) {
  try {
    part();
  } catch (const std::system_error& error) {
    const bool is_full = error.code().value() == ENOSPC || error.code().value() == EDQUOT;
    refusal_ = {Problem::sync, "the sync to " + folder_ + " failed: " + error.what(),
                is_full ? "free some space there, or leave more out with `sync.exclude`" : ""};
  }
  if (!refusal_) return;
  let_go();
  step_ = Step::ended;
}

void Receiver::take(const SyncListing& listing) {
  if (step_ != Step::await_listing) return;
  listing_ = fields::decode<Listing>(decompress(listing.bytes));
  step_ = Step::lock;
}

bool Receiver::take_block(std::string_view bytes) {
  bool is_right = true;
  if (step_ == Step::receive) attempt([&] { is_right = write_files(bytes); });
  return is_right;
}

void Receiver::refuse_changed_file() {
  attempt([&] {
    refusal_ = {Problem::sync, listing_[wanted_[done_]].path + " changed while it was being copied",
                "run the job again, or leave it out with `sync.exclude`"};
  });
}

SyncWanted Receiver::still_wanted() const {
  return {{wanted_.begin() + static_cast<ptrdiff_t>(done_), wanted_.end()}, written_};
}

PartialFile Receiver::find_file(uint32_t index) const {
  const Entry& entry = listing_[index];
  if (std::ranges::binary_search(wanted_, index) && step_ < Step::ended) {
    if (is_receiving() && index >= wanted_[done_])
      return {staged(index), index == wanted_[done_] ? written_ : 0};
    if (exists(staged(index))) return {staged(index), entry.size};
  }
  return {folder_ + "/" + entry.path, entry.size};
}

std::optional<Duration> Receiver::work() {
  bool busy = true;
  attempt([&] {
    for (const Time end = monotonic_now() + kSlice; busy && !refusal_ && monotonic_now() < end;)
      busy = advance();
  });
  return busy ? 0ms : step_ == Step::lock ? std::optional(kLockPoll) : std::nullopt;
}

bool Receiver::advance() {
  const auto go_to = [&](Step next) {
    step_ = next;
    done_ = 0;
  };
  if (step_ == Step::lock && lock()) {
    go_to(Step::compare);
  } else if (step_ == Step::compare && done_ < listing_.size()) {
    changes_.compare(listing_[done_], static_cast<uint32_t>(done_));
    ++done_;
  } else if (step_ == Step::compare) {
    go_to(Step::receive);
    ask_for_files();
  } else if (step_ == Step::receive && done_ == wanted_.size()) {
    if (changes_.changes_anything()) reserve_room();
    put_aside();
    go_to(Step::remove);
  } else if (step_ == Step::remove && done_ < changes_.to_remove.size()) {
    remove((folder_ + "/" + changes_.to_remove[done_++])
               .c_str());  // A folder that the job has written into stays.
  } else if (step_ == Step::remove) {
    clock_gettime(CLOCK_REALTIME, &placed_at_);
    go_to(Step::place);
  } else if (step_ == Step::place) {
    done_ < changes_.to_write.size() ? place(changes_.to_write[done_++]) : finish();
  } else {
    return false;
  }
  return true;
}

bool Receiver::lock() {
  if (!lock_) {
    fs::create_directories(own_folder_ + "/runs");
    lock_.reset(open(lock_of(folder_).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    check(static_cast<bool>(lock_), "cannot write in ", own_folder_);
  }
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0) {
    check(errno == EWOULDBLOCK, "cannot lock ", own_folder_);
    return false;
  }
  const std::optional<std::string> stored = read_file(own_folder_ + kRecords, size_t{1} << 30);
  auto records = fields::try_decode<std::vector<Record>>(stored.value_or(""));
  is_first_ = !records;
  changes_ = {folder_, std::move(records).value_or(std::vector<Record>{}), listing_.size()};
  // Without records nothing counts as ours, so nothing is removed.
  changes_.has_news = is_first_;
  return true;
}

std::string Receiver::other_live_run() const {
  for (const std::string& name : list_directory(own_folder_ + "/runs")) {
    const std::string path = own_folder_ + "/runs/" + name;
    const Fd mark(name != run_id_ ? open(path.c_str(), O_RDWR | O_CLOEXEC) : -1);
    if (mark && flock(mark.get(), LOCK_EX | LOCK_NB) != 0) return name;
    if (mark) unlink(path.c_str());
  }
  return {};
}

void Receiver::ask_for_files() {
  changes_.find_obsolete();
  const bool is_users_own = is_origin(folder_, run_id_);
  if (is_users_own) keep_everything(changes_, listing_, folder_);
  if (const std::string other = other_live_run(); !other.empty() && changes_.changes_anything()) {
    const std::string& example = !changes_.to_write.empty()    ? listing_[changes_.to_write[0]].path
                                 : !changes_.to_remove.empty() ? changes_.to_remove[0]
                                                               : listing_[changes_.to_chmod[0]].path;
    refusal_ = {
        Problem::sync_conflict,
        "the sync would change " + example + " in " + folder_ + " under the live run " + other,
        "wait for it, end it with `tpurun stop " + other + "`, or give this job another `name` or `workdir`"};
    return;
  }
  std::ranges::copy_if(changes_.to_write, std::back_inserter(wanted_),
                       [&](uint32_t index) { return S_ISREG(listing_[index].mode); });
  fs::remove_all(own_folder_ + "/staging");
  if (changes_.changes_anything()) fs::create_directory(own_folder_ + "/staging");
  changes_.kept.resize(std::min(changes_.kept.size(), kMostNamed));
  report_(SyncWanted{wanted_, 0, changes_.kept, static_cast<uint32_t>(changes_.to_remove.size()), is_first_,
                     is_users_own});
}

bool Receiver::write_files(std::string_view bytes) {
  for (; done_ < wanted_.size(); ++done_) {
    const Entry& entry = listing_[wanted_[done_]];
    if (!file_)
      file_.reset(open(staged(wanted_[done_]).c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
    const std::string_view part = bytes.substr(0, static_cast<size_t>(entry.size - written_));
    bytes.remove_prefix(part.size());
    check(file_ && write_all(file_.get(), part), "cannot write ", entry.path);
    hasher_.add(part);
    written_ += std::ssize(part);
    if (written_ < entry.size) break;
    written_ = 0;
    if (hasher_.finish() != entry.hash) {
      file_.reset();
      return false;
    }

    fchmod(file_.get(), entry.mode & 0777);
    check(close(file_.release()) == 0, "cannot write ", entry.path);  // NFS tells of a full disk only now.
    set_date(staged(wanted_[done_]), entry.modified);
  }
  return true;
}

void Receiver::put_aside() {
  for (const std::string& path : changes_.to_put_aside) {
    const std::string kept = replaced_folder() + "/" + path;
    check(move_path(folder_ + "/" + path, unused_name(kept)), "cannot keep a copy of ", path);
  }
}

/// For the records, which are written when the folder has already changed.
void Receiver::reserve_room() const {
  const size_t room = fields::encode(listing_).size() + (listing_.size() * sizeof(Record));
  check(replace_file(own_folder_ + "/staging/room", std::string(room, '\0')), "cannot write in ",
        own_folder_);
}

/// With its old date, a changed file would look to make and pip as if it had been built already. Python's
/// cache goes by whole seconds.
void Receiver::redate(uint32_t index) const {
  struct stat old{};
  const bool replaces = lstat((folder_ + "/" + listing_[index].path).c_str(), &old) == 0;
  if (is_first_ && !replaces) return;
  std::array<timespec, 2> times{{{0, UTIME_OMIT}, placed_at_}};
  // Syncs in quick succession push the date a little ahead. One that is far ahead comes of a wrong clock.
  const time_t ahead = old.st_mtim.tv_sec - placed_at_.tv_sec;
  if (ahead >= 0 && ahead < kFarAheadSeconds) times[1] = {old.st_mtim.tv_sec + 1, 0};
  utimensat(AT_FDCWD, staged(index).c_str(), times.data(), 0);
}

void Receiver::place(uint32_t index) {
  const Entry& entry = listing_[index];
  const std::string path = folder_ + "/" + entry.path;
  const auto put = [&] {
    return (S_ISDIR(entry.mode) ? mkdir(path.c_str(), (entry.mode & 0777) | 0700)
                                : rename(staged(index).c_str(), path.c_str())) == 0;
  };
  if (S_ISREG(entry.mode)) redate(index);
  if (S_ISLNK(entry.mode))
    check(symlink(entry.target.c_str(), staged(index).c_str()) == 0, "cannot write ", entry.path);
  if (!put()) {
    // The folders around an included file are not listed, and a folder may lie on another disk.
    const int error = errno;
    if (error == ENOENT) fs::create_directories(fs::path(path).parent_path());
    if (error == EXDEV)
      fs::copy(staged(index), path + ".tpurun",
               fs::copy_options::overwrite_existing | fs::copy_options::copy_symlinks);
    check(error == EXDEV ? rename((path + ".tpurun").c_str(), path.c_str()) == 0 : put(), "cannot write ",
          entry.path);
  }
  const struct stat here = status_of(path);
  changes_.records[index] = {entry, here.st_size, modified_at(here), true};
}

void Receiver::finish() {
  for (const uint32_t index : changes_.to_chmod)
    chmod((folder_ + "/" + listing_[index].path).c_str(), listing_[index].mode & 0777);
  unlink((own_folder_ + "/staging/room").c_str());
  if (changes_.has_news || changes_.changes_anything())
    check(replace_file(own_folder_ + kRecords, fields::encode(changes_.records)), "cannot write in ",
          own_folder_);
  mark_.reset(open((own_folder_ + "/runs/" + run_id_).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  check(mark_ && flock(mark_.get(), LOCK_SH | LOCK_NB) == 0, "cannot write in ", own_folder_);
  Synced synced{folder_, changes_.to_put_aside, replaced_folder()};
  synced.replaced.resize(std::min(synced.replaced.size(), kMostNamed));
  for (const Entry& entry : listing_) {
    if (S_ISLNK(entry.mode) && synced.dangling_links.size() < kMostNamed &&
        !exists(folder_ + "/" + entry.path))
      synced.dangling_links.push_back(entry.path);
  }
  let_go();
  step_ = Step::ended;
  report_(synced);
}

void Receiver::let_go() {
  file_.reset();
  if (lock_ && step_ > Step::lock) remove_tree(own_folder_ + "/staging");
  lock_.reset();

  changes_ = {};
}

}  // namespace tpurun::sync
