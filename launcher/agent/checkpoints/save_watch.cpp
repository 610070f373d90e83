#include "launcher/agent/checkpoints/save_watch.h"

#include <fcntl.h>

#include <system_error>

namespace tpurun::agent {
namespace {

using Kind = FolderEvents::Kind;
using Stage = checkpoint::FolderRecord::Stage;

/// So long without a change, a folder is at rest. One that never rests is told of after the longer time.
constexpr Duration kRest = 20ms, kLongestSilence = 250ms;
constexpr Duration kBetweenListings = 1s, kBetweenHeartbeats = 500ms;
/// A small file that is open for so long is a log, unless saves have had such a file. Then it takes longer.
constexpr Duration kLogAfter = 300ms, kSaveIsLogAfter = 60s;
constexpr int64_t kLargestYoungLog = int64_t{16} << 20, kLargestStatus = int64_t{64} << 10;
/// A file that is deleted this soon was a lock or a journal.
constexpr Duration kShortLife = 200ms;
constexpr size_t kMostRemembered = 4096, kEndBytes = 64;
/// Files are stamped by a coarser clock than the one that a program reads.
constexpr int64_t kClockTick = 10'000'000;

std::string read_ends(const std::string& path, int64_t size) {
  const Fd file = open_to_read(path);
  const size_t count = std::min(kEndBytes, static_cast<size_t>(size));
  return read_at(file.get(), 0, count) + read_at(file.get(), static_cast<uint64_t>(size) - count, count);
}

}  // namespace

SaveWatch::SaveWatch(CheckpointFolder folder, const WatchSaves& order, Time now, FindOpen find_open)
    : folder_(std::move(folder)),
      events_(folder_),
      find_open_(std::move(find_open)),
      generation_(order.checkpoint.id.generation),
      save_bytes_(order.checkpoint.save_bytes),
      seat_(order.seat) {
  began_ = now_ = looked_at_ = listed_at_ = alive_at_ = told_at_ = changed_at_ = now;
  folder_.remove_probe();
  placed_ = events_.list();
  const SavedFiles restored = files_for(order.checkpoint, seat_);
  for (SavedFile& file : placed_.files) {
    // Another kind of disk may have rounded its date.
    const SavedFile* known = find_file(restored, file.name);
    if (known == nullptr || known->size != file.size) continue;
    const int64_t modified = file.modified;
    (file = *known).modified = modified;
    entries_[file.name].is_log = file.is_log;
    if (!file.is_part_of_save()) continue;
    int64_t& smallest = placed_sizes_.try_emplace(slot_of(file.name), file.size).first->second;
    smallest = std::min(smallest, file.size);
    save_leaves_.insert(slot_of(leaf_of(file.name)));
  }
  seen_ = placed_;
}

void SaveWatch::count_write(const std::string& name) {
  const std::string slot = slot_of(name);
  const auto known = placed_sizes_.find(slot);
  const Writes first{.slot = slot,
                     .seat = seat_,
                     .first_turn = turn_ + 1,
                     .size = known != placed_sizes_.end() ? known->second : -1};
  Writes& writes = writes_.try_emplace(slot, first).first->second;
  ++writes.count;
  writes.previous_turn = std::exchange(writes.turn, ++turn_);
  writes.previous_modified = writes.modified;
  writes.is_by_library = false;
  if (writes.size >= 0)
    writes.smallest = writes.smallest < 0 ? writes.size : std::min(writes.smallest, writes.size);
  writes.size = -1;
  Entry& entry = entries_[name];
  entry.reopenings = 0;
  entry.closed_after = looked_at_;
  entry.closed_before = now_;
  closed_.insert(name);
}

/// What is renamed was a draft, and no part of a save.
void SaveWatch::on_gone(const FolderEvents::Event& event) {
  const std::string slot = slot_of(event.name);
  if (event.name.ends_with('/')) {
    if (event.kind == Kind::renamed_from)
      std::erase_if(writes_, [&](const auto& each) { return each.first.starts_with(slot); });
    removed_folders_.push_back(event.name);
    if (removed_folders_.size() > kMostRemembered) removed_folders_.pop_front();
    return;
  }
  const auto entry = entries_.extract(event.name);
  const bool was_brief = entry && now_ - entry.mapped().created_at < kShortLife && slot == event.name;
  // A name that saves have had may be moved out of the way, as to `last.pt.old`.
  const bool was_draft =
      event.kind == Kind::renamed_from &&
      (!entry || entry.mapped().closed_size < 0 || now_ - entry.mapped().closed_before < kShortLife);
  if (was_draft || was_brief) writes_.erase(slot);
  closed_.erase(event.name);
}

void SaveWatch::note_open(Entry& entry) const {
  if (std::exchange(entry.is_open, true)) return;
  entry.opened_at = now_;
  entry.opened_turn = turn_;
}

void SaveWatch::on_event(const FolderEvents::Event& event) {
  if (event.kind == Kind::renamed_from || event.kind == Kind::deleted) return on_gone(event);
  if (event.name.ends_with('/')) return;
  if (event.kind >= Kind::reopened) {
    if (const auto found = entries_.find(event.name); found != entries_.end())
      found->second.reopenings =
          std::max(found->second.reopenings + (event.kind == Kind::reopened ? 1 : -1), 0);
    return;
  }
  Entry& entry = entries_[event.name];
  if (event.kind == Kind::created) {
    entry.created_at = now_;
    return;
  }
  entry.serial = ++turn_;
  entry.changed_at = now_;
  entry.is_heard = true;
  if (event.kind == Kind::modified) {
    // A new file can be listed before the call that makes it has returned, and that call then looks like a
    // second one.
    if (entry.is_guess && entry.closed_size == 0 && now_ - entry.closed_before < kShortLife)
      entry.reopenings = 0;
    note_open(entry);
    return;
  }
  const bool was_open = std::exchange(entry.is_open, false);
  entry.was_renamed = event.kind == Kind::renamed_to;
  const bool has_lasted = was_open && 2 * (now_ - entry.opened_at) > now_ - began_;
  const bool stays_log =
      entry.is_log && !entry.was_renamed && (has_lasted || entry.opening == Opening::appending);
  entry.was_log = std::exchange(entry.is_log, stays_log);
  entry.opening.reset();
  // Another host on the same kernel may still have had it open when it was counted.
  const bool is_counted = entry.is_counted() && !entry.was_renamed;
  entry.is_guess = false;
  if (!stays_log && !is_counted) count_write(event.name);
  if (!is_counted) return;
  closed_.insert(event.name);
  entry.closed_size = -1;
}

bool SaveWatch::read_events() {
  bool has_news = false;
  for (const FolderEvents::Event& event : events_.read()) {
    const auto entry = entries_.find(event.name);
    const bool only_grows = event.kind == Kind::modified && entry != entries_.end() && entry->second.is_log &&
                            entry->second.is_open;
    has_news = has_news || (!only_grows && event.kind < Kind::reopened);
    has_log_news_ = has_log_news_ || only_grows;
    on_event(event);
  }
  is_stale_ = is_stale_ || has_news;
  return has_news;
}

void SaveWatch::note_openings() {
  scanned_at_ = now_;
  const std::map<std::string, Opening> open = find_open_(folder_.path() + "/");
  for (auto& [name, entry] : entries_) {
    const auto found = open.find(folder_.path_of(name));
    entry.opening = found != open.end() ? std::optional(found->second) : std::nullopt;
    if (entry.opening) note_open(entry);
    // Setting a file's size or date tells of a change and of no close.
    if (!entry.opening && entry.is_open && now_ - entry.changed_at > kBetweenListings &&
        !entry.is_counted()) {
      entry.is_open = false;
      entry.is_guess = !entry.is_log;
      if (entry.is_guess) count_write(name);
      if (entry.is_guess) events_.await_reopening(name);
    }
  }
}

/// No event tells of a link, of a file that was quicker than the watch on its folder, or of another host's
/// new file. When another host overwrites a file, it is for that host to count.
void SaveWatch::find_unheard_writes(const SavedFiles& changed) {
  SavedFiles unheard;
  for (const SavedFile& file : changed) {
    const Entry& entry = entries_[file.name];
    const bool is_new = find_file(seen_.files, file.name) == nullptr;
    if (!entry.is_heard && !entry.is_open &&
        (is_new || !file.target.empty() || !events_.was_heard(file.name)))
      unheard.push_back(file);
  }
  std::ranges::stable_sort(unheard, {}, &SavedFile::modified);
  for (const SavedFile& file : unheard) {
    count_write(file.name);
    entries_[file.name].is_guess = file.target.empty();
  }
}

bool SaveWatch::is_log_while_open(const SavedFile& file, const Entry& entry) const {
  if (entry.opening >= Opening::appending) return true;
  const auto writes = writes_.find(slot_of(file.name));
  const SavedFile* placed = find_file(placed_.files, file.name);
  const bool is_written_anew = writes != writes_.end();
  if (entry.is_log && (!is_written_anew || entry.was_log)) return true;
  // A database never shrinks, but a save that is being written over the last one has.
  if (entry.opening == Opening::updating) {
    const auto earlier = placed_sizes_.find(slot_of(file.name));
    return file.size >= (is_written_anew ? std::max(writes->second.size, writes->second.smallest)
                         : earlier != placed_sizes_.end() ? earlier->second
                                                          : 0);
  }
  const bool is_of_saves = save_leaves_.contains(slot_of(leaf_of(file.name))) &&
                           (placed == nullptr || !placed->is_log || is_written_anew);
  const bool has_outlasted_saves =
      file.size <= kLargestStatus && any_of(writes_, [&](const auto& other) {
        return other.second.previous_turn > entry.opened_turn && other.second.size >= file.size;
      });
  return file.size <= kLargestYoungLog &&
         now_ - entry.opened_at >= (is_of_saves && !has_outlasted_saves ? kSaveIsLogAfter : kLogAfter);
}

/// A file that is opened for each line is a log too.
void SaveWatch::note_closed(const SavedFile& file) {
  Entry& entry = entries_[file.name];
  const std::string path = folder_.path_of(file.name);
  const bool is_regular = file.target.empty();
  entry.is_log = is_regular && !entry.was_renamed && entry.closed_size > 0 && file.size > entry.closed_size &&
                 read_ends(path, entry.closed_size) == entry.ends;
  if (is_regular) entry.ends = read_ends(path, entry.closed_size = file.size);
  if (entry.is_guess) events_.await_reopening(file.name);
  const auto writes = writes_.find(slot_of(file.name));
  if (writes == writes_.end()) return;
  if (entry.is_log) return void(writes_.erase(writes));
  if (file.modified >= writes->second.modified) {
    writes->second.modified = file.modified;
    writes->second.size = file.size;
    // No exception has cut a file short that was renamed into place, however small it is.
    if (entry.was_renamed) writes->second.smallest = std::min(writes->second.smallest, file.size);
  }
  save_leaves_.insert(slot_of(leaf_of(file.name)));
}

void SaveWatch::refresh(const JobNews& news) {
  now_ = listed_at_ = news.now;
  bool has_news = has_changed();
  is_stale_ = false;
  FolderListing listing = events_.list();
  const FolderChanges changes = changes_between(seen_.files, listing.files);
  for (const SavedFile& file : changes.written) {
    Entry& entry = entries_[file.name];
    entry.serial = ++turn_;
    entry.changed_at = now_;
    (entry.is_log ? has_log_news_ : has_news) = true;
  }
  const auto needs_scan = [this](const auto& each) {
    const Entry& entry = each.second;
    const bool is_unknown = entry.changed_at == now_ && !entry.opening && (entry.is_open || !entry.is_heard);
    return is_unknown || (entry.is_open && !entry.is_log && now_ - scanned_at_ >= kBetweenListings);
  };
  // What happens from here on is not in the listing, so it is for the next look.
  const int64_t last_turn = turn_;
  read_events();
  if (std::exchange(owes_scan_, false) || any_of(entries_, needs_scan)) {
    note_openings();
    read_events();
  }
  find_unheard_writes(changes.written);
  for (const SavedFile& file : listing.files) {
    const auto found = entries_.find(file.name);
    if (found == entries_.end() || found->second.serial > last_turn) continue;
    Entry& entry = found->second;
    entry.is_heard = false;
    if (!entry.is_open && closed_.erase(file.name) > 0) note_closed(file);
    if (!entry.is_open) continue;
    entry.seen_open = file;
    const bool is_log = is_log_while_open(file, entry);
    has_news = std::exchange(entry.is_log, is_log) != is_log || has_news;
    // Writing through a mapping changes no date.
    has_log_news_ = has_log_news_ || entry.opening == Opening::updating;
  }
  has_news = has_news || !changes.removed.empty() || listing.folders.size() != seen_.folders.size();
  if (has_news) changed_at_ = now_;
  if ((std::exchange(calls_, news.calls) != news.calls || has_news) && !news_since_) news_since_ = now_;
  for (const std::string& name : changes.removed) {
    const auto entry = entries_.find(name);
    if (entry == entries_.end() || entry->second.serial > last_turn) continue;
    // It came and went without an event, so it may have been another host's draft. That host counts it.
    if (entry->second.is_guess && events_.was_heard(name)) writes_.erase(slot_of(name));
    entries_.erase(entry);
  }
  seen_ = std::move(listing);
  looked_at_ = now_;
}

bool SaveWatch::has_open_save() const {
  return any_of(entries_, [](const auto& each) { return each.second.is_open && !each.second.is_log; });
}

/// A kill closes a file as a program does. So one that was closed at about that time is told by its size.
bool SaveWatch::was_cut_short(const SavedFile& file, const Interruptions& interruptions) const {
  const Entry& entry = entries_.at(file.name);
  const std::string path = folder_.path_of(file.name);
  if (entry.was_renamed || !file.target.empty()) return false;
  bool coincides = interruptions.stopped.contains(path);
  for (const Kill& kill : interruptions.kills) {
    const bool is_then = kill.after <= entry.closed_before && entry.closed_after <= kill.before;
    if (kill.path == path && (kill.version ? kill.names_version(file.size, file.modified) : is_then))
      return true;
    coincides = coincides || (kill.path.empty() && is_then);
  }
  const auto writes = writes_.find(slot_of(file.name));
  const int64_t smallest = writes != writes_.end() ? writes->second.smallest : -1;
  const bool was_left_open =
      entry.seen_open && entry.seen_open->is_same_version(file) && file.size != smallest;
  return coincides && (file.size < smallest || was_left_open || entry.was_log);
}

FolderView SaveWatch::describe(const JobNews& news, bool is_last) {
  FolderView view{generation_,        seat_,  changes_between(placed_.files, seen_.files), {}, calls_,
                  now_ - changed_at_, is_last};
  std::set<std::string> present, open;
  for (SavedFile& file : view.changes.written) {
    const Entry& entry = entries_[file.name];
    const bool is_cut = !entry.is_open && was_cut_short(file, news.interruptions);
    file.seat = seat_;
    file.generation = generation_;
    file.is_log = entry.is_log || (is_cut && entry.was_log);
    file.condition = (entry.is_open || is_cut) && !file.is_log ? Condition::unfinished : Condition::whole;
    if (file.is_log) writes_.erase(slot_of(file.name));
    (entry.is_open && !file.is_log ? open : present).insert(slot_of(file.name));
  }
  // Random names would make a slot each.
  if (writes_.size() > present.size() + kMostRemembered)
    std::erase_if(writes_,
                  [&](const auto& each) { return each.second.count == 1 && !present.contains(each.first); });
  for (auto& [slot, writes] : writes_) {
    writes.is_open = open.contains(slot);
    writes.is_by_library =
        writes.is_by_library || any_of(calls_, [at = writes.modified](const SaveCalls& call) {
          return at + kClockTick >= call.began && (call.is_inside() || at <= call.ended);
        });
    view.writes.push_back(writes);
  }
  for (SaveCalls& call : view.calls) call.seat = seat_;
  for (SavedFile folder : seen_.folders) {
    folder.generation = find_file(placed_.folders, folder.name) == nullptr ? generation_ : kByPerson;
    view.changes.folders.push_back(std::move(folder));
  }
  std::set<std::string> removed(removed_folders_.begin(), removed_folders_.end());
  for (const SavedFile& folder : placed_.folders) removed.insert(folder.name);
  std::ranges::copy_if(removed, std::back_inserter(view.changes.removed_folders),
                       [this](const std::string& name) { return find_file(seen_.folders, name) == nullptr; });
  return view;
}

/// Without it the next attempt only knows less, which is no reason to end this one.
void SaveWatch::record(const FolderView& view) const try {
  folder_.write_record({view.is_last ? Stage::left : Stage::in_use, folder_.boot, placed_.files, view});
} catch (const std::system_error&) {
  return;
}

/// The record's date tells the job's last writes from a person's later ones.
void SaveWatch::stay_alive() {
  if (now_ < alive_at_ + kBetweenHeartbeats) return;
  alive_at_ = now_;
  utimensat(AT_FDCWD, folder_.record_path().c_str(), nullptr, 0);
  folder_.store().give_way(save_bytes_);
}

FolderView SaveWatch::view(const JobNews& news) {
  // No event tells that a file has been mapped, and a copy of one must not pass for the file itself.
  owes_scan_ = news.now - scanned_at_ >= kRest;
  refresh(news);
  FolderView view = describe(news, has_left_);
  if (told_at_ == began_ && !has_left_) record(view);
  return view;
}

FolderView SaveWatch::leave(const JobNews& news) {
  has_left_ = true;
  refresh(news);
  FolderView view = describe(news, true);
  record(view);
  return view;
}

std::optional<FolderView> SaveWatch::look(const JobNews& news) {
  now_ = news.now;
  stay_alive();
  was_idle_ = !has_changed() && !news_since_ && calls_ == news.calls && !seen_.folders.empty();
  if (was_idle_ && now_ < listed_at_ + kBetweenListings) return std::nullopt;
  refresh(news);
  const Duration waited = now_ - news_since_.value_or(now_);
  const bool is_due = has_open_save() ? waited >= kLongestSilence + kLogAfter
                                      : now_ >= changed_at_ + kRest || waited >= kLongestSilence;
  const bool is_log_due = has_log_news_ && now_ >= told_at_ + kBetweenListings;
  if (news_since_ ? !is_due : !is_log_due) return std::nullopt;
  FolderView view = describe(news, false);
  record(view);
  news_since_.reset();
  has_log_news_ = false;
  told_at_ = now_;
  return view;
}

Time SaveWatch::next_look() const {
  if (is_stale_) return now_;
  return now_ + (!news_since_ ? kBetweenHeartbeats : has_open_save() ? 5 * kRest : kRest);
}

SavedFiles SaveWatch::inherited() const {
  SavedFiles files;
  for (const SavedFile& file : placed_.files) {
    const SavedFile* now = find_file(seen_.files, file.name);
    if (file.seat == seat_ && now != nullptr && now->is_same_version(file)) files.push_back(file);
  }
  return files;
}

int64_t SaveWatch::serial_of(const std::string& name) const {
  const auto entry = entries_.find(name);
  return entry != entries_.end() ? entry->second.serial : 0;
}

}  // namespace tpurun::agent
