// Reading Google's replies, in which any field may be left out. Only source files include this.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace tpurun::google {

using Json = nlohmann::json;

/// Null if the text is no JSON object.
inline Json parse_object(const std::string& text) {
  Json json = Json::parse(text, nullptr, false);
  return json.is_object() ? json : Json();
}

/// What is at a path such as "/state/state"; null, over which a loop does not run, if nothing is.
inline const Json& at(const Json& json, const char* path) {
  static const Json kNothing;
  const Json::json_pointer pointer(path);
  return json.contains(pointer) ? json.at(pointer) : kNothing;
}

/// Google sends some numbers as text and others not.
inline std::string text_at(const Json& json, const char* path) {
  const Json& value = at(json, path);
  return value.is_string() ? value.get<std::string>() : value.is_number() ? value.dump() : "";
}

}  // namespace tpurun::google
