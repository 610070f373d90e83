// The JSON shapes that the report and the event log share. Only source files include this.
#pragma once

#include <nlohmann/json.hpp>

#include "launcher/supervisor/verdict.h"

namespace tpurun {

using Json = nlohmann::ordered_json;

/// Bytes that are not UTF-8, which any log may hold, become U+FFFD.
inline std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

inline Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

template <class T>
Json value_or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json hash_json(std::optional<uint64_t> hash);

inline double seconds(Duration duration) { return static_cast<double>(duration.count()) / 1000; }

inline Json command_json(const Command& command) {
  return command.arguments.empty() ? Json(command.shell) : Json(command.arguments);
}

Json finding_json(const Finding& finding);
/// Throws Json::exception.
Finding finding_of(const Json& json);
/// Of a report, or of an event with the same fields. Throws Json::exception.
std::optional<Verdict> verdict_of(const Json& json);
/// Adds `exit_code` and `signal`, of which at most one is not null.
void add_status(Json& json, const std::optional<Status>& status);

}  // namespace tpurun
