// Turns nodes into typed values, and says exactly what is wrong with those that do not fit.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <map>
#include "base/time.h"
#include "resolver/plan/plan.h"
#include "resolver/spec/document.h"

namespace tpurun {

/// What the parser asks of the value at a path such as "timeouts.job".
struct Shape {
  std::vector<std::pair<std::string, std::string>> keys;  ///< With their descriptions.
  Strings choices;
  bool may_be_list = false;
};
using Shapes = std::map<std::string, Shape>;

/// A node under its full name, such as "timeouts.job". A wrong value reads as an empty one.
class Reader {
 public:
  struct Field {
    std::string name;
    std::function<void(const Reader&)> read;
    std::string help;
  };

  /// With `shapes`, it reads every key that a map can have, and notes there what is asked of each.
  Reader(const Node& node, std::string name, Diagnostics& diagnostics, Shapes* shapes = nullptr)
      : node_(&node), name_(std::move(name)), diagnostics_(&diagnostics), shapes_(shapes) {}

  const Node& node() const { return *node_; }
  const Place& place() const { return node_->place; }
  Diagnostics& diagnostics() const { return *diagnostics_; }
  bool is_map() const { return node_->kind == Node::Kind::map; }
  bool is_list() const { return node_->kind == Node::Kind::list; }
  Reader in_place_of_this(const Node& node) const { return {node, name_, *diagnostics_, shapes_}; }
  Reader child(const Node::Entry& entry) const;

  /// Reports "`NAME` must be EXPECTED, found ...".
  void mismatch(std::string_view expected, std::string help = {}) const;

  /// Text that is not empty.
  std::string text() const;
  /// Text, or a list of its lines.
  std::string lines() const;
  /// A pattern that LinePattern takes.
  std::string line_pattern() const;
  bool boolean() const;
  std::optional<int> count(int most) const;
  /// Above zero unless `zero_allowed`; "off" reads as kNever.
  Duration duration(bool zero_allowed = false) const;
  /// The index of the word among `choices`, in any letter case.
  std::optional<size_t> choice(const Strings& choices) const;
  /// The items of a list; anything else is a list of one.
  std::vector<Reader> items() const;
  Command command() const;
  Variables variables() const;
  /// Reads each key of a map with the field of that name, in any letter case.
  void fields(const std::vector<Field>& known) const;

 private:
  const Node* node_;
  std::string name_;
  Diagnostics* diagnostics_;
  Shapes* shapes_;
};

/// Whether `name` can be an environment variable's; says why not.
bool check_variable_name(std::string_view name, const Place& place, Diagnostics& diagnostics);

}  // namespace tpurun
