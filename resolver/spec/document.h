// A YAML file as a tree that remembers where everything stood and keeps scalars as they were typed.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "resolver/hosts/diagnostics.h"

namespace tpurun {

struct Node;
using NodePtr = std::shared_ptr<const Node>;

struct Node {
  static constexpr size_t kDeepest = 64;

  enum class Kind : uint8_t { nothing, text, list, map };
  struct Entry {
    std::string key;
    Place place;
    NodePtr value;
  };

  Kind kind = Kind::nothing;
  Place place;
  std::string text;
  std::vector<NodePtr> items;
  std::vector<Entry> entries;
  bool is_quoted = false;
  size_t expanded_size = 1;  ///< Nodes in the tree once every alias is written out.
};

/// Resolves aliases and `<<` merges. Null when the text is not YAML.
NodePtr parse_document(const std::shared_ptr<const Source>& source, Diagnostics& diagnostics);

/// The same for a flag's value, which has no lines to point at.
NodePtr parse_value(const std::shared_ptr<const Source>& source, Diagnostics& diagnostics);

}  // namespace tpurun
