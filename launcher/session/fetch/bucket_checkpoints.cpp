// Checkpoints in a bucket, outside an attempt.
#include <fmt/core.h>

#include "base/interruption.h"
#include "launcher/bucket/prefix.h"
#include "launcher/session/fetch/buckets.h"
#include "launcher/session/fetch/host_stores.h"
#include "launcher/supervisor/checkpoints/bucket_copy.h"

namespace tpurun {

HereCopy::Result upload_newest(const Plan& plan, const std::string& run_id, const Strings& silent,
                               AgentImages agents, Lender& lender) {
  const Plan visited = with_all_hosts(plan, silent);
  // Its agents keep their store open, so no attempt may use them.
  Fleet fleet(agents);
  HostStores stores(visited, fleet);
  Couriers couriers(fleet, visited, run_id, lender);
  couriers.equip();
  HereCopy::Result result{"no host that can be reached has all of it", silent};
  std::optional<size_t> chief;
  for (size_t host = couriers.size(); host-- > 0;)
    stores.reached(host) ? void(chief = host) : result.unreached.push_back(visited.hosts[host].name);
  const Checkpoint newest = supervision::as_uploaded(stores.newest());
  if (!chief || (newest.files.empty() && !result.unreached.empty())) return result;

  const std::string& url = plan.checkpoints.to;
  const int attempt = plan.attempt + 1;
  const auto on_chief = [&](const Errand::Task& task) {
    const auto answers =
        couriers.must(url, [&](size_t host) { return host == chief ? std::optional(task) : std::nullopt; });
    return answers[chief.value_or(0)];
  };
  const auto trouble = [&]() -> HereCopy::Result {
    for (size_t host = 0; host < couriers.size(); ++host) {
      if (const std::optional<Finding>& found = couriers.trouble(host)) return {found->message};
    }
    return result;
  };
  const std::optional<ErrandDone> opened = on_chief(OpenPrefix{attempt});
  if (!opened) return trouble();
  if (!supervision::is_worth_uploading(newest, opened->checkpoints)) return {};
  const SavedFiles files = supervision::contents_beyond(newest, opened->checkpoints);
  const std::map<sync::Content, size_t> holders = stores.find(files);
  if (holders.size() < files.size()) return result;
  const Couriers::Answers uploaded = couriers.must(url, [&](size_t host) {
    return UploadShare{
        without(files,
                [&](const SavedFile& file) { return holders.at(checkpoint::content_of(file)) != host; }),
        0, store_place_of(plan)};
  });
  const bool is_there =
      all_of(holders, [&](const auto& entry) { return uploaded[entry.second].has_value(); });
  return is_there && on_chief(CommitList{newest, attempt}) ? HereCopy::Result{} : trouble();
}

std::optional<Finding> fetch_checkpoint(const std::string& url, const std::string& folder, Duration patience,
                                        const Say& say) try {
  bucket::Bucket bucket = open_bucket(url, false, patience);
  for (std::optional<CheckpointId> tried;;) {
    const std::vector<Checkpoint> lists = bucket::read_checkpoints(bucket);
    if (lists.empty() || lists[0].files.empty())
      return Finding{.kind = Problem::output_missing,
                     .message = "there is no checkpoint in " + url,
                     .hint = "it takes a `checkpoints.to`; any client of the bucket gets an output"};
    const std::string target = list_directory(folder).empty() ? folder : unused_name(folder);
    try {
      bucket::download_folder(bucket, lists[0], target);
    } catch (const bucket::Error& error) {
      // A live run may have displaced it meanwhile.
      if (error.kind != Problem::checkpoint_lost || std::exchange(tried, lists[0].id) == lists[0].id) throw;
      continue;
    }
    say(Notice::info(
        fmt::format("fetched the checkpoint that {} saved {} ago into {}",
                    lists[0].saved_by.empty() ? lists[0].run_id : lists[0].saved_by,
                    format_duration(std::max<Duration>(wall_clock_now() - lists[0].saved_at, 0ms)), target)));
    return std::nullopt;
  }
} catch (const bucket::Error& error) {
  return Finding{.kind = error.kind, .message = url + ": " + error.what(), .hint = error.hint};
}

}  // namespace tpurun
