#include "launcher/run/results.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace tpurun::run {

HostFiles files_of(const Plan& plan, const Ending& ending) {
  // In a success, a process that was killed was one whose work was over.
  const Condition worst_whole = ending.verdict.cause() ? Condition::whole : Condition::doubtful;
  HostFiles files;
  // On a shared disk only the writer's own host knows of its fate.
  std::set<std::pair<std::string, uint64_t>> unfinished;
  for (size_t host = 0; host < std::min(ending.summary.written.size(), plan.hosts.size()); ++host) {
    for (const WrittenFile& file : ending.summary.written[host]) {
      files.push_back({plan.hosts[host].name, file});
      if (file.condition > worst_whole) unfinished.emplace(file.name, file.inode);
    }
  }
  for (auto& [host, file] : files)
    file.condition = unfinished.contains({file.name, file.inode}) ? Condition::unfinished : Condition::whole;
  return files;
}

void note_files(History& history, const HostFiles& files, const Strings& recovered,
                const std::string& checkpoints) {
  std::set<int> written(history.outputs_written.begin(), history.outputs_written.end());
  std::set<std::string> settled(recovered.begin(), recovered.end());
  for (const auto& [host, file] : files) {
    written.insert(file.output);
    if (file.condition == Condition::whole) settled.insert(file.name);
  }
  for (const auto& [host, file] : files) {
    if (file.condition != Condition::whole) written.erase(file.output);
  }
  history.outputs_written.assign(written.begin(), written.end());
  std::erase_if(history.unfetched, [&](const HostFile& each) {
    return settled.contains(each.file.name) ||
           (!checkpoints.empty() && each.file.name.starts_with(checkpoints + "/"));
  });
}

Finding describe_loss(const HostFiles& unfetched, const std::string& run_id) {
  Strings names;
  for (const auto& [host, file] : unfetched) names.push_back(fmt::format("{} on {}", file.name, host));
  return {Problem::output_unfetched, std::nullopt, unfetched.front().host,
          fmt::format("the job wrote {}, which tpurun could not fetch before the host was lost",
                      join_some(names, 8)),
          fmt::format("if the host comes back with its disk, try `tpurun fetch {}`", run_id)};
}

}  // namespace tpurun::run
