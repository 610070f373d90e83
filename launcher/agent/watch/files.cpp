#include "launcher/agent/watch/files.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <deque>
#include <functional>

#include "base/file.h"
#include "launcher/agent/watch/open_files.h"
#include "launcher/agent/watch/processes.h"
#include "launcher/sync/listing.h"

namespace tpurun::agent {
namespace {

constexpr size_t kMostListed = 20;
/// A work folder may hold a whole data set.
constexpr Duration kSearchTime = 700ms;
constexpr size_t kMostEntries = 100'000;

using Visitor = std::function<void(const std::string& path, const struct stat&)>;

std::string real_path(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  return realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : path;
}

/// Visits the regular files at or under the roots, shallow ones first, for as long as `enter` allows.
void walk(const Strings& roots, const std::function<bool(const std::string&, const Strings&)>& enter,
          const Visitor& visit) {
  std::deque<std::string> queue(roots.begin(), roots.end());
  for (size_t seen = 0; !queue.empty() && seen < kMostEntries; ++seen, queue.pop_front()) {
    const std::string& path = queue.front();
    struct stat status{};
    if (lstat(path.c_str(), &status) != 0) continue;
    if (S_ISREG(status.st_mode)) visit(path, status);
    const Strings names = S_ISDIR(status.st_mode) ? list_directory(path) : Strings{};
    if (names.empty() || !enter(path, names)) continue;
    for (const std::string& name : names) queue.push_back(std::string(path).append("/").append(name));
  }
}

std::map<std::string, WrittenFile> fingerprints(const std::string& pattern) {
  Strings names = expand_glob(pattern);
  if (std::ranges::count(names, pattern) == 0)
    names.push_back(pattern);  // Brackets may be meant as they stand.
  std::map<std::string, WrittenFile> found;
  for (const std::string& name : names) {
    const std::string root = real_path(name);
    walk(
        {root}, [](auto&, auto&) { return true; },
        [&](const std::string& path, const struct stat& s) {
          found[path] = {
              0, name + path.substr(root.size()), path, s.st_size, sync::modified_at(s), s.st_ino, s.st_mode};
        });
  }
  return found;
}

/// Not by the change time, which a chmod or a new link moves too.
bool differ(const WrittenFile& a, const WrittenFile& b) {
  return a.inode != b.inode || a.size != b.size || a.modified != b.modified;
}

std::string base_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

bool is_incidental(const std::string& name) {
  constexpr std::array kPatterns{".*",          "__pycache__",   "*.pyc",  "*.tmp",      "*.temp",
                                 "tmp????????", "tmp????????.*", "*~",     "*.swp",      "*.lock",
                                 "*lockfile",   "*.pid",         "*.part", "*.log",      "*.out",
                                 "*.err",       "*.tfevents.*",  "core",   "core.[0-9]*"};
  return std::ranges::any_of(kPatterns,
                             [&](const char* pattern) { return fnmatch(pattern, name.c_str(), 0) == 0; });
}

/// tpurun's console may be redirected into a shared folder, from a machine whose processes cannot be seen.
bool is_tpuruns_console(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string head(2048, '\0');
  if (read(file.get(), head.data(), head.size()) < 0) return false;
  return contains(head, "tpurun: ") ||
         fnmatch("\\[[0-9]* *] *", head.substr(0, head.find('\n')).c_str(), 0) == 0;
}

}  // namespace

JobFiles::JobFiles(const std::string& home, const std::vector<DeclaredOutput>& outputs,
                   const std::string& finish_file) {
  clock_gettime(CLOCK_REALTIME_COARSE, &started_);  // The clock that stamps files.
  for (const DeclaredOutput& output : outputs)
    outputs_.emplace_back(declare(output.pattern, home)).fetch = output.fetch;
  if (!finish_file.empty()) finish_file_ = declare(finish_file, home);
}

JobFiles::Declared JobFiles::declare(const std::string& pattern, const std::string& home) {
  const std::string full = expand_home(pattern, home);
  return {full, std::make_shared<const Fingerprints>(fingerprints(full))};
}

void JobFiles::note(Paths& paths, const std::string& path) {
  if (paths.size() < 1000) paths.insert(path);
}

void JobFiles::add_lead(const std::string& path) {
  const bool is_system = path == "/" || path == "/tmp" || path.starts_with("/proc") ||
                         path.starts_with("/sys") || path.starts_with("/usr") || path.starts_with("/dev");
  if (!is_system) note(leads_, path);
}

FileState JobFiles::state_of(const Declared& declared, const Paths& open, std::vector<WrittenFile>* written) {
  if (declared.pattern.empty()) return FileState::missing;
  FileState state = FileState::missing;
  for (const auto& [path, fingerprint] : fingerprints(declared.pattern)) {
    const auto before = declared.before->find(path);
    const bool changed = before == declared.before->end() || differ(before->second, fingerprint);
    // Of an output that stays here, one file shows that it was written.
    if (written != nullptr && changed && !open.contains(path) && (declared.fetch || written->empty()))
      written->push_back(fingerprint);
    if (!changed) state = std::max(state, FileState::stale);
    if (changed) state = std::max(state, open.contains(path) ? FileState::open : FileState::written);
  }
  return state;
}

bool JobFiles::finish_file_changed() const { return state_of(finish_file_, {}) == FileState::written; }

Strings JobFiles::saved_files(const Paths& open) const {
  const std::string root = real_path(".");
  Strings roots{root};
  for (const std::string& lead : leads_) roots.push_back(real_path(lead));
  const auto moment = [](const timespec& time) { return std::pair(time.tv_sec, time.tv_nsec); };
  const Time deadline = monotonic_now() + kSearchTime;
  const auto enter = [&](const std::string& path, const Strings& names) {
    const bool is_run_directory = std::ranges::count(names, "output.index") > 0;
    return monotonic_now() < deadline && !is_run_directory &&
           (path == root || !is_incidental(base_name(path)));
  };
  std::set<std::pair<std::pair<time_t, long>, std::string>, std::greater<>> found;
  walk(roots, enter, [&](const std::string& path, const struct stat& status) {
    if (status.st_size == 0 || moment(status.st_mtim) <= moment(started_) ||
        moment(status.st_ctim) <= moment(started_))
      return;
    if (open.contains(path) || consoles_.contains(path) || is_incidental(base_name(path))) return;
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
  Paths open = unfinished_;
  for (const pid_t pid : list_pids()) {
    for (std::string& path : read_open_files(pid).writing) open.insert(std::move(path));
  }
  for (const Declared& output : outputs_) {
    std::vector<WrittenFile> written;
    answer.outputs.push_back(state_of(output, open, &written));
    for (WrittenFile& file : written) {
      file.output = static_cast<int>(answer.outputs.size() - 1);
      if (answer.written.size() <= kMostWrittenFiles) answer.written.push_back(std::move(file));
    }
  }
  answer.finish_file = state_of(finish_file_, open);
  if (answer.what == Ask::For::saved_files) answer.saved_files = saved_files(open);
}

}  // namespace tpurun::agent
