// What other programs send or have stored: frames, an agent's reports, PMI and the event log.
#include "launcher/agent/pmi/pmi.h"
#include "launcher/protocol/channel.h"
#include "launcher/protocol/codec.h"
#include "launcher/record/event_log.h"
#include "launcher/record/reading.h"
#include "launcher/record/run_directory.h"
#include "tests/fuzz/targets.h"

namespace tpurun::fuzz {

void frames(std::string_view input) {
  Channel channel;
  channel.post("one");
  try {
    for (size_t at = 0; at < input.size(); at += 7) {
      channel.feed(input.substr(at, 7));
      while (const auto message = channel.next())
        require(encode(decode_report(*message)).size() == message->size());
    }
    decode_order(input);
  } catch (const ProtocolError&) {
    return;
  }
}

void pmi(std::string_view input) {
  agent::MpiWorld world{.size = 2};
  agent::PmiDialogue dialogue(
      world, [](const MpiCalled& call) { require(encode(call).size() < Channel::kLargestMessage); });
  for (size_t at = 0; at < input.size(); at += 11) {
    const std::string answers = dialogue.feed(input.substr(at, 11)) + dialogue.release();
    require(answers.empty() || (answers.starts_with("cmd=") && answers.ends_with('\n')));
  }
}

void event_log(std::string_view input) {
  static const std::string kFolder = environment_value("TPURUN_FUZZ_FOLDER");
  for (const char* name : {run_file::kEvents, run_file::kReport}) replace_file(kFolder + name, input);
  read_run_facts(kFolder);
  read_launched_tasks(kFolder);
  read_verdict(kFolder);
  const Plan plan;
  EventLog("/nowhere", plan).adopt(input);
}

}  // namespace tpurun::fuzz
