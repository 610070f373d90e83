#include "resolver/spec/schema.h"

#include <nlohmann/json.hpp>

#include "resolver/spec/spec.h"

namespace tpurun {
namespace {

using Json = nlohmann::ordered_json;

Json schema_of(const Shapes& shapes, const std::string& path) {
  const auto found = shapes.find(path);
  if (found == shapes.end()) return Json::object();
  const Shape& shape = found->second;
  // None of these keywords rules out a value of another type, so every short form stays valid.
  Json schema = Json::object();
  for (const auto& [key, help] : shape.keys) {
    Json& property = schema["properties"][key] =
        schema_of(shapes, path.empty() ? key : std::string(path).append(".").append(key));
    if (!help.empty()) property["description"] = help;
  }
  if (!shape.keys.empty()) schema["additionalProperties"] = false;
  if (!shape.choices.empty())
    schema["anyOf"] = {{{"enum", shape.choices}}, {{"type", {"array", "number", "boolean"}}}};
  if (path == "ssh")
    schema["additionalProperties"] =
        Json{{"type", "object"}, {"properties", schema["properties"]}, {"additionalProperties", false}};
  if (shape.may_be_list && !schema.empty()) schema["items"] = Json(schema);
  return schema;
}

}  // namespace

std::string spec_schema() {
  Shapes shapes;
  Diagnostics ignored;
  const Node probe{.kind = Node::Kind::map};
  read_spec(Reader(probe, "", ignored, &shapes));
  Json schema{{"$schema", "http://json-schema.org/draft-07/schema#"},
              {"title", "tpurun spec"},
              {"type", "object"},
              {"patternProperties", {{"^x-", true}}}};
  schema.update(schema_of(shapes, ""));
  return schema.dump(2) + "\n";
}

}  // namespace tpurun
