#include "launcher/agent/watch/files.h"

#include <fnmatch.h>

#include <array>
#include <filesystem>

#include "launcher/record/run_directory.h"
#include "launcher/sync/listing.h"

namespace tpurun::agent {
namespace {

constexpr size_t kMostListed = 20;
/// A work folder may hold a whole data set.
constexpr Duration kSearchTime = 700ms;
constexpr size_t kMostEntries = 100'000, kMostKills = 256;

bool is_incidental(const std::string& name) {
  constexpr std::array kPatterns{".*",          "__pycache__",   "*.pyc",  "*.tmp",      "*.temp",
                                 "tmp????????", "tmp????????.*", "*~",     "*.swp",      "*.lock",
                                 "*lockfile",   "*.pid",         "*.part", "*.log",      "*.out",
                                 "*.err",       "*.tfevents.*",  "core",   "core.[0-9]*"};
  return any_of(kPatterns, [&](const char* pattern) { return fnmatch(pattern, name.c_str(), 0) == 0; });
}

/// tpurun's console may be redirected into a shared folder, from a machine whose processes cannot be seen.
bool is_tpuruns_console(const std::string& path) {
  const Fd file = open_to_read(path);
  std::string head(2048, '\0');
  if (read(file.get(), head.data(), head.size()) < 0) return false;
  return contains(head, "tpurun: ") ||
         fnmatch("\\[[0-9]* *] *", head.substr(0, head.find('\n')).c_str(), 0) == 0;
}

}  // namespace

JobFiles::JobFiles(const Prepare& order, const std::string& home, std::optional<int64_t> lost_since,
                   const std::set<std::string>& restored)
    : declared_(std::make_shared<DeclaredFiles>(order, home, lost_since, restored)),
      has_finish_file_(!order.finish_file.empty()),
      has_outputs_(!order.outputs.empty()) {
  clock_gettime(CLOCK_REALTIME_COARSE, &started_);  // The clock that stamps files.
  if (std::error_code ignored; !order.checkpoints.path.empty())
    checkpoints_ = std::filesystem::weakly_canonical(
        std::filesystem::absolute(expand_home(order.checkpoints.path, home), ignored), ignored);
}

void JobFiles::note(Paths& paths, const std::string& path) {
  if (paths.size() < 1000) paths.insert(path);
}

void JobFiles::add_lead(const std::string& path) {
  const bool is_system = path == "/" || path == "/tmp" || path.starts_with("/proc") ||
                         path.starts_with("/sys") || path.starts_with("/usr") || path.starts_with("/dev");
  if (!is_system) note(leads_, path);
}

void JobFiles::add_stopped_writer(pid_t pid) {
  for (const std::string& path : read_open_files(pid).writing) {
    interruptions_.stopped.insert(path);
    if (is_appending(pid, path)) add_appended(path);
  }
}

void JobFiles::add_kill(const Kill& kill) {
  std::vector<Kill>& kills = interruptions_.kills;
  if (kills.size() == kMostKills) kills.erase(kills.begin());
  kills.push_back(kill);
}

void JobFiles::add_stump(std::string_view details) {
  const std::vector<std::string_view> fields = words(details);
  if (fields.size() < 3) return;
  add_kill({.after = monotonic_now(),
            .before = monotonic_now(),
            .path = std::string(details.substr(static_cast<size_t>(fields[2].data() - details.data()))),
            .version = std::pair(number_in(fields[0]), number_in(fields[1]))});
}

void JobFiles::add_save_call(bool has_returned, std::string_view details) {
  constexpr int64_t kSameSaveWithin = 1'000'000'000;
  constexpr size_t kMostRanksHere = 4096;
  const std::vector<std::string_view> fields = words(details);
  if (fields.size() != 3 || checkpoints_.empty() || save_calls_.size() >= kMostRanksHere) return;
  const auto field = [&](size_t i) { return std::max<int64_t>(number_in(fields[i]), 0); };
  const auto rank = static_cast<int>(field(0) % kMostRanks);
  auto calls = std::ranges::find(save_calls_, rank, &SaveCalls::rank);
  if (calls == save_calls_.end())
    calls = save_calls_.insert(calls, {rank, static_cast<int>(field(1) % kMostRanks)});
  if (has_returned) {
    ++calls->returns;
    calls->ended = field(2);
  } else {
    // Lightning saves its best and its last one after the other.
    if (field(2) - calls->ended > kSameSaveWithin) calls->began = field(2);
    calls->ended = 0;
  }
}

void JobFiles::add_saved(const std::string& path) {
  add_lead(path);
  std::erase_if(interruptions_.kills, [&](const Kill& kill) { return !path.empty() && kill.path == path; });
}

void JobFiles::note_finish(int key, Duration age) {
  constexpr size_t kMostFinishes = 4096;
  if (finishes_.size() >= kMostFinishes) finishes_.erase(finishes_.lower_bound(0));
  const Time now = wall_clock_now();
  finishes_[key] = {now - std::max<Duration>(age / 10, 400ms), now};
}

Strings JobFiles::saved_files(const Writers& writers) const {
  const std::string root = real_path(".");
  Strings roots{root};
  for (const std::string& lead : leads_) roots.push_back(real_path(lead));
  const auto moment = [](const timespec& time) { return std::pair(time.tv_sec, time.tv_nsec); };
  const Time deadline = monotonic_now() + kSearchTime;
  size_t entries = 0;
  const auto enter = [&](const std::string& path, const Strings& names) {
    entries += names.size();
    return monotonic_now() < deadline && entries - names.size() < kMostEntries && !is_run_directory(names) &&
           (path == root || !is_incidental(leaf_of(path)));
  };
  std::set<std::pair<std::pair<time_t, long>, std::string>, std::greater<>> found;
  walk(roots, enter, [&](const std::string& path, const struct stat& status) {
    if (!S_ISREG(status.st_mode) || status.st_size == 0 || moment(status.st_mtim) <= moment(started_) ||
        moment(status.st_ctim) <= moment(started_))
      return;
    if (writers.of_path.contains(path) || interruptions_.stopped.contains(path) || consoles_.contains(path) ||
        is_incidental(leaf_of(path)))
      return;
    const Time written(modified_at(status) / 1'000'000);
    const auto came_just_before = [&](const auto& finish) {
      return written >= finish.second.first && written <= finish.second.second;
    };
    const auto came_before = [&](const auto& finish) { return written <= finish.second.second; };
    if (any_of(finishes_, came_just_before) || none_of(finishes_, came_before))
      found.emplace(moment(status.st_mtim), path);
  });
  Strings paths;
  for (const auto& [time, path] : found) {
    if (paths.size() < kMostListed && !is_tpuruns_console(path))
      paths.push_back(path.starts_with(root + "/") ? path.substr(root.size() + 1) : path);
  }
  return paths;
}

void JobFiles::describe(Answer& answer) const {
  if (!declared_) return;
  const Writers writers = declared_->describe(interruptions_, answer);
  if (answer.what == Ask::For::saved_files) answer.saved_files = saved_files(writers);
}

}  // namespace tpurun::agent
