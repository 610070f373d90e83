#include "launcher/session/fetching.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "launcher/session/visit.h"
#include "launcher/sync/listing.h"

namespace tpurun {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kBytesInRound = int64_t{4} << 20;
constexpr size_t kFilesInRound = 256;

struct Download {
  Download(WrittenFile remote, std::string host_name, fs::path place)
      : file(std::move(remote)),
        host(std::move(host_name)),
        target(std::move(place)),
        draft(target.parent_path() / (".tpurun-" + random_word(12))) {}
  Download(const Download&) = delete;
  Download& operator=(const Download&) = delete;
  ~Download() { unlink(draft.c_str()); }

  WrittenFile file;
  std::string host;
  fs::path target, draft;
  int64_t bytes = 0;
  bool has_begun = false;
  std::string error;

  bool is_settled() const { return !error.empty() || (has_begun && bytes == file.size); }
};
using Queue = std::deque<Download>;

/// A host only gets to name files that the spec has asked for.
bool is_wanted(const Plan& plan, const WrittenFile& file) {
  const fs::path name(file.name);
  return name.is_relative() && std::count(name.begin(), name.end(), "..") == 0 &&
         std::ranges::any_of(plan.outputs, [&](const DeclaredOutput& output) {
           return output.fetch && is_named_by(output.pattern, file.name);
         });
}

/// On a shared disk, where the device's number may differ between machines.
bool is_here_already(const WrittenFile& file, const fs::path& target) {
  struct stat here{};
  return stat(target.c_str(), &here) == 0 && here.st_ino == file.inode && here.st_size == file.size &&
         sync::modified_at(here) == file.modified;
}

void append(Download& download, const FileChunk& chunk) {
  if (!chunk.error.empty() || chunk.size != download.file.size || chunk.modified != download.file.modified) {
    download.error = chunk.error.empty() ? "it has changed since the job ended" : chunk.error;
    return;
  }
  std::error_code ignored;
  if (!std::exchange(download.has_begun, true))
    fs::create_directories(download.target.parent_path(), ignored);
  Fd draft(open(download.draft.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC,
                (download.file.mode & 0777) | 0600));
  if (!draft || !write_all(draft.get(), chunk.bytes) || close(draft.release()) != 0)
    download.error = "cannot write here: " + error_text(errno);
  if (chunk.bytes.empty() && download.bytes < download.file.size)
    download.error = "it cannot be read to its end";
  download.bytes += std::ssize(chunk.bytes);
}

void download_all(const Plan& sources, std::deque<Queue>& queues, AgentImage agent, RunRecord& record,
                  int64_t total) {
  Visit visit(sources, agent, Visit::To::workplace);
  std::vector<size_t> next(queues.size());
  int64_t fetched = 0;
  for (Time next_word = monotonic_now() + 2s;;) {
    const auto answers = visit.ask<Peeked>(
        [&](size_t host) -> std::optional<Order> {
          Queue& queue = queues[host];
          while (next[host] < queue.size() && queue[next[host]].is_settled()) ++next[host];
          Peek order;
          for (int64_t room = kBytesInRound;
               room > 0 && order.ranges.size() < std::min(kFilesInRound, queue.size() - next[host]);) {
            const Download& download = queue[next[host] + order.ranges.size()];
            order.ranges.push_back(
                {download.file.path, download.bytes, std::min(room, download.file.size - download.bytes)});
            room -= order.ranges.back().most;
          }
          return order.ranges.empty() ? std::nullopt : std::optional(order);
        },
        sources.timeouts.stall.value_or(kNever));
    bool moved = false;
    for (size_t host = 0; host < queues.size(); ++host) {
      const std::optional<Peeked>& answer = answers[host];
      for (size_t i = 0; answer && i < std::min(answer->chunks.size(), queues[host].size() - next[host]);
           ++i) {
        append(queues[host][next[host] + i], answer->chunks[i]);
        fetched += std::ssize(answer->chunks[i].bytes);
        moved = true;
      }
      for (size_t i = next[host]; visit.trouble(host) && i < queues[host].size(); ++i) {
        if (!queues[host][i].is_settled())
          queues[host][i].error = visit.trouble(host).value_or(Refused{}).reason;
      }
    }
    if (!moved) return;
    if (monotonic_now() < next_word) continue;
    next_word = monotonic_now() + 5s;
    record.say(fmt::format("fetching the outputs: {} of {}", format_bytes(fetched), format_bytes(total)));
  }
}

/// The first host's file gets the name, and one that differs from it has its own host's name added.
void put_in_place(Download& download, std::set<fs::path>& taken, Strings& names) {
  if (!download.is_settled()) download.error = "its host gave no answer";
  if (!download.error.empty()) return;
  fs::path target = download.target;
  if (!taken.insert(target).second) {
    if (sync::hash_file(target) == sync::hash_file(download.draft)) return;
    target.replace_extension(replace_all(download.host, "/", "_") + target.extension().string());
  }
  if (rename(download.draft.c_str(), target.c_str()) != 0)
    download.error = "cannot write here: " + error_text(errno);
  if (download.error.empty())
    names.push_back(fs::path(download.file.name).replace_filename(target.filename()));
}

}  // namespace

std::optional<Finding> fetch_outputs(const Plan& plan, const std::vector<std::vector<WrittenFile>>& written,
                                     AgentImage agent, RunRecord& record) {
  Plan sources = plan;
  sources.hosts.clear();
  std::deque<Queue> queues;
  std::set<std::tuple<std::string, uint64_t, int64_t, int64_t>> seen;
  std::set<fs::path> taken;
  int64_t total = 0;
  for (size_t host = 0; host < std::min(written.size(), plan.hosts.size()); ++host) {
    if (written[host].size() > kMostWrittenFiles) {
      return Finding{Problem::output_unfetched, std::nullopt, plan.hosts[host].name,
                     fmt::format("the outputs on {} are over {} files, too many to fetch",
                                 plan.hosts[host].name, kMostWrittenFiles),
                     "have the job pack them, or say `fetch: false`"};
    }
    for (const WrittenFile& file : written[host]) {
      const fs::path target = fs::path(plan.local_folder) / file.name;
      if (!is_wanted(plan, file) || !seen.emplace(file.name, file.inode, file.size, file.modified).second)
        continue;
      if (is_here_already(file, target)) {
        taken.insert(target);
        continue;
      }
      if (sources.hosts.empty() || sources.hosts.back().name != plan.hosts[host].name) {
        sources.hosts.push_back(plan.hosts[host]);
        queues.emplace_back();
      }
      queues.back().emplace_back(file, plan.hosts[host].name, target);
      total += file.size;
    }
  }
  if (queues.empty()) return std::nullopt;
  download_all(sources, queues, agent, record, total);

  std::optional<Finding> problem;
  Strings names;
  for (Queue& queue : queues) {
    for (Download& download : queue) {
      put_in_place(download, taken, names);
      if (download.error.empty() || problem) continue;
      problem = {Problem::output_unfetched, std::nullopt, download.host,
                 fmt::format("the output {} could not be fetched from {}: {}", download.file.name,
                             download.host, download.error),
                 "there it is " + download.file.path};
    }
  }
  if (!names.empty()) record.say(fmt::format("fetched {} into {}", join_some(names), plan.local_folder));
  return problem;
}

}  // namespace tpurun
