#include "launcher/agent/checkpoints/save_watch.h"

#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>

#include "launcher/agent/watch/processes.h"

namespace tpurun::agent {
namespace {

/// So long without a change, a folder is still.
constexpr Duration kRest = 20ms;
constexpr Duration kIdlePause = 1s;
/// Looking may take this small a part of the time while the job saves, and at other times.
constexpr int kSavingOverLooking = 10, kIdleOverLooking = 400;
/// A Python below the command that is killed is only noticed at the agent's next sample.
constexpr Duration kNewsOfPython = 700ms;
/// A user has only so many watches.
constexpr size_t kMostGuesses = 1024;
constexpr uint32_t kEvents = IN_CREATE | IN_MODIFY | IN_CLOSE_WRITE | IN_MOVE | IN_DELETE | IN_ONLYDIR;

}  // namespace

SaveWatch::SaveWatch(CheckpointFolder folder)
    : folder_(std::move(folder)), inotify_(inotify_init1(IN_CLOEXEC | IN_NONBLOCK)) {
  placed_ = last_seen_ = last_still_ = list().files;
}

FolderListing SaveWatch::list() {
  unwatched_.clear();
  FolderListing listing = folder_.list([this](const std::string& name) {
    const int watch = inotify_add_watch(bell(), folder_.path_of(name).c_str(), kEvents);
    const auto [entry, is_new] = watched_.try_emplace(watch, name);
    if (std::exchange(entry->second, name) != name || is_new || watch < 0) unwatched_.insert(name);
  });
  // Until the folder is there, whatever is made beside it rings the bell.
  const std::string parent = std::filesystem::path(folder_.path()).parent_path();
  if (const int watch = inotify_add_watch(bell(), parent.c_str(), IN_CREATE | IN_MOVED_TO);
      !listing.folders.empty())
    inotify_rm_watch(bell(), watch);
  return listing;
}

bool SaveWatch::read_events() {
  bool has_any = false;
  std::array<char, 65536> buffer;
  for (ssize_t count = 0; (count = read(bell(), buffer.data(), buffer.size())) > 0;) {
    inotify_event event{};
    for (const char* at = buffer.data(); at < buffer.data() + count; at += sizeof event + event.len) {
      std::memcpy(&event, at, sizeof event);
      const auto folder = watched_.find(event.wd);
      if (folder == watched_.end()) {
        std::erase_if(guesses_, [wd = event.wd](const auto& guess) { return guess.second == wd; });
        continue;
      }
      const std::string name = event.len > 0 ? folder->second + (at + sizeof event) : "";
      if ((event.mask & IN_IGNORED) != 0) watched_.erase(folder);
      if (name.empty() || folder_.is_excluded(name)) continue;
      has_any = true;
      const bool was_guessed = (event.mask & IN_MODIFY) == 0 && forget_guess(name);
      if ((event.mask & (IN_CLOSE_WRITE | IN_MOVED_TO)) == 0 || (event.mask & IN_ISDIR) != 0) continue;
      if (!was_guessed || (event.mask & IN_MOVED_TO) != 0) ++writes_[slot_of(name)];
      heard_of_.insert(name);
    }
  }
  return has_any;
}

/// A writer that this agent cannot see, such as another host on the same kernel, may still have the file
/// open. Its close then ends the write that has been counted, unless the file is opened anew before that.
void SaveWatch::note_guess(const std::string& name) {
  if (guesses_.size() >= kMostGuesses) forget_guess(guesses_.begin()->first);
  const int watch = inotify_add_watch(bell(), folder_.path_of(name).c_str(), IN_OPEN | IN_ONESHOT);
  if (watch >= 0) guesses_[name] = watch;
}

bool SaveWatch::forget_guess(const std::string& name) {
  const auto guess = guesses_.extract(name);
  if (guess) inotify_rm_watch(bell(), guess.mapped());
  return !guess.empty();
}

/// No event tells of a link, of a file that was quicker than the watch on its folder, or of another host's
/// new file. When another host overwrites a file, it is for that host to count.
void SaveWatch::count_unheard_writes(const SavedFiles& files, const Writers& writers) {
  for (const SavedFile& file : files) {
    const SavedFile* earlier = find_file(last_seen_, file.name);
    const bool is_watched =
        file.target.empty() && !unwatched_.contains(file.name.substr(0, file.name.rfind('/') + 1));
    if (earlier != nullptr && (is_watched || earlier->is_same_version(file))) continue;
    if (writers.of_path.contains(folder_.path_of(file.name)) || !heard_of_.insert(file.name).second) continue;
    ++writes_[slot_of(file.name)];
    if (file.target.empty()) note_guess(file.name);
  }
}

Writers SaveWatch::look_at_processes() {
  const ProcessStats processes = descendants_of(getpid(), read_all_processes());
  Writers writers;
  for (const ProcessStat& process : processes) {
    for (const std::string& path : read_open_files(process.pid).writing)
      writers.of_path[path].push_back(process.pid);
  }
  // A process gives up its memory before its files, so one that still has it has closed them of its own
  // accord.
  std::set<pid_t> pythons;
  for (const ProcessStat& listed : processes) {
    const std::optional<ProcessStat> process = read_process(listed.pid);
    if (process && !process->has_memory && !process->dead())
      is_unsure_until_ = std::max(is_unsure_until_, monotonic_now() + kRest);
    if (!process || !process->has_memory) continue;
    writers.living.insert(process->pid);
    if (process->name.starts_with("python") || process->name.starts_with("pt_")) pythons.insert(process->pid);
  }
  if (!std::ranges::includes(pythons, pythons_)) is_unsure_until_ = monotonic_now() + kNewsOfPython;
  pythons_ = std::move(pythons);
  return writers;
}

WrittenFile SaveWatch::as_written(const SavedFile& file) const {
  return {.name = file.name,
          .path = folder_.path_of(file.name),
          .size = file.size,
          .modified = file.modified,
          .target = file.target};
}

FolderStill SaveWatch::describe(const FolderListing& listing, const Interruptions& interruptions) {
  std::vector<Kill> kills = interruptions.kills;
  for (Kill& kill : kills) {
    if (const auto seen = seen_alive_.find(kill.pid); seen != seen_alive_.end())
      kill.after = std::max(kill.after, seen->second + 1ms);
  }
  FolderStill still{++version_, changes_between(placed_, listing)};
  still.changes.removed_folders =
      changes_between(std::exchange(last_still_, listing.files), listing).removed_folders;
  std::set<std::string> slots;
  for (SavedFile& file : still.changes.written) {
    const WrittenFile written = as_written(file);
    file.condition = interruptions.stopped.contains(written.path) ? Condition::unfinished
                                                                  : ledger_.condition_of(written, kills);
    slots.insert(slot_of(file.name));
  }
  for (const std::string& slot : slots) still.writes.push_back({slot, writes_[slot]});
  heard_of_.clear();
  return still;
}

SaveWatch::Look SaveWatch::look(const Interruptions& interruptions, bool is_last) {
  const Time began = monotonic_now();
  bool has_changed = read_events();
  const FolderListing listing = list();
  has_changed = has_changed || !is_same_listing(listing.files, last_seen_);
  const Writers writers = has_changed || is_changing_ || is_last ? look_at_processes() : Writers{};
  has_changed = read_events() || has_changed;
  count_unheard_writes(listing.files, writers);

  WrittenFiles written;
  for (const SavedFile& file : changes_between(placed_, listing).written) written.push_back(as_written(file));
  const Time ended = monotonic_now();
  ledger_.update(written, writers, began, ended);
  if (seen_alive_.size() > 4 * writers.living.size() + 1024) seen_alive_.clear();
  for (const pid_t pid : writers.living) seen_alive_[pid] = ended;

  Look look;
  if (has_changed) changed_at_ = ended;
  if (has_changed && !std::exchange(is_changing_, true)) {
    const SavedFiles news = changes_between(last_seen_, listing).written;
    look.changing = {news.empty() ? "" : news[0].name};
  }
  last_seen_ = listing.files;
  const bool is_open = std::ranges::any_of(listing.files, [&](const SavedFile& file) {
    return writers.of_path.contains(folder_.path_of(file.name));
  });
  if (is_last || (is_changing_ && !is_open && began >= std::max(changed_at_ + kRest, is_unsure_until_))) {
    is_changing_ = false;
    look.still = describe(listing, interruptions);
    look.still->is_last = is_last;
    look.listing = listing.files;
  }
  const Duration cost = ended - began;
  look.shortest_pause = is_open ? std::max(kRest, cost * kSavingOverLooking) : std::max<Duration>(cost, 5ms);
  look.pause = !is_changing_ ? std::clamp<Duration>(cost * kIdleOverLooking, kIdlePause, 10 * kIdlePause)
               : is_open     ? std::max(kIdlePause, look.shortest_pause)
                             : std::max(kRest, look.shortest_pause);
  return look;
}

}  // namespace tpurun::agent
