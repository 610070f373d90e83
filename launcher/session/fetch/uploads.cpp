// Outputs that go to a bucket, straight from their hosts.
#include <fmt/core.h>

#include <filesystem>

#include "base/parallel.h"
#include "launcher/bucket/outputs.h"
#include "launcher/protocol/preparation.h"
#include "launcher/record/reading.h"
#include "launcher/record/run_directory.h"
#include "launcher/session/fetch/buckets.h"

namespace tpurun {
namespace {

std::string object_of(const Upload& upload) { return upload.url + "/" + upload.name; }
bool is_due(const Upload& upload) { return !upload.source->is_complete && upload.source->error.empty(); }

/// For each of the couriers' hosts, its own among the uploads that pass the test.
std::vector<std::vector<Upload*>> share_out(Couriers& couriers, std::vector<Upload>& uploads,
                                            const std::function<bool(const Upload&)>& is_wanted) {
  std::map<std::string, std::vector<Upload*>> by_host;
  for (Upload& upload : uploads) {
    if (is_due(upload) && is_wanted(upload)) by_host[upload.source->host].push_back(&upload);
  }
  return mapped(couriers.plan().hosts, [&](const Host& host) { return by_host[host.name]; });
}

/// Of different files with one name the first gets it, and the others have their host's name added. One that
/// equals the first has the same fate; those are given, each with that first.
std::vector<std::pair<Upload*, const Upload*>> settle_names(Couriers& couriers, std::vector<Upload>& uploads,
                                                            const UploadWish& wish) {
  std::map<std::string, int> counts;
  for (const Upload& upload : uploads) ++counts[object_of(upload)];
  std::map<std::string, int64_t> hashed;
  const auto shares = share_out(couriers, uploads, [&](const Upload& upload) {
    return counts[object_of(upload)] > 1 ||
           (hashed[upload.source->host] += upload.source->file.size) <= kMostHashed;
  });
  const Couriers::Answers answers = couriers.ask("", [&](size_t host) -> std::optional<Errand::Task> {
    if (shares[host].empty()) return std::nullopt;
    return HashFiles{mapped(shares[host], [](const Upload* upload) { return upload->source->file.path; })};
  });

  for (size_t host = 0; host < shares.size(); ++host) {
    const std::vector<uint64_t> found = answers[host].value_or(ErrandDone{}).hashes;
    for (size_t i = 0; i < std::min(found.size(), shares[host].size()); ++i) {
      if (found[i] != 0) shares[host][i]->source->found_hash = found[i];
    }
  }
  std::vector<std::pair<Upload*, const Upload*>> twins;
  std::map<std::string, const Upload*> firsts;
  for (Upload& upload : uploads) {
    const auto [first, is_first] = firsts.emplace(object_of(upload), &upload);
    if (is_first && !wish.is_taken(object_of(upload))) continue;
    if (!is_first && upload.source->found_hash &&
        upload.source->found_hash == first->second->source->found_hash) {
      upload.source->is_complete = true;
      twins.emplace_back(&upload, first->second);
      continue;
    }
    do {
      std::filesystem::path name = upload.name;
      upload.name = name.replace_extension(replace_all(upload.writer, "/", "_") + name.extension().string());
    } while (!counts.emplace(object_of(upload), 1).second);
  }
  return twins;
}

void note_answer(const std::vector<Upload*>& share, const std::optional<ErrandDone>& done,
                 const std::optional<Finding>& trouble) {
  for (const Upload* upload : share) {
    Download& source = *upload->source;
    source.is_cut = !done && !trouble;
    source.error = done ? done->trouble : trouble ? trouble->message : "its host does not answer";
  }
  for (const ErrandDone::FileTrouble& each : done ? done->troubles : std::vector<ErrandDone::FileTrouble>{})
    std::tie(share.at(each.file)->source->error, share.at(each.file)->source->is_gone) =
        std::tie(each.reason, each.is_gone);
  for (const Upload* upload : share) upload->source->is_complete = upload->source->error.empty();
}

Strings upload_to(const std::string& url, Couriers& couriers, std::vector<Upload>& uploads,
                  const UploadWish& wish) {
  const auto shares = share_out(couriers, uploads, [&](const Upload& upload) { return upload.url == url; });
  const Couriers::Answers answers = couriers.ask(url, [&](size_t host) -> std::optional<Errand::Task> {
    UploadFiles order{.keeps_since = wish.keeps_since};
    for (const Upload* upload : shares[host]) {
      const WrittenFile& file = upload->source->file;
      // A copy in a store has a date of its own.
      order.files.push_back({file.path, upload->name, file.size, file.modified,
                             upload->source->may_change || upload->source->hash,
                             wish.is_own(object_of(*upload))});
      if (wish.is_own(object_of(*upload) + std::string(kUnfinishedSuffix)))
        order.withdrawn.push_back(upload->name + std::string(kUnfinishedSuffix));
    }
    return order.files.empty() ? std::nullopt : std::optional(std::move(order));
  });
  Strings kept;
  for (size_t host = 0; host < shares.size(); ++host) {
    note_answer(shares[host], answers[host], couriers.trouble(host));
    for (const std::string& name : answers[host].value_or(ErrandDone{}).replaced)
      kept.push_back(fmt::format("{}/{}/{}", url, bucket::replaced_folder(wish.run_id), name));
  }
  return kept;
}

/// The host of a detached run may have uploaded its files before it went.
void look_for_lost(const std::string& url, const Plan& plan, const std::vector<Upload>& uploads) try {
  const std::vector<Upload> lost =
      without(uploads, [&](const Upload& each) { return each.url != url || !each.source->is_cut; });
  if (lost.empty()) return;
  bucket::Bucket bucket = open_bucket(url, false, bucket_patience(plan));
  for_each_at_once(lost.size(), bucket::kAtOnce, [&](size_t i) {
    Download& source = *lost[i].source;
    if (is_made_from(bucket.find(lost[i].name), source.file.size, source.file.modified))
      source = {.host = source.host, .file = source.file, .is_complete = true};
  });
} catch (const bucket::Error&) {
  return;  // They stay missing.
}

}  // namespace

Strings upload_all(const Plan& plan, Fleet& fleet, Lender& lender, std::vector<Upload>& uploads,
                   const UploadWish& wish) {
  std::set<std::string> urls;
  std::set<std::string> hosts;
  for (const Upload& upload : uploads) {
    urls.insert(upload.url);
    if (is_due(upload)) hosts.insert(upload.source->host);
  }
  if (urls.empty()) return {};
  Plan visited = with_all_hosts(plan);
  std::erase_if(visited.hosts, [&](const Host& host) { return !hosts.contains(host.name); });
  Couriers couriers(fleet, visited, wish.run_id, lender);
  couriers.equip();
  const auto twins = settle_names(couriers, uploads, wish);
  Strings kept;
  for (const std::string& url : urls) {
    append(kept, upload_to(url, couriers, uploads, wish));
    for (const Upload& upload : uploads) {
      if (upload.url == url && is_due(upload))
        std::tie(upload.source->is_cut, upload.source->error) =
            std::pair(true, "its host is no longer the run's");
    }
    look_for_lost(url, plan, uploads);
  }
  for (const auto& [twin, first] : twins) {
    twin->name = first->name;
    std::tie(twin->source->is_complete, twin->source->error) =
        std::tie(first->source->is_complete, first->source->error);
  }
  return kept;
}

std::optional<std::string> upload_records(const Plan& plan, const std::string& run_directory) {
  std::set<std::string> urls;
  for (const DeclaredOutput& output : plan.outputs) {
    if (is_in_bucket(output.to)) urls.insert(output.to);
  }
  const Strings logs =
      without(list_directory(run_directory), [](const std::string& name) { return !name.ends_with(".log"); });
  for (const std::string& url : urls) {
    try {
      bucket::Bucket bucket = open_bucket(url, true, bucket_patience(plan));
      const auto upload = [&](const std::string& name) {
        if (const Fd file = open_to_read(join({run_directory, name}, "/")))
          bucket.upload(file.get(), bucket::records_folder(run_id_of(run_directory)) + "/" + name);
      };
      for_each_at_once(logs.size(), bucket::kAtOnce, [&](size_t i) { upload(logs[i]); });
      // The report comes last, so whoever finds it finds the logs.
      for (const char* name : {run_file::kEvents, run_file::kReport}) upload(leaf_of(name));
    } catch (const std::runtime_error& error) {
      return fmt::format("the report and the logs are not in {}: {}", url, error.what());
    }
  }
  return std::nullopt;
}

}  // namespace tpurun
