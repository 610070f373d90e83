#include "launcher/agent/prepare/syncing.h"

#include <system_error>

#include "launcher/agent/prepare/machine.h"

namespace tpurun::agent {

Syncing::Syncing(const Prepare& order, std::function<void(const Report&)> report)
    : host_(order.host),
      report_(std::move(report)),
      receiver_(order.workdir.path, order.run_id, [this](Report news) {
        if (auto* wanted = std::get_if<SyncWanted>(&news); wanted != nullptr && !key_.empty())
          wanted->relay = open_relay();
        moved_at_ = monotonic_now();
        report_(news);
      }) {}

PeerAddress Syncing::open_relay() try {
  const int port = port_.claim();
  relay_.emplace(port, key_, host_, receiver_);
  return own_address(port);
} catch (const std::system_error&) {
  return own_address(0);
}

void Syncing::take(const SyncListing& order) {
  key_ = order.key;
  receiver_.take(order);
}

void Syncing::take(const SyncBlock& order) {
  if (!receiver_.take_block(sync::decompress(order.bytes))) receiver_.refuse_changed_file();
  if (!refusal()) report_(SyncTaken{});
}

void Syncing::take(const SyncRelay& order) {
  if (receiver_.is_receiving())
    call_.emplace(order, key_, receiver_.still_wanted().files,
                  [this](std::string_view bytes) { return receiver_.take_block(bytes); });
}

void Syncing::watch(Poller& poller, Time heard_at) {
  if (!has_ended()) {
    moved_at_ = std::max({moved_at_, heard_at, call_ ? call_->heard_at() : Time{}});
    if (const std::optional<Duration> pause = receiver_.work())
      poller.due(poller.now() + std::max(*pause, 1ms));
  }
  if (call_ && (!receiver_.is_receiving() || !call_->watch(poller))) {
    call_.reset();
    if (receiver_.is_receiving()) report_(receiver_.still_wanted());
  }
  if (refusal()) relay_.reset();
  if (relay_) relay_->watch(poller, moved_at_);
}

}  // namespace tpurun::agent
