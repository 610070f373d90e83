#include "launcher/session/fetch/downloads.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/file.h"
#include "base/interruption.h"
#include "launcher/session/fetch/stores.h"
#include "launcher/sync/listing.h"

namespace tpurun {
namespace {

/// Small enough to stay in the processors' caches, and enough of them to fill a long, fast link.
constexpr int64_t kBytesInOrder = int64_t{256} << 10;
constexpr size_t kFilesInOrder = 256, kWindow = 16;
constexpr int64_t kBulk = int64_t{64} << 20, kFlushedAtOnce = int64_t{16} << 20;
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
    next_ = 0;
    asked_ = downloads.empty() ? 0 : downloads[0]->bytes;
    awaited_.clear();
  }

  std::optional<Order> next_order() {
    ReadFiles order;
    std::vector<Download*> named;
    for (int64_t room = kBytesInOrder;
         room > 0 && named.size() < kFilesInOrder && next_ < downloads.size();) {
      Download& download = *downloads[next_];
      const int64_t length = std::min(room, download.file.size - asked_);
      order.ranges.push_back({download.file.path, asked_, length});
      named.push_back(&download);
      room -= length;
      asked_ += length;
      if (asked_ < download.file.size && !is_settled(&download)) continue;
      asked_ = ++next_ < downloads.size() ? downloads[next_]->bytes : 0;
    }
    if (named.empty()) return std::nullopt;
    awaited_.emplace_back(std::move(named), order.ranges);
    return order;
  }

  /// Returns how many bytes it has brought.
  int64_t take(const FilesRead& answer) {
    const auto [named, ranges] = std::move(awaited_.front());
    awaited_.pop_front();
    moved_at = monotonic_now();
    int64_t bytes = 0;
    for (size_t i = 0; i < named.size(); ++i) {
      if (is_settled(named[i])) continue;
      if (i >= answer.chunks.size()) named[i]->error = "its host left it out of the answer";
      if (i >= answer.chunks.size()) continue;
      append(*named[i], answer.chunks[i], ranges[i].most);
      bytes += std::ssize(answer.chunks[i].bytes);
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
    if (std::exchange(drafted_, &download) != &download) {
      std::error_code ignored;
      std::filesystem::create_directories(std::filesystem::path(download.draft).parent_path(), ignored);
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
    if (draft_ && download.bytes % kFlushedAtOnce < asked) begin_flush(draft_.get());
    if (is_last && download.hash && sync::hash_file(download.draft) != download.hash)
      download.error = "its copy is damaged";
    download.is_complete = is_last;
  }

  size_t next_ = 0;
  int64_t asked_ = 0;
  std::deque<std::pair<std::vector<Download*>, std::vector<FileRange>>> awaited_;
  const Download* drafted_ = nullptr;
  Fd draft_;
};

class Transfer {
 public:
  Transfer(const Plan& plan, const std::vector<Download*>& downloads, const Say& say)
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

  /// One visit to the hosts that have more. Returns whether another is worth making.
  bool take_round(AgentImages agent) {
    Plan sources = with_all_hosts(plan_);
    for (auto& entry : queues_) entry.second.restart();
    std::erase_if(sources.hosts, [&](const Host& host) { return queues_[host.name].downloads.empty(); });
    if (sources.hosts.empty()) return false;
    const auto queue_of = [&](size_t host) -> Queue& { return queues_[sources.hosts[host].name]; };
    Visit visit(sources, agent, Visit::To::workplace,
                (total_ - fetched_) / std::ssize(sources.hosts) >= kBulk);
    visit.stream([&](size_t host) { return queue_of(host).next_order(); }, kWindow,
                 [&](size_t host, const FilesRead& answer) { tell_progress(queue_of(host).take(answer)); },
                 plan_.timeouts.stall.value_or(kNever));
    bool is_worth_another = false;
    for (size_t host = 0; host < sources.hosts.size(); ++host) {
      const std::optional<Refused>& trouble = visit.trouble(host);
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
    say_({Notice::Level::info,
          {.message = fmt::format("fetching: {} of {}", format_bytes(fetched_), format_bytes(total_))}});
  }

  const Plan& plan_;
  const Say& say_;
  std::map<std::string, Queue> queues_;
  int64_t total_ = 0, fetched_ = 0;
  Time next_word_ = monotonic_now() + 2s;
};

}  // namespace

void download_all(const Plan& plan, AgentImages agent, const std::vector<Download*>& downloads,
                  const Say& say) {
  Transfer transfer(plan, downloads, say);
  while (transfer.take_round(agent)) pause_for(kRedialPause);
  for (Download* download : downloads) {
    if (is_settled(download)) continue;
    download->error = "that is no longer one of the run's hosts";
    download->is_gone = true;
  }
}

}  // namespace tpurun
