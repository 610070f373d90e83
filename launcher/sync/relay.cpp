#include "launcher/sync/relay.h"

#include <algorithm>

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
    : timeout_(order.timeout) {
  for (const std::string& address : order.address.addresses) {
    peer::Connection* connection =
        connections_.emplace_back(peer::call(address, order.address.port, key_of_relay(key, order.host)))
            .get();
    connection->post(fields::encode(files));
    connection->on_message = [this, connection, take](std::string_view bytes) {
      keep_only(connection);
      heard_at_ = monotonic_now();
      if (!take(bytes)) connection->close();
    };
  }
}

void RelayCall::keep_only(const peer::Connection* kept) {
  for (const peer::ConnectionPtr& connection : connections_) {
    if (connection.get() != kept) connection->close();
  }
}

bool RelayCall::watch(Poller& poller) {
  std::erase_if(connections_, [](const peer::ConnectionPtr& connection) { return !connection->is_open(); });
  const bool is_reached = std::ranges::any_of(connections_, &peer::Connection::is_trusted);
  if (connections_.empty() ||
      poller.due(heard_at_ + (is_reached ? timeout_ : std::min(timeout_, kConnectTimeout))))
    return false;
  for (const peer::ConnectionPtr& connection : connections_) connection->watch(poller);
  return true;
}

}  // namespace tpurun::sync
