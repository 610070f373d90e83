#include "launcher/protocol/codec.h"

#include <array>

#include "launcher/protocol/fields.h"

namespace tpurun {
namespace {

bool is_between(int64_t value, int64_t most) { return value >= 0 && value <= most; }

/// A status of 256 would make a failure read as 0, and a count decides how much memory tpurun takes.
template <class Message>
bool is_possible(const Message& message) {
  if constexpr (std::is_same_v<Message, DoneEnded>) {
    return is_between(message.lifetime.count(), kNever.count()) &&
           is_possible(Exited{.status = message.status});
  } else if constexpr (requires { message.status.signal; }) {
    return is_between(message.status.code, 255) && is_between(message.status.signal, 127);
  } else if constexpr (std::is_same_v<Message, PythonEnded>) {
    return is_between(message.code, 255);
  } else if constexpr (std::is_same_v<Message, Prepared>) {
    return all_of(std::array{message.workers, message.cpus, message.gpus, message.chips},
                  [](int count) { return is_between(count, kMostRanks); });
  } else if constexpr (std::is_same_v<Message, MpiCalled>) {
    return message.kind <= MpiCalled::Kind::unserved;
  } else if constexpr (std::is_same_v<Message, Activity>) {
    return all_of(message.processes, [](const ProcessView& process) {
      return is_between(process.peers_succeeded, 65536) && is_between(process.peers_failed, 65536) &&
             is_between(process.peers_unaccounted, 65536);
    });
  }
  return true;
}

}  // namespace

std::string encode(const Order& order) { return fields::encode(order); }
std::string encode(const Report& report) { return fields::encode(report); }
Order decode_order(std::string_view bytes) { return fields::decode<Order>(bytes); }
Report decode_report(std::string_view bytes) {
  auto report = fields::decode<Report>(bytes);
  if (!std::visit([](const auto& alternative) { return is_possible(alternative); }, report))
    throw ProtocolError("a message holds a value that cannot be");
  return report;
}

}  // namespace tpurun
