#include "launcher/record/run_directory.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <fnmatch.h>
#include <sys/file.h>

#include <cctype>
#include <filesystem>
#include "launcher/record/journal.h"
#include "launcher/record/reading.h"

namespace tpurun {
namespace {
namespace fs = std::filesystem;

constexpr size_t kSuffixLength = 4;

bool is_run_file(const std::string& name) {
  // With those of the earlier releases.
  constexpr std::string_view kPatterns =
      "spec.json events.jsonl output.index report.json owner detached status.json stacks.txt "
      "run.journal run.state run.snapshots run.arrivals run.watcher run.via* run.not-detached "
      "run.out-of-reach run.checkpoints run.drafts* run.console run.told run.wait run.outputs output.times "
      "*.log.cut rank-[0-9]*.log service-*.log setup-[0-9]*.log hooks.log attempt-[0-9]*.json";
  return any_of(words(kPatterns), [&](std::string_view pattern) {
    return fnmatch(std::string(pattern).c_str(), name.c_str(), 0) == 0;
  });
}

void remove_links_to(const std::string& directory) {
  for (const std::string& id : list_directory(runs_folder())) {
    const std::string entry = runs_folder() + "/" + id;
    if (std::error_code ignored; !read_link(entry).empty() && fs::equivalent(entry, directory, ignored))
      unlink(entry.c_str());
  }
}

}  // namespace

RunDirectory::RunDirectory(const std::string& job_name, const std::optional<std::string>& chosen,
                           std::string id) {
  if (chosen == "") throw UsageError("--run-dir is empty");
  std::error_code ignored;
  if (chosen) {
    path_ = fs::absolute(*chosen, ignored);
    take_over_chosen_path();
  }
  // A state folder that cannot be written shows when the logs are opened, and does not stop the job.
  make_folders(runs_folder());
  std::string entry;
  for (bool taken = true; taken;) {
    id_ = id.empty() ? new_run_id(job_name) : std::exchange(id, {});
    entry = runs_folder() + "/" + id_;
    taken =
        (chosen ? symlink(path_.c_str(), entry.c_str()) : mkdir(entry.c_str(), 0700)) != 0 && errno == EEXIST;
  }
  if (!chosen) path_ = entry;
  ownership = Ownership(path_);
}

std::optional<RunDirectory> RunDirectory::reopen(const std::string& path, Fd lock) {
  RunDirectory directory;
  directory.path_ = path;
  directory.id_ = run_id_of(path);
  directory.ownership = lock ? Ownership(path, std::move(lock)) : Ownership(path);
  if (!directory.ownership && errno != EAGAIN) throw_errno("cannot write in " + path);
  return directory.ownership ? std::optional(std::move(directory)) : std::nullopt;
}

void RunDirectory::take_over_chosen_path() {
  std::error_code ignored;
  make_folders(fs::path(path_ + "/").parent_path().parent_path());
  const bool exists = mkdir(path_.c_str(), 0700) == 0 || errno == EEXIST;
  if (!exists && (errno == ENOSPC || errno == EDQUOT)) return;
  if (exists) lock_.reset(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock_ || access(path_.c_str(), W_OK) != 0)
    throw UsageError(fmt::format("cannot use {} as the run directory: {}", path_, error_text(errno)));
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw UsageError(fmt::format("another run is using {}; give each run its own --run-dir", path_));
  }
  if (const auto journal = load_unsettled_journal(path_);
      journal && (journal->state.is_detached || journal->state.may_be_on_hosts() || journal->state.owes_hook))
    throw UsageError(
        fmt::format("{} holds a run that is detached, or owes its `hooks.after`; end that with `tpurun stop "
                    "--run-dir`, or choose another",
                    path_));
  const bool held_a_run = fs::exists(path_ + run_file::kOutputIndex, ignored);
  for (const std::string& name : list_directory(path_)) {
    if (!is_run_file(name)) continue;
    if (!held_a_run)
      throw UsageError(
          fmt::format("{} holds a {} that is not from tpurun; choose another --run-dir", path_, name));
    remove_tree(path_ + "/" + name);
  }
  // The ids of the runs that were kept here must not lead to this one's logs.
  if (held_a_run) remove_links_to(path_);
}

void RunDirectory::remove() {
  const fs::path real = fs::canonical(path_);
  if (std::error_code ignored; fs::equivalent(real.parent_path(), runs_folder(), ignored)) {
    fs::remove_all(real);
    return;
  }
  remove_links_to(real);
  for (const std::string& name : list_directory(real)) {
    if (is_run_file(name)) fs::remove_all(real / name);
  }
  const std::string replaced = real.string() + run_file::kReplaced;
  fs::remove_all(replaced + "/" + id_);
  rmdir(replaced.c_str());
  rmdir(real.c_str());
}

void RunDirectory::reserve(size_t bytes) {
  if (!reserve_) reserve_ = reserve_room(path_, bytes);
}

std::string runs_folder() { return state_folder() + "/runs"; }

bool is_run_directory(const Strings& names) {
  const auto holds = [&](std::string_view file) { return has(names, file.substr(1)); };
  return holds(run_file::kOutputIndex) && holds(run_file::kEvents) && holds(run_file::kOwner);
}

std::string new_run_id(const std::string& name) { return id_stem(name) + "-" + random_word(kSuffixLength); }

std::string id_pattern(const std::string& name) {
  return id_stem(name) + "-" + std::string(kSuffixLength, '?');
}

std::string id_stem(const std::string& name) {
  std::string stem = name.substr(0, 40);
  std::ranges::replace_if(
      stem, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-' && c != '.'; }, '_');
  return stem.empty() || stem[0] == '-' || stem[0] == '.' ? "run" + stem : stem;
}

}  // namespace tpurun
