#include "launcher/sync/relay.h"

#include "launcher/protocol/fields.h"

namespace tpurun::sync {
namespace {

constexpr size_t kMostUnsent = size_t{256} << 10;
constexpr int kBlocksInTurn = 4;
constexpr Duration kBetweenSigns = 250ms;
constexpr Duration kConnectTimeout = 2500ms;  // Enough for one lost SYN.

/// Hosts may have the same private address and port, and must not be taken for each other.
std::string key_of_relay(const RunKey& key, int host) { return key + "/" + std::to_string(host); }

}  // namespace

Relay::Relay(int port, const RunKey& key, int host, const Receiver& receiver)
    : receiver_(receiver),
      listener_(port, key_of_relay(key, host),
                [this](const peer::ConnectionPtr& caller, std::string_view wish) {
                  Taker taker{caller, fields::decode<std::vector<uint32_t>>(wish)};
                  for (const uint32_t index : taker.files) {
                    if (index >= receiver_.listing().size()) return;
                    taker.transfer.add(receiver_.listing()[index].size);
                  }
                  takers_.push_back(std::move(taker));
                }) {}

bool Relay::feed(Taker& taker, Time now) {
  const auto find = [&](size_t file) { return receiver_.find_file(taker.files[file]); };
  for (int i = 0; i < kBlocksInTurn && taker.connection->unsent_bytes() < kMostUnsent; ++i) {
    if (!taker.transfer.next([&](size_t file) { return find(file).bytes; })) return false;
    taker.connection->post(
        read_batch(taker.transfer.acknowledge(), [&](size_t file) { return find(file).path; }));
    taker.told_at = now;
  }
  return true;
}

void Relay::watch(Poller& poller, Time moved_at) {
  std::erase_if(takers_, [](const Taker& taker) { return !taker.connection->is_open(); });
  for (Taker& taker : takers_) {
    const bool has_more = feed(taker, poller.now());
    if (moved_at >= taker.told_at + kBetweenSigns) {
      taker.connection->post("");
      taker.told_at = poller.now();
    }
    taker.connection->watch(poller, has_more);
  }
  listener_.watch(poller);
}

RelayCall::RelayCall(const SyncRelay& order, const RunKey& key, const std::vector<uint32_t>& files,
                     const std::function<bool(std::string_view)>& take)
    : dial_(order.address.addresses, order.address.port, key_of_relay(key, order.host), fields::encode(files),
            [this, take](const peer::ConnectionPtr& answered, std::string_view first) {
              connection_ = answered;
              connection_->on_message = [this, take](std::string_view bytes) {
                if (!take(bytes)) connection_->abort();
              };
              connection_->on_message(first);
            }),
      timeout_(order.timeout) {}

bool RelayCall::watch(Poller& poller) {
  if (connection_) connection_->watch(poller);
  const Duration timeout = dial_.picked_up_at() ? timeout_ : std::min(timeout_, kConnectTimeout);
  return (connection_ ? connection_->is_open() : dial_.watch(poller)) && !poller.due(heard_at() + timeout);
}

}  // namespace tpurun::sync
