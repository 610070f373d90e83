#include "launcher/detached/voter_links.h"

#include "launcher/protocol/fields.h"

namespace tpurun::detached {

using Message = run::Voter::Message;

VoterLinks::VoterLinks(std::vector<VoterAddress> voters, size_t self, RunKey key, Duration timeout, Hear hear)
    : voters_(std::move(voters)),
      self_(self),
      key_(std::move(key)),
      timeout_(timeout),
      hear_(std::move(hear)),
      listener_(voters_.at(self).address.port, key_of(self),
                [this](const peer::ConnectionPtr& caller, std::string_view hello) {
                  const auto from = fields::decode<size_t>(hello);
                  if (from >= voters_.size()) return;
                  attach(answered_[from], from, caller);
                  caller->post("welcome");
                }) {}

void VoterLinks::attach(Line& line, size_t voter, const peer::ConnectionPtr& connection) {
  if (line.connection) line.connection->abort();
  line.connection = connection;
  dialled_[voter].was_refused = false;
  line.heard_at = monotonic_now();
  connection->on_message = [this, &line, voter](std::string_view bytes) {
    line.heard_at = monotonic_now();
    hear_(voter, fields::decode<Message>(bytes));
  };
  if (!line.waiting.empty()) connection->post(std::exchange(line.waiting, {}));
}

void VoterLinks::send(size_t to, const Message& message) {
  const bool is_reply = message.paxos.kind == run::PaxosMessage::Kind::reply;
  Line& line = (is_reply ? answered_ : dialled_)[to];
  std::string bytes = fields::encode(message);
  if (line.connection && line.connection->is_open()) {
    // A large ledger that is still on its way is not sent again behind itself.
    if (line.connection->unsent_bytes() < size_t{1} << 16) line.connection->post(bytes);
    return;
  }
  if (is_reply) return;
  line.waiting = std::move(bytes);
  if (line.dial) return;
  const PeerAddress& address = voters_[to].address;
  line.heard_at = monotonic_now();
  line.dial.emplace(addresses_for(address, voters_[self_].address.network), address.port, key_of(to),
                    fields::encode(self_),
                    [this, &line, to](const peer::ConnectionPtr& answered, std::string_view) {
                      attach(line, to, answered);
                    });
}

size_t VoterLinks::count_gone() const {
  return static_cast<size_t>(
      std::ranges::count_if(dialled_, [](const auto& entry) { return entry.second.was_refused; }));
}

void VoterLinks::watch(Poller& poller) {
  for (std::map<size_t, Line>* lines : {&dialled_, &answered_}) {
    for (auto& [voter, line] : *lines) {
      const bool is_silent = poller.now() >= line.heard_at + timeout_;
      if (line.dial && (is_silent || !line.dial->watch(poller))) {
        line.was_refused = line.dial->was_refused();
        line.dial.reset();
      }
      if (line.connection && is_silent) std::exchange(line.connection, nullptr)->abort();
      if (line.connection) line.connection->watch(poller);
    }
  }
  listener_.watch(poller);
}

}  // namespace tpurun::detached
