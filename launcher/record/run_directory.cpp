#include "launcher/record/run_directory.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <set>

namespace tpurun {
namespace {
namespace fs = std::filesystem;

constexpr size_t kSuffixLength = 4;

std::string runs_folder() { return state_folder() + "/runs"; }

/// A name as it stands in a run id, which is also a file name and a word in commands.
std::string id_stem(const std::string& name) {
  std::string stem = name.substr(0, 40);
  std::ranges::replace_if(
      stem, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-' && c != '.'; }, '_');
  return stem.empty() || stem[0] == '-' || stem[0] == '.' ? "run" + stem : stem;
}

bool is_run_file(const std::string& name) {
  const std::string path = "/" + name;
  return path == run_file::kSpec || path == run_file::kEvents || path == run_file::kOutputIndex ||
         path == run_file::kReport || fnmatch("rank-[0-9]*.log", name.c_str(), 0) == 0 ||
         fnmatch("service-*.log", name.c_str(), 0) == 0;
}

}  // namespace

RunDirectory::RunDirectory(const std::string& job_name, const std::optional<std::string>& chosen) {
  if (chosen == "") throw UsageError("--run-dir is empty");
  std::error_code ignored;
  if (chosen) {
    path_ = fs::absolute(*chosen, ignored);
    take_over_chosen_path();
  }
  // A state folder that cannot be written shows when the logs are opened, and does not stop the job.
  fs::create_directories(runs_folder(), ignored);
  std::string entry;
  for (bool taken = true; taken;) {
    id_ = id_stem(job_name) + "-" + random_word(kSuffixLength);
    entry = runs_folder() + "/" + id_;
    taken =
        (chosen ? symlink(path_.c_str(), entry.c_str()) : mkdir(entry.c_str(), 0700)) != 0 && errno == EEXIST;
  }
  if (!chosen) path_ = entry;
}

void RunDirectory::take_over_chosen_path() {
  std::error_code ignored;
  fs::create_directories(fs::path(path_ + "/").parent_path().parent_path(), ignored);
  const bool exists = mkdir(path_.c_str(), 0700) == 0 || errno == EEXIST;
  if (!exists && (errno == ENOSPC || errno == EDQUOT)) return;
  if (exists) lock_.reset(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock_ || access(path_.c_str(), W_OK) != 0)
    throw UsageError(fmt::format("cannot use {} as the run directory: {}", path_, error_text(errno)));
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw UsageError(fmt::format("another run is using {}; give each run its own --run-dir", path_));
  }
  const bool held_a_run = fs::exists(path_ + run_file::kOutputIndex, ignored);
  for (const std::string& name : list_directory(path_)) {
    if (!is_run_file(name)) continue;
    if (!held_a_run)
      throw UsageError(
          fmt::format("{} holds a {} that is not from tpurun; choose another --run-dir", path_, name));
    unlink((path_ + "/" + name).c_str());
  }
  // The ids of the runs that were kept here must not lead to this one's logs.
  for (const std::string& id : held_a_run ? list_directory(runs_folder()) : Strings{}) {
    const std::string entry = runs_folder() + "/" + id;
    if (read_link(entry) == path_) unlink(entry.c_str());
  }
}

void RunDirectory::reserve(size_t bytes) {
  const std::string path = path_ + "/.reserve";
  if (!reserve_) reserve_.reset(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  unlink(path.c_str());
  fallocate(reserve_.get(), 0, 0, static_cast<off_t>(bytes));
}

void RunDirectory::release_reserve() { reserve_.reset(); }

std::string find_run(const std::string& wanted) {
  std::error_code error;
  if (contains(wanted, "/") && fs::exists(wanted + run_file::kEvents, error)) return wanted;
  std::vector<std::pair<fs::file_time_type, std::string>> runs;
  for (const std::string& id : list_directory(runs_folder())) {
    const auto started = fs::last_write_time(runs_folder() + "/" + id + run_file::kSpec, error);
    if (!error) runs.emplace_back(started, id);
  }
  std::ranges::sort(runs, std::greater());
  Strings latest;
  Strings named;
  Strings prefixed;
  for (const auto& [started, id] : runs) {
    if (id == wanted) return runs_folder() + "/" + id;
    latest.push_back(id);
    if (wanted.empty() || id.substr(0, id.rfind('-')) == id_stem(wanted)) named.push_back(id);
    if (id.starts_with(wanted)) prefixed.push_back(id);
  }
  if (!named.empty() || prefixed.size() == 1)
    return runs_folder() + "/" + (named.empty() ? prefixed : named).front();
  if (!prefixed.empty())
    throw UsageError(fmt::format("`{}` could be any of {}", wanted, join_some(prefixed)));
  if (latest.empty()) throw UsageError("there is no run in " + runs_folder());
  throw UsageError(fmt::format("there is no run `{}`; the latest are {}", wanted, join_some(latest)));
}

}  // namespace tpurun
