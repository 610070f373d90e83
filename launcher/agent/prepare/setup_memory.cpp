#include "launcher/agent/prepare/setup_memory.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>

#include <deque>
#include <set>

#include "base/process.h"
#include "launcher/agent/queries/queries.h"
#include "launcher/agent/watch/files.h"
#include "launcher/agent/watch/processes.h"
#include "launcher/sync/listing.h"

namespace tpurun::agent {
namespace {

constexpr size_t kMostNoted = 16;
/// A folder that cannot be searched in this time counts as written.
constexpr Duration kLongestSearch = 2s;
constexpr const char* kOneFolder = "one folder";

std::string hash_text(const Strings& parts) {
  return fmt::format("{:016x}", sync::hash_of(join(parts, "\n")));
}

/// The shallowest first. The folder itself is ".".
Strings find_written(const std::string& folder, int64_t since) {
  Strings written;
  const Time end = monotonic_now() + kLongestSearch;
  for (std::deque<std::string> names{"."}; !names.empty() && written.size() < kMostNoted; names.pop_front()) {
    const std::string name = names.front();
    const std::string path = join({folder, name}, "/");
    const struct stat status = status_of(path);
    if (monotonic_now() > end) return written.empty() ? Strings{"."} : written;
    if ((status.st_ctim.tv_sec * 1'000'000'000) + status.st_ctim.tv_nsec >= since) written.push_back(name);
    for (const std::string& leaf : S_ISDIR(status.st_mode) ? list_directory(path) : Strings{}) {
      if (leaf != sync::kOwnFolder && !contains(leaf, "\n"))
        names.push_back(std::string(name).append("/").append(leaf));
    }
  }
  return written;
}

}  // namespace

std::string name_host_life(const std::string& host_name) {
  return join(
      {boot_id(), std::to_string(stat_of(1).started.count()), read_link("/proc/self/ns/pid"), host_name},
      "\n");
}

void displace_earlier_setup(const Prepare& order, const std::string& agent_path) {
  const std::string folder = setups_folder(agent_path);
  const std::string job = folder + "/" + hash_text({order.host_name, order.job_name}) + ".job";
  const std::string text = order.setup_inputs ? hash_text({order.host_name, order.setup}) : "";
  const std::string earlier = file_text(job);
  if (earlier == text) return;
  if (!earlier.empty()) unlink((folder + "/" + leaf_of(earlier)).c_str());
  make_folders(folder);
  replace_file(job, text);
}

bool has_ever_set_up(const std::string& setup, const std::string& agent_path) {
  return exists(setups_folder(agent_path) + "/" + hash_text({setup}) + ".ran");
}

void note_set_up(const std::string& setup, const std::string& agent_path) {
  make_folders(setups_folder(agent_path));
  replace_file(setups_folder(agent_path) + "/" + hash_text({setup}) + ".ran", "");
}

SetupMemory::SetupMemory(const Prepare& order, const std::string& work_folder, const std::string& agent_path)
    : order_(order),
      work_folder_(work_folder),
      folder_(setups_folder(agent_path)),
      text_(hash_text({order.host_name, order.setup})) {}

std::string SetupMemory::folder_record() const { return text_record() + "." + hash_text({work_folder_}); }

bool SetupMemory::is_known(const Strings& record) const {
  if (record[0] != inputs_) return false;
  const Strings here = file_lines(folder_record());
  const auto is_there = [this](const std::string& name) {
    return status_of(work_folder_ + "/" + name).st_mode != 0;
  };
  return !is_for_one_folder_ || (here[0] == inputs_ && all_of(here | std::views::drop(1), is_there));
}

std::variant<bool, Refused> SetupMemory::recall() {
  Strings inputs{name_host_life(order_.host_name)};
  for (const std::string& pattern : order_.setup_inputs.value_or(Strings{})) {
    std::set<std::string> files;
    find_files(pattern, [&](const WrittenFile& file) {
      files.insert(fmt::format("{} {}", file.name, sync::hash_file(file.path).value_or(0)));
    });
    if (files.empty())
      return Refused{Problem::setup,
                     "`setup.when_changed` names " + pattern + ", which is not in " + work_folder_,
                     "it takes paths in the work folder, as that is after the sync"};
    append(inputs, files);
  }
  // A sweep varies other variables. No trace of a forwarded one may be stored.
  for (const Variable& variable : order_.user_variables) {
    if (variable.mode == Variable::Mode::expanded && contains(order_.setup, variable.name))
      inputs.push_back(variable.value);
  }
  inputs_ = hash_text(inputs);

  make_folders(folder_);
  turn_.reset(open((text_record() + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  flock(turn_.get(), LOCK_EX);
  const Strings record = file_lines(text_record());
  // An editable install may write nothing there, and still ties the environment to the folder.
  const bool is_editable = contains(order_.setup, " install -e ") || contains(order_.setup, "--editable");
  is_for_one_folder_ = has(record, kOneFolder) || is_editable;
  const bool is_done = is_known(record);
  if (is_done) flock(turn_.get(), LOCK_UN);
  if (!is_done) replace_file(text_record(), is_for_one_folder_ ? std::string("\n") + kOneFolder : "");
  // The clock that stamps files moves in ticks, and what the sync has just written must not count.
  for (const int64_t tick = file_clock_now(); (began_ = file_clock_now()) == tick;) usleep(500);
  return is_done;
}

void SetupMemory::remember() {
  Strings written = find_written(work_folder_, began_);
  is_for_one_folder_ = is_for_one_folder_ || !written.empty();
  written.insert(written.begin(), inputs_);
  if (is_for_one_folder_) replace_file(folder_record(), join(written, "\n"));
  replace_file(text_record(), inputs_ + "\n" + (is_for_one_folder_ ? kOneFolder : ""));
  flock(turn_.get(), LOCK_UN);
}

}  // namespace tpurun::agent
