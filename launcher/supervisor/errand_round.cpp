#include "launcher/supervisor/errand_round.h"

#include "base/bucket_url.h"
#include "launcher/protocol/preparation.h"
#include "launcher/supervisor/written.h"

namespace tpurun::supervision {

void ErrandRound::begin(Job& job) {
  step_ = ++job.errand_steps;
  awaited_.clear();
}

void ErrandRound::send(Job& job, Clerk& clerk, int host, const std::string& url, Errand::Task task) {
  job.host(host).errand = {};
  job.host(host).errand_moved_at = job.now;
  awaited_.push_back(host);
  clerk.send(host, Errand{std::move(task), url, step_});
}

bool ErrandRound::is_over(const Job& job, Clerk& clerk) const {
  // A host gives a silent bucket up sooner.
  const Duration patience = 2 * bucket_patience(job.plan) + 1min;
  return all_of(awaited_, [&](int index) {
    const HostState& host = job.host(index);
    return host.errand.step == step_ || !host.reachable() || clerk.due(host.errand_moved_at + patience);
  });
}

std::optional<Finding> ErrandRound::first_trouble(const Job& job) const {
  for (const int host : awaited_) {
    const ErrandDone& done = job.host(host).errand;
    if (done.step != step_)
      return Finding{Problem::bucket_unreachable, {}, job.host_name(host), "it does not answer"};
    if (done.has_failed()) return Finding{done.kind, {}, job.host_name(host), done.trouble, done.hint};
  }
  return std::nullopt;
}

bool EarlyUpload::advance(Job& job, Clerk& clerk, const std::function<Summary()>& summary) {
  if (!job.is_seen_from_chief || !job.verdict || job.verdict->cause() || job.skips_grace ||
      job.phase >= Phase::closing)
    return false;
  for (; round_.is_over(job, clerk) && next_output_ < job.plan.outputs.size(); ++next_output_) {
    const std::string& url = job.plan.outputs[next_output_].to;
    if (!is_in_bucket(url)) continue;
    // Of the files of one name, the first host's gets it.
    std::set<std::string> names;
    std::map<std::string, UploadFiles> shares;
    for (const auto& [host, file] : files_of(job.plan, {*job.verdict, summary()})) {
      if (names.insert(file.name).second && std::cmp_equal(file.output, next_output_) &&
          file.target.empty() && file.condition == Condition::whole)
        shares[host].files.push_back({file.path, file.name, file.size, file.modified});
    }
    round_.begin(job);
    for (int i = 0; i < job.host_count(); ++i) {
      UploadFiles* share = find_in(shares, job.host_name(i));
      if (share == nullptr) continue;
      share->keeps_since = keeps_objects_since(job.plan, false);
      round_.send(job, clerk, i, url, std::move(*share));
    }
  }
  return !round_.is_over(job, clerk);
}

}  // namespace tpurun::supervision
