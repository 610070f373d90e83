// What an agent reads on its host: another host's connection, tools' output, and the records of a run.
#include "launcher/agent/metadata.h"
#include "launcher/agent/watch/bars.h"
#include "launcher/agent/watch/gpus.h"
#include "launcher/agent/watch/recorder.h"
#include "launcher/agent/watch/spy.h"
#include "launcher/peer/cipher.h"
#include "launcher/protocol/codec.h"
#include "launcher/record/run_state.h"
#include "tests/fuzz/targets.h"

namespace tpurun::fuzz {

void peer_link(std::string_view input) {
  peer::Cipher listener(peer::Side::listener, std::string(32, 'k'));
  try {
    for (size_t at = 0; at < input.size(); at += 13) {
      listener.feed(input.substr(at, 13));
      require(!listener.next() && !listener.is_trusted());  // The input does not know the key.
    }
  } catch (const ProtocolError&) {
    return;
  }
}

void tools_output(std::string_view input) {
  agent::parse_recorder(input);
  agent::parse_spy(input, 1);
  agent::parse_faulthandler(input);
  agent::parse_eu_stack(input);
  agent::find_bar(input);
  agent::parse_tpu_env(input);
  agent::visible_gpus(agent::parse_gpu_list(input, 550), input.substr(0, input.find('\n')));
}

void records(std::string_view input) {
  if (const auto ending = decode_ending(std::string(input)))
    require(decode_ending(encode_ending(*ending)).has_value());
  if (const auto ledger = decode_ledger(std::string(input)))
    require(decode_ledger(encode_ledger(*ledger)).has_value());
}

}  // namespace tpurun::fuzz
