// What an agent reads on its host: another host's connection, tools' output, and the records of a run.
#include "launcher/agent/prepare/metadata.h"
#include "launcher/agent/watch/accelerators.h"
#include "launcher/agent/watch/lines.h"
#include "launcher/agent/watch/recorder.h"
#include "launcher/agent/watch/spy.h"
#include "launcher/checkpoint/requests.h"
#include "launcher/detached/replication.h"
#include "launcher/peer/cipher.h"
#include "launcher/protocol/fields.h"
#include "launcher/record/journal.h"
#include "launcher/run/handover/voter.h"
#include "launcher/sync/listing.h"
#include "tests/fuzz/targets.h"

namespace tpurun::fuzz {
namespace {

/// Whether the listener takes anything in `forged` for a message, or for proof of the key.
bool is_fooled(peer::Cipher& listener, std::string_view forged) {
  const bool was_trusted = listener.is_trusted();
  try {
    for (size_t at = 0; at < forged.size(); at += 13) {
      listener.feed(forged.substr(at, 13));
      if (listener.next() || listener.is_trusted() != was_trusted) return true;
    }
    return false;
  } catch (const ProtocolError&) {
    return false;
  }
}

std::optional<std::string_view> carry(peer::Cipher& from, peer::Cipher& to) {
  to.feed(from.unsent());
  from.mark_sent(from.unsent().size());
  return to.next();
}

template <class T>
bool keeps_its_size(std::string_view input) {
  try {
    return fields::encode(fields::decode<T>(input)).size() == input.size();
  } catch (const ProtocolError&) {
    return true;
  }
}

}  // namespace

/// The input comes from a stranger, then as a true message, and then from whoever took over the connection.
void peer_link(std::string_view input) {
  const std::string key(32, 'k');
  peer::Cipher strangers_listener(peer::Side::listener, key);
  require(!is_fooled(strangers_listener, input));

  peer::Cipher caller(peer::Side::caller, key);
  peer::Cipher listener(peer::Side::listener, key);
  caller.post(input);
  carry(listener, caller);
  require(carry(caller, listener) == input);
  require(!is_fooled(listener, input));
}

void peer_messages(std::string_view input) {
  require(keeps_its_size<run::Voter::Message>(input));
  require(keeps_its_size<checkpoint::Request>(input));
  require(keeps_its_size<checkpoint::Response>(input));
  require(keeps_its_size<sync::Listing>(input));
  require(keeps_its_size<std::vector<detached::ReplicatedEvent>>(input));
}

void tools_output(std::string_view input) {
  agent::parse_recorder(input);
  agent::parse_spy(input, 1);
  agent::parse_faulthandler(input);
  agent::parse_eu_stack(input);
  agent::find_bar(input);
  agent::LineReader lines("ready", "loss.*nan");
  for (size_t at = 0; at < input.size(); at += 37) lines.read(input.substr(at, 37), at % 3 == 0);
  lines.find_last_failing();
  agent::parse_tpu_env(input);
  agent::visible_gpus(agent::parse_gpu_list(input, 550), input.substr(0, input.find('\n')));
}

void records(std::string_view input) {
  if (const auto ending = decode_ending(std::string(input)))
    require(decode_ending(encode_ending(*ending)).has_value());
  decode_journal(std::string(input));
  if (const auto ledger = decode_ledger(std::string(input)))
    require(decode_ledger(encode_ledger(*ledger)).has_value());
}

}  // namespace tpurun::fuzz
