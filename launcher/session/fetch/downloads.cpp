#include "launcher/session/fetch/fetching.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <filesystem>
#include <map>

#include "base/interruption.h"
#include "launcher/sync/transfer.h"

namespace tpurun {
namespace {

/// Enough to fill a long, fast link.
constexpr size_t kWindow = 16;
constexpr int64_t kBulk = int64_t{64} << 20;
constexpr Duration kRedialPause = 500ms;

bool is_settled(const Download* download) { return download->is_complete || !download->error.empty(); }

/// One host's downloads, which are asked for and answered in order.
class Queue {
 public:
  std::vector<Download*> downloads;
  std::optional<Time> moved_at;

  /// For a new connection.
  void restart() {
    std::erase_if(downloads, is_settled);
    transfer_ = sync::Transfer(kWindow);
    for (const Download* download : downloads) transfer_.add(download->file.size, download->bytes);
  }

  std::optional<Order> next_order() {
    const std::optional<sync::Batch> batch = transfer_.next();
    if (!batch) return std::nullopt;
    ReadFiles order;
    for (const auto& [file, offset, size] : *batch)
      order.ranges.push_back({downloads[file]->file.path, offset, size});
    return order;
  }

  /// Returns how many bytes it has brought.
  int64_t take(const FilesRead& answer) {
    moved_at = monotonic_now();
    int64_t bytes = 0;
    for (size_t i = 0; const sync::Range& range : transfer_.acknowledge()) {
      const FileChunk left_out{"its host left it out of the answer"};
      const FileChunk& chunk = i < answer.chunks.size() ? answer.chunks[i++] : left_out;
      Download& download = *downloads[range.file];
      if (!is_settled(&download)) append(download, chunk, range.size);
      if (is_settled(&download)) transfer_.skip(range.file);
      bytes += std::ssize(chunk.bytes);
    }
    return bytes;
  }

 private:
  void append(Download& download, const FileChunk& chunk, int64_t asked) {
    const bool is_short = std::ssize(chunk.bytes) != asked;
    const bool has_changed =
        is_short ||
        (!download.hash && (chunk.size != download.file.size || chunk.modified != download.file.modified));
    if (!chunk.error.empty() || (has_changed && !download.may_change)) {
      download.error = chunk.error.empty() ? "it has been written again since" : chunk.error;
      download.is_gone = chunk.error == error_text(ENOENT);
      return;
    }
    if (drafted_ != &download) {
      drafted_ = &download;
      hasher_.finish();
      is_hashed_ = download.bytes == 0;
      make_folders(std::filesystem::path(download.draft).parent_path());
      draft_.reset(
          open(download.draft.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, (download.file.mode & 0777) | 0600));
    }
    const bool is_last = is_short || download.bytes + asked == download.file.size;
    // NFS only tells of a full disk when the file is closed.
    if (!draft_ || !write_at(draft_.get(), static_cast<uint64_t>(download.bytes), chunk.bytes) ||
        (is_last && close(draft_.release()) != 0)) {
      download.error = "cannot write here: " + error_text(errno);
      return;
    }
    download.bytes += asked;
    if (is_hashed_) hasher_.add(chunk.bytes);
    if (is_hashed_ && is_last) download.found_hash = hasher_.finish();
    if (draft_ && download.bytes % sync::kFlushedAtOnce < asked) begin_flush(draft_.get());
    if (is_last && download.hash && sync::hash_file(download.draft) != download.hash)
      download.error = "its copy is damaged";
    download.is_complete = is_last;
  }

  sync::Transfer transfer_{kWindow};
  const Download* drafted_ = nullptr;
  Fd draft_;
  sync::Hasher hasher_;
  bool is_hashed_ = false;
};

class Downloading {
 public:
  Downloading(const Plan& plan, const std::vector<Download*>& downloads, const Say& say)
      : plan_(plan), say_(say) {
    for (Download* download : downloads) {
      struct stat draft{};
      if (stat(download->draft.c_str(), &draft) == 0)
        download->bytes = std::min(draft.st_size, download->file.size);
      total_ += download->file.size;
      fetched_ += download->bytes;
      queues_[download->host].downloads.push_back(download);
    }
  }

  /// One try at the hosts that have more. Returns whether another is worth making.
  bool take_round(Fleet& fleet) {
    Plan sources = with_all_hosts(plan_);
    for (auto& entry : queues_) entry.second.restart();
    std::erase_if(sources.hosts, [&](const Host& host) { return queues_[host.name].downloads.empty(); });
    if (sources.hosts.empty()) return false;
    const auto queue_of = [&](size_t host) -> Queue& { return queues_[sources.hosts[host].name]; };
    HostGroup group(fleet, sources, {true, (total_ - fetched_) / std::ssize(sources.hosts) >= kBulk});
    group.stream([&](size_t host) { return queue_of(host).next_order(); },
                 [&](size_t host, const FilesRead& answer) { tell_progress(queue_of(host).take(answer)); });
    bool is_worth_another = false;
    for (size_t host = 0; host < sources.hosts.size(); ++host) {
      const std::optional<Refused> trouble = group.trouble(host);
      if (!trouble) continue;
      const Time give_up_at = queue_of(host).moved_at.value_or(-kNever) + plan_.timeouts.host;
      const bool may_come_back = trouble->kind != Problem::stall && monotonic_now() < give_up_at;
      is_worth_another = is_worth_another || may_come_back;
      for (Download* download : queue_of(host).downloads) {
        if (is_settled(download) || may_come_back) continue;
        download->error = trouble->reason;
        download->is_cut = true;
      }
    }
    return is_worth_another;
  }

 private:
  void tell_progress(int64_t bytes) {
    fetched_ += bytes;
    if (monotonic_now() < next_word_) return;
    next_word_ = monotonic_now() + 5s;
    say_(Notice::info(fmt::format("fetching: {} of {}", format_bytes(fetched_), format_bytes(total_))));
  }

  const Plan& plan_;
  const Say& say_;
  std::map<std::string, Queue> queues_;
  int64_t total_ = 0, fetched_ = 0;
  Time next_word_ = monotonic_now() + 2s;
};

}  // namespace

void download_all(const Plan& plan, Fleet& fleet, const std::vector<Download*>& downloads, const Say& say) {
  Downloading downloading(plan, downloads, say);
  while (downloading.take_round(fleet)) pause_for(kRedialPause);
  for (Download* download : downloads) {
    if (is_settled(download)) continue;
    download->error = "that is no longer one of the run's hosts";
    download->is_gone = true;
  }
}

}  // namespace tpurun
