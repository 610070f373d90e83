// The supervisor is deterministic, so a copy that is fed the same events at the same times is in the same
// state.
#pragma once

#include "launcher/supervisor/events.h"

namespace tpurun::detached {

struct ReplicatedEvent {
  Time at{};
  std::optional<Event> event;  ///< Without one, it was asked to decide.
};

std::string encode_events(const std::vector<ReplicatedEvent>& entries);
std::vector<ReplicatedEvent> decode_events(std::string_view bytes);
/// Without what only starting the workers needs, which may hold secrets.
std::string encode_plan(Plan plan);
/// With all that, and without the means to log in.
std::string encode_whole_plan(Plan plan);
Plan decode_plan(std::string_view bytes);

/// An agent of an earlier round must not be let in by a later one's replica.
inline RunKey replica_key(const Plan& plan, size_t round) {
  return plan.peer_key + "/replica/" + std::to_string(round);
}

}  // namespace tpurun::detached
