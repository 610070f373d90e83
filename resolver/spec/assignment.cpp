#include "resolver/spec/assignment.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <span>

namespace tpurun {
namespace {

/// The key that a short form stands for, as `tpu: NAME` does for `tpu: {name: NAME}`. Empty if it has none.
std::string long_form_of(const std::string& parent, const std::string& key) {
  static const std::map<std::string, std::string> kOfTopKeys{
      {"tpu", "name"},  {"sync", "from"}, {"restart", "max"},    {"checkpoints", "path"},
      {"setup", "run"}, {"via", "host"},  {"container", "image"}};
  if (parent == "nodes" || parent == "spares") return "address";
  const std::string* found = parent.empty() ? find_in(kOfTopKeys, key) : nullptr;
  return found != nullptr ? *found : "";
}

/// `parent` is the key of `original`, in lower case.
NodePtr assign(const Node& original, std::span<const std::string_view> path, const NodePtr& value,
               const std::string& parent, Diagnostics& diagnostics) {
  if (path.empty()) return value;
  const bool exact_case = parent == "env" || parent == "shared_envs";
  Node copy = original;
  const std::string key(path.front());
  NodePtr* child = nullptr;
  if (copy.kind == Node::Kind::list) {
    const auto index = static_cast<size_t>(parse_integer(key).value_or(-1));
    if (index >= copy.items.size()) {
      diagnostics.error(value->place,
                        fmt::format("`{}` is not an index of a list of {}", key, copy.items.size()));
      return std::make_shared<const Node>(original);
    }
    child = &copy.items[index];
  } else {
    copy.kind = Node::Kind::map;
    auto entry = std::ranges::find_if(copy.entries, [&](const Node::Entry& other) {
      return exact_case ? other.key == key : lower(other.key) == lower(key);
    });
    if (entry == copy.entries.end()) {
      entry = copy.entries.insert(
          entry, {key, value->place, std::make_shared<const Node>(Node{.place = value->place})});
    }
    child = &entry->value;
  }
  const bool is_short_form = (*child)->kind == Node::Kind::text || (*child)->kind == Node::Kind::list;
  const std::string long_form = long_form_of(parent, lower(key));
  if (!long_form.empty() && is_short_form && path.size() > 1 && !parse_integer(path[1])) {
    *child = std::make_shared<const Node>(Node{.kind = Node::Kind::map,
                                               .place = (*child)->place,
                                               .entries = {{long_form, (*child)->place, *child}}});
  }
  *child = assign(**child, path.subspan(1), value, lower(key), diagnostics);
  return std::make_shared<const Node>(std::move(copy));
}

}  // namespace

NodePtr with_assignment(const NodePtr& root, const std::string& assignment, Diagnostics& diagnostics) {
  const size_t equals = assignment.find('=');
  const auto path = split(std::string_view(assignment).substr(0, equals), '.');
  const std::string text = equals == std::string::npos ? "" : assignment.substr(equals + 1);
  const Place place{make_source("--set " + assignment, text)};
  if (equals == std::string::npos || path.size() > Node::kDeepest ||
      std::ranges::any_of(path, &std::string_view::empty)) {
    diagnostics.error(place, "--set takes KEY.PATH=VALUE", "for example --set timeouts.job=2h");
    return root;
  }
  NodePtr value = std::make_shared<const Node>(Node{Node::Kind::text, place, text});
  const bool is_variable = path.size() > 1 && lower(path[path.size() - 2]) == "env";
  if (!is_variable &&
      ((text.starts_with('[') && text.ends_with(']')) || (text.starts_with('{') && text.ends_with('}')))) {
    value = parse_value(place.source, diagnostics);
  }
  return value ? assign(*root, path, value, "", diagnostics) : root;
}

}  // namespace tpurun
