#include "launcher/sync/sender.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <system_error>
#include <utility>

#include "base/file.h"
#include "launcher/protocol/channel.h"
#include "launcher/protocol/fields.h"

namespace tpurun::sync {
namespace {

constexpr int64_t kBlockBytes = int64_t{256} << 10;
constexpr size_t kFilesInBlock = 512, kWindow = 6, kKeptBlocks = 128;

}  // namespace

Sender::Sender(const Plan& plan, SourceTree tree)
    : plan_(plan), tree_(std::move(tree)), listing_(SyncListing{compress(fields::encode(tree_.listing))}) {
  if (std::get<SyncListing>(listing_).bytes.size() + 64 > Channel::kLargestMessage)
    throw SourceError(EFBIG,
                      fmt::format("{} has {} files, too many to list", tree_.folder, tree_.listing.size()));
}

void Sender::connect(std::function<void(int, const Order&)> send, std::function<void(const Notice&)> say) {
  send_ = std::move(send);
  say_ = std::move(say);
}

void Sender::on_wanted(int host, const SyncWanted& wanted) {
  Stream& stream = streams_[host] = {wanted.files};
  std::erase_if(stream.files, [&](uint32_t index) { return index >= tree_.listing.size(); });
  stream.identity = hash_of(fields::encode(stream.files));
  for (const uint32_t index : stream.files) bytes_wanted_ += tree_.listing[index].size;
  most_files_ = std::max(most_files_, stream.files.size());
  most_removed_ = std::max<size_t>(most_removed_, wanted.removed);
  fill_window(host);

  const std::string& name = plan_.hosts[static_cast<size_t>(host)].name;
  if (!wanted.kept.empty() && kept_.insert(join(wanted.kept, "\n")).second) {
    say_(
        {Notice::Level::warning,
         {Problem::sync_kept, std::nullopt, name,
          fmt::format("{} has its own, newer {}, which the sync has kept", name, join_some(wanted.kept)),
          "list what the job writes under `outputs` or `sync.exclude`; to replace a file, delete it there"}});
  }
  if (const Strings large =
          wanted.is_first && !std::exchange(has_named_skipped_, true) ? name_large_skipped(tree_) : Strings{};
      !large.empty())
    say_({Notice::Level::info,
          {.message = fmt::format("not copied, being ignored or excluded: {}; `sync.include` overrides that",
                                  join_some(large, 8))}});
  report_progress();
}

void Sender::on_taken(int host) {
  const auto stream = streams_.find(host);
  if (stream == streams_.end() || stream->second.in_flight.empty()) return;
  bytes_taken_ += stream->second.in_flight.front();
  stream->second.in_flight.pop_front();
  fill_window(host);
  report_progress();
}

void Sender::fill_window(int host) {
  Stream& stream = streams_[host];
  while (stream.in_flight.size() < kWindow && stream.next.file < stream.files.size()) {
    const Block& block = next_block(stream);
    send_(host, block.order);
    stream.in_flight.push_back(block.bytes);
    stream.next = block.end;
  }
}

/// What can no longer be read goes as zeros, and the host then finds that the hash is wrong.
const Sender::Block& Sender::next_block(const Stream& stream) {
  const auto [entry, is_new] = blocks_.try_emplace({stream.identity, stream.next});
  Block& block = entry->second;
  if (!is_new) return block;
  std::string bytes;
  Place& place = block.end = stream.next;
  while (block.bytes < kBlockBytes &&
         place.file < std::min(stream.files.size(), stream.next.file + kFilesInBlock)) {
    const Entry& file = tree_.listing[stream.files[place.file]];
    const int64_t length = std::min(file.size - place.offset, kBlockBytes - block.bytes);
    bytes.resize(static_cast<size_t>(block.bytes + length));
    const Fd source(open((tree_.folder + "/" + file.path).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    [[maybe_unused]] const ssize_t count =
        pread(source.get(), bytes.data() + block.bytes, static_cast<size_t>(length), place.offset);
    block.bytes += length;
    place =
        place.offset + length == file.size ? Place{place.file + 1} : Place{place.file, place.offset + length};
  }
  block.order = {compress(bytes)};
  block_order_.push_back(entry->first);
  if (block_order_.size() > kKeptBlocks) {
    blocks_.erase(block_order_.front());
    block_order_.pop_front();
  }
  return block;
}

void Sender::report_progress() {
  if (bytes_taken_ < bytes_wanted_ && monotonic_now() >= next_word_) {
    next_word_ = monotonic_now() + 5s;
    say_({Notice::Level::info,
          {.message = fmt::format("syncing: {} of {} are on the hosts", format_bytes(bytes_taken_),
                                  format_bytes(bytes_wanted_))}});
  }
  if (bytes_taken_ < bytes_wanted_ || streams_.size() < plan_.hosts.size() ||
      most_files_ + most_removed_ == 0 || std::exchange(has_summed_up_, true))
    return;
  say_({Notice::Level::info,
        {.message = fmt::format("synced {} to {}{}", counted(most_files_, "file"), plan_.workdir.path,
                                most_removed_ > 0 ? fmt::format(", and removed {}", most_removed_) : "")}});
}

}  // namespace tpurun::sync
