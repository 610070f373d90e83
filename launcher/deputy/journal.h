// The supervisor is deterministic, so a copy that is fed the same events at the same times is in the same
// state.
#pragma once

#include "launcher/supervisor/events.h"

namespace tpurun::deputy {

struct JournalEntry {
  Time at{};
  std::optional<Event> event;  ///< Without one, it was asked to decide.
};

std::string encode_journal(const std::vector<JournalEntry>& entries);
std::vector<JournalEntry> decode_journal(std::string_view bytes);
/// Without what only starting the workers needs, which may hold secrets.
std::string encode_plan(Plan plan);
/// With all that, and without the means to log in.
std::string encode_whole_plan(Plan plan);
Plan decode_plan(std::string_view bytes);

/// An agent of an earlier round must not be let in by a later one's deputy.
inline RunKey deputy_key(const Plan& plan, size_t round) {
  return plan.peer_key + "/deputy/" + std::to_string(round);
}

}  // namespace tpurun::deputy
