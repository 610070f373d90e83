#include "launcher/sync/sender.h"

#include <fmt/core.h>

#include "launcher/protocol/channel.h"
#include "launcher/protocol/fields.h"
#include "launcher/sync/origin.h"

namespace tpurun::sync {
namespace {

constexpr size_t kKeptBlocks = 128;
/// Sending this much for all hosts together takes less time than finding that they cannot reach each other.
constexpr int64_t kLeastToRelay = int64_t{1} << 20;
constexpr int kTakersOfRelay = 2;
constexpr Duration kRelayTimeout = 10s;

}  // namespace

Sender::Sender(const Plan& plan, const SourceTree& tree, const std::string& run_id)
    : plan_(plan),
      tree_(tree),
      listing_(SyncListing{compress(fields::encode(tree_.listing)),
                           plan.hosts.size() + plan.spares.size() > 1 ? new_run_key() : ""}) {
  if (std::get<SyncListing>(listing_).bytes.size() + 256 > Channel::kLargestMessage)
    throw SourceError(EFBIG,
                      fmt::format("{} has {} files, too many to list", tree_.folder, tree_.listing.size()));
  mark_origin(tree_.folder, run_id);
}

void Sender::connect(std::function<void(int, const Order&)> send, std::function<void(const Notice&)> say) {
  send_ = std::move(send);
  say_ = std::move(say);
}

const Order& Sender::begin(int host) {
  streams_.erase(host);
  return listing_;
}

void Sender::hear(int host, const Report& report) {
  if (const auto* wanted = std::get_if<SyncWanted>(&report)) on_wanted(host, *wanted);
  if (std::holds_alternative<SyncTaken>(report)) on_taken(host);
  if (const auto* synced = std::get_if<Synced>(&report)) on_synced(host, *synced);
}

void Sender::on_wanted(int host, const SyncWanted& wanted) {
  const bool has_relay_failed = streams_.contains(host);
  Stream& stream = streams_[host] = {wanted.files};
  std::erase_if(stream.files, [&](uint32_t index) { return index >= tree_.listing.size(); });
  stream.identity = hash_of(fields::encode(stream.files));
  int64_t bytes = 0;
  for (const uint32_t index : stream.files) {
    const int64_t size = tree_.listing[index].size;
    const int64_t offset = index == stream.files[0] ? std::clamp<int64_t>(wanted.offset, 0, size) : 0;
    stream.transfer.add(size, offset);
    bytes += size - offset;
  }
  most_files_ = std::max(most_files_, stream.files.size());
  most_removed_ = std::max<size_t>(most_removed_, wanted.removed);

  if (has_relay_failed || !pass_to_relay(host, wanted, bytes)) {
    bytes_wanted_ += bytes;
    fill_window(host);
  }
  if (has_relay_failed && told_.insert("relay").second)
    say_(Notice::info(fmt::format("{} cannot get the files from another host, and gets them from here",
                                  plan_.host_or_spare(static_cast<size_t>(host)).name)));
  if (wanted.relay.port != 0) relays_.push_back({host, wanted.relay});
  tell_what_stays(host, wanted);
}

bool Sender::pass_to_relay(int host, const SyncWanted& wanted, int64_t bytes) {
  if (first_free_relay_ == relays_.size() || bytes * std::ssize(plan_.hosts) < kLeastToRelay) return false;
  RelayHost& relay = relays_[first_free_relay_];
  if (++relay.takers == kTakersOfRelay) ++first_free_relay_;
  send_(host, SyncRelay{relay.host,
                        {addresses_for(relay.address, wanted.relay.network), relay.address.port},
                        std::min(kRelayTimeout, plan_.timeouts.stall.value_or(kNever) / 2)});
  return true;
}

void Sender::tell_what_stays(int host, const SyncWanted& wanted) {
  const std::string& name = plan_.host_or_spare(static_cast<size_t>(host)).name;
  if (!wanted.kept.empty() && told_.insert("kept " + join(wanted.kept, "\n")).second) {
    say_({Notice::Level::warning,
          {Problem::sync_kept, std::nullopt, name,
           fmt::format("{} has its own, newer {}, which the sync has kept", name, join_some(wanted.kept)),
           wanted.is_origin ? "a sync never changes the folder that it comes from; to run the "
                              "snapshot, name another `workdir`"
                            : "list what the job writes under `outputs` or `sync.exclude`; to "
                              "replace a file, delete it there"}});
  }
  if (const Strings large =
          wanted.is_first && told_.insert("large").second ? name_large_skipped(tree_) : Strings{};
      !large.empty())
    say_(Notice::info(fmt::format("not copied, being ignored or excluded: {}; `sync.include` overrides that",
                                  join_some(large, 8))));
}

void Sender::on_synced(int host, const Synced& synced) {
  const std::string& name = plan_.host_or_spare(static_cast<size_t>(host)).name;
  if (!synced.replaced.empty()) {
    say_({Notice::Level::warning,
          {Problem::file_replaced, std::nullopt, name,
           fmt::format("the sync has replaced {}'s own, older {}; that is kept there in {}", name,
                       join_some(synced.replaced), synced.replaced_folder)}});
  }
  Strings links;
  for (const std::string& link : synced.dangling_links) {
    // One that dangles here too may be waiting for the job's own files.
    if (exists(tree_.folder + "/" + link) && told_.insert("link " + link).second) links.push_back(link);
  }
  if (!links.empty()) {
    say_({Notice::Level::warning,
          {Problem::dangling_link, std::nullopt, name,
           fmt::format("{} is synced as a symbolic link, which leads nowhere on {}", join_some(links), name),
           fmt::format("`sync: {{follow: [{}]}}` sends what it points to", links[0])}});
  }
  if (++hosts_synced_ != plan_.hosts.size() || most_files_ + most_removed_ == 0) return;
  say_(Notice::info(fmt::format("synced {} to {}{}", counted(most_files_, "file"), synced.folder,
                                most_removed_ > 0 ? fmt::format(", and removed {}", most_removed_) : "")));
}

void Sender::on_taken(int host) {
  for (const Range& range : streams_[host].transfer.acknowledge()) bytes_taken_ += range.size;
  fill_window(host);
  report_progress();
}

void Sender::fill_window(int host) {
  Stream& stream = streams_[host];
  while (const std::optional<Batch> batch = stream.transfer.next()) send_(host, block_of(stream, *batch));
}

const Order& Sender::block_of(const Stream& stream, const Batch& batch) {
  const BlockId id{stream.identity, batch[0].file, batch[0].offset};
  if (const auto known = blocks_.find(id); known != blocks_.end()) return known->second;
  block_order_.push_back(id);
  if (block_order_.size() > kKeptBlocks) {
    blocks_.erase(block_order_.front());
    block_order_.pop_front();
  }
  const auto path_of = [&](size_t file) { return tree_.content_path(tree_.listing[stream.files[file]]); };
  return blocks_[id] = SyncBlock{compress(read_batch(batch, path_of))};
}

void Sender::report_progress() {
  if (bytes_taken_ >= bytes_wanted_ || monotonic_now() < next_word_) return;
  next_word_ = monotonic_now() + 5s;
  say_(Notice::info(
      fmt::format("syncing: {} of {} are sent", format_bytes(bytes_taken_), format_bytes(bytes_wanted_))));
}

}  // namespace tpurun::sync
