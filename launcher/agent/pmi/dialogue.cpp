#include "launcher/agent/pmi/pmi.h"

#include "base/pmi_limits.h"

namespace tpurun::agent {
namespace {

using Kind = MpiCalled::Kind;

/// So that they fit into one frame.
constexpr size_t kMostPutsBetweenBarriers = 4096;

/// A value runs to the end of the line, and may hold anything.
constexpr std::string_view kValue = " value=";

std::string_view field(std::string_view line, std::string_view name) {
  for (const std::string_view word : words(line.substr(0, line.find(kValue)))) {
    if (word.starts_with(name) && word.substr(name.size()).starts_with('='))
      return word.substr(name.size() + 1);
  }
  return {};
}

}  // namespace

std::string PmiDialogue::feed(std::string_view bytes) {
  std::string answers;
  while (!bytes.empty()) {
    const size_t end = bytes.find('\n');
    line_.append(bytes.substr(0, std::min(end, pmi::kLineBytes + 1 - line_.size())));
    if (end == std::string_view::npos) break;
    bytes.remove_prefix(end + 1);
    if (const std::string reply = answer(std::exchange(line_, {})); !reply.empty())
      answers.append("cmd=").append(reply).append("\n");
  }
  return answers;
}

std::string PmiDialogue::release() { return std::exchange(is_at_barrier_, false) ? "cmd=barrier_out\n" : ""; }

void PmiDialogue::abandon() {
  if (std::exchange(is_open_, false)) report_({.kind = Kind::vanished});
}

std::string PmiDialogue::init(std::string_view line) {
  abandon();
  is_open_ = field(line, "pmi_version") == "1";
  if (is_open_) world_.on_init();
  report_({.kind = is_open_ ? Kind::init : Kind::unserved});
  return std::string("response_to_init pmi_version=1 pmi_subversion=1 rc=") + (is_open_ ? "0" : "-1");
}

std::string PmiDialogue::put(std::string_view line) {
  const size_t value = line.find(kValue);
  if (value == std::string_view::npos || line.size() > pmi::kLineBytes ||
      unshared_.size() >= kMostPutsBetweenBarriers)
    return "put_result rc=-1 msg=refused";
  unshared_.push_back({std::string(field(line, "key")), std::string(line.substr(value + kValue.size()))});
  world_.values[unshared_.back().key] = unshared_.back().value;
  return "put_result rc=0 msg=success";
}

std::string PmiDialogue::answer(std::string_view line) {
  if (is_spawning_ || line.starts_with("mcmd=")) {
    is_spawning_ = trim(line) != "endcmd";
    return is_spawning_ ? "" : "spawn_result rc=-1 msg=not_supported";
  }
  const std::string_view command = field(line, "cmd");
  if (command == "init") return init(line);
  if (command == "get_maxes")
    return "maxes rc=0 kvsname_max=" + std::to_string(pmi::kNameBytes) +
           " keylen_max=" + std::to_string(pmi::kKeyBytes) +
           " vallen_max=" + std::to_string(pmi::kValueBytes);
  if (command == "get_appnum") return "appnum rc=0 appnum=0";
  if (command == "get_my_kvsname") return "my_kvsname rc=0 kvsname=tpurun";
  if (command == "get_universe_size") return "universe_size rc=0 size=" + std::to_string(world_.size);
  if (command == "put") return put(line);
  if (command == "get") {
    const auto found = world_.values.find(field(line, "key"));
    return found != world_.values.end() ? "get_result rc=0 msg=success value=" + found->second
                                        : "get_result rc=-1 msg=not_found";
  }
  if (command == "barrier_in") {
    if (!std::exchange(is_at_barrier_, true))
      report_({.kind = Kind::barrier, .entries = std::exchange(unshared_, {})});
    return {};
  }
  if (command == "abort") {
    is_open_ = false;
    report_({.kind = Kind::abort, .code = number_in<int>(field(line, "exitcode"), 1)});
    return {};
  }
  if (command == "finalize") {
    is_open_ = false;
    return "finalize_ack rc=0";
  }
  // As for publish_name, whose answer is publish_result.
  return command.empty()
             ? ""
             : std::string(command.substr(0, command.find('_'))) + "_result rc=-1 msg=not_supported";
}

}  // namespace tpurun::agent
