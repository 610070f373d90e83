// An encrypted TCP connection between two agents of a run. It carries whole messages.
#pragma once

#include <list>

#include "base/file.h"
#include "base/poller.h"
#include "launcher/peer/cipher.h"

namespace tpurun::peer {

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Fd socket, Side side, const std::string& key) : socket_(std::move(socket)), cipher_(side, key) {}

  void post(std::string_view message) { cipher_.post(message); }
  /// With `has_more`, the poller also wakes when there is room to send.
  void watch(Poller& poller, bool has_more = false);
  /// Takes what has arrived, without waiting.
  void receive();
  void close() { socket_.reset(); }
  /// Closes it so that nothing that is still on its way arrives later.
  void abort();

  bool is_open() const { return static_cast<bool>(socket_); }
  bool is_trusted() const { return cipher_.is_trusted(); }
  /// The host is there, and nothing listens on the port.
  bool was_refused() const { return was_refused_; }
  /// When bytes last came. On a slow link, one message may take longer than a timeout.
  Time heard_at() const { return heard_at_; }
  size_t unsent_bytes() const { return cipher_.unsent().size(); }

  /// It only hears those who have the key. It may replace itself, and may throw ProtocolError, which closes
  /// the connection.
  std::function<void(std::string_view)> on_message = [](std::string_view) {};

 private:
  Fd socket_;
  Cipher cipher_;
  Time heard_at_ = monotonic_now();
  bool was_refused_ = false;
};
using ConnectionPtr = std::shared_ptr<Connection>;
/// Gets a connection's first message. The connection closes unless it is kept.
using OnMessage = std::function<void(const ConnectionPtr&, std::string_view message)>;

/// Calls all of a host's addresses at once, and goes on with the first at which it picks up.
class Dial : Pinned {
 public:
  /// `on_answer` gets the answer to `hello`. It must not destroy the Dial.
  Dial(const Strings& addresses, int port, const std::string& key, std::string hello, OnMessage on_answer);
  ~Dial() { keep_only(nullptr); }

  /// False once it has failed, or has been answered.
  bool watch(Poller& poller);
  /// Every address has refused the call.
  bool was_refused() const { return calls_.empty() && !may_listen_; }
  /// When the host last sent anything, or else when the calls began.
  Time heard_at() const {
    return picked_up_at_ && !calls_.empty() ? std::ranges::max(mapped(calls_, &Connection::heard_at))
                                            : began_;
  }
  /// When a host with the key picked up.
  std::optional<Time> picked_up_at() const { return picked_up_at_; }

 private:
  void keep_only(const ConnectionPtr& kept);

  std::vector<ConnectionPtr> calls_;
  std::string hello_;
  OnMessage on_answer_;
  std::optional<Time> picked_up_at_;
  Time began_ = monotonic_now();
  bool may_listen_;
};

class Listener : Pinned {
 public:
  /// Throws std::system_error.
  Listener(int port, std::string key, OnMessage on_caller);

  void watch(Poller& poller);

 private:
  void accept();

  Fd socket_;
  std::string key_;
  OnMessage on_caller_;
  std::list<ConnectionPtr> callers_;
};

}  // namespace tpurun::peer
