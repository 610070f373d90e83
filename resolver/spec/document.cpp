#include "resolver/spec/document.h"

#include <fmt/core.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <map>
#include <sstream>
#include <unordered_map>
#include <utility>

namespace tpurun {
namespace {

constexpr size_t kMostNodes = 1'000'000;
/// An alias repeats a long text too.
constexpr size_t kBytesInANode = 16;
constexpr const char* kTooDeep = "nested more than 64 levels deep";

/// yaml-cpp's own tree drops repeated keys and does not merge, so this builds one from its events.
class TreeBuilder final : public YAML::EventHandler {
 public:
  TreeBuilder(std::shared_ptr<const Source> source, bool has_lines, Diagnostics& diagnostics)
      : source_(std::move(source)), has_lines_(has_lines), diagnostics_(diagnostics) {}

  NodePtr take_root() { return std::move(root_); }
  Place place_of(const YAML::Mark& mark) const {
    return has_lines_ ? Place{source_, mark.line + 1, mark.column + 1} : Place{source_};
  }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Node node{.place = place_of(mark)};
    // A missing value carries the mark of whatever follows it, which may be on another line.
    const bool is_value = !open_.empty() && open_.back().node.kind == Node::Kind::map &&
                          open_.back().node.items.size() % 2 == 1;
    const std::string_view rest =
        std::string_view(source_->text).substr(std::min(static_cast<size_t>(mark.pos), source_->text.size()));
    const std::string_view word = rest.substr(0, rest.find_first_of(" \t\n,]}"));
    if (word == "~" || lower(word) == "null") {
      node.text = word;
    } else if (is_value) {
      node.place = open_.back().node.items.back()->place;
    }
    add(std::make_shared<const Node>(std::move(node)), anchor, mark);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) throw YAML::ParserException(mark, "an alias cannot contain itself");
    count(found->second->expanded_size - 1, mark);
    add(found->second, YAML::NullAnchor, mark);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    if (value.find('\0') != std::string::npos) throw YAML::ParserException(mark, "text cannot hold a NUL");
    if (const bool is_unquoted = tag == "?";
        is_unquoted && (value.starts_with("“") || value.starts_with("‘") || value.starts_with("„")))
      diagnostics_.error(place_of(mark), "this is in typographic quotes",
                         "replace them with plain ones: \" or '");
    Node node{Node::Kind::text, place_of(mark), value};
    node.is_quoted = tag != "?";
    node.expanded_size += value.size() / kBytesInANode;
    add(std::make_shared<const Node>(std::move(node)), anchor, mark);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Node::Kind::list, mark, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Node::Kind::map, mark, anchor);
  }
  void OnMapEnd() override { close(); }

 private:
  struct Open {
    Node node;
    YAML::anchor_t anchor;
    YAML::Mark mark;
  };

  void count(size_t nodes, const YAML::Mark& mark) {
    total_ += nodes;
    if (total_ > kMostNodes) throw YAML::ParserException(mark, "over 1 million nodes, aliases included");
  }

  void open(Node::Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor) {
    if (open_.size() >= Node::kDeepest) throw YAML::ParserException(mark, kTooDeep);
    open_.push_back({Node{kind, place_of(mark)}, anchor, mark});
  }

  void close() {
    Open done = std::move(open_.back());
    open_.pop_back();
    if (done.node.kind == Node::Kind::map) pair_up(done.node);
    add(std::make_shared<const Node>(std::move(done.node)), done.anchor, done.mark);
  }

  void add(const NodePtr& node, YAML::anchor_t anchor, const YAML::Mark& mark) {
    count(1, mark);
    if (anchor != YAML::NullAnchor) anchors_[anchor] = node;
    if (open_.empty()) {
      root_ = node;
      return;
    }
    open_.back().node.items.push_back(node);
    open_.back().node.expanded_size += node->expanded_size;
  }

  void pair_up(Node& map) {
    const std::vector<NodePtr> items = std::exchange(map.items, {});
    std::unordered_map<std::string, int> lines;
    std::vector<NodePtr> merged;
    for (size_t i = 0; i + 1 < items.size(); i += 2) {
      const Node& key = *items[i];
      const NodePtr& value = items[i + 1];
      if (key.kind == Node::Kind::list || key.kind == Node::Kind::map) {
        diagnostics_.error(key.place, "a key must be a plain word", "put text with { or [ in quotes");
      } else if (key.text == "<<") {
        const auto maps = value->kind == Node::Kind::list ? value->items : std::vector{value};
        merged.insert(merged.end(), maps.begin(), maps.end());
      } else if (const auto [first, is_new] = lines.try_emplace(key.text, key.place.line); is_new) {
        map.entries.push_back({key.text, key.place, value});
      } else {
        diagnostics_.error(key.place, fmt::format("the key `{}` is repeated", key.text),
                           fmt::format("it first stands on line {}; keep one of them", first->second));
      }
    }
    std::vector<Node::Entry> inherited;
    for (const NodePtr& other : merged) {
      if (other->kind != Node::Kind::map) diagnostics_.error(other->place, "`<<` can only merge maps");
      for (const Node::Entry& entry : other->entries) {
        if (lines.try_emplace(entry.key, entry.place.line).second) inherited.push_back(entry);
      }
    }
    map.entries.insert(map.entries.begin(), inherited.begin(), inherited.end());
  }

  std::shared_ptr<const Source> source_;
  bool has_lines_;
  Diagnostics& diagnostics_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, NodePtr> anchors_;
  NodePtr root_;
  size_t total_ = 0;
};

std::string syntax_help(const Source& source, const YAML::Mark& mark) {
  const auto lines = split(source.text, '\n');
  const std::string_view line =
      lines[std::min(static_cast<size_t>(std::max(mark.line, 0)), lines.size() - 1)];
  if (contains(line, "\t")) return "indent with spaces; YAML does not allow tabs";
  if (contains(line, "{run}") || contains(line, "{name}"))
    return R"(within brackets or braces, put such a path in quotes: "results/{run}")";
  if (std::ranges::count(line, '[') > 1)
    return R"(in a list, put a range or an IPv6 address in quotes: ["n[1-4]"])";
  if (line.find(": ") != line.rfind(": ")) return "put a value that contains `: ` in quotes";
  return "check the indentation, brackets and quotes on this line and the one before";
}

/// yaml-cpp reads to the closing bracket before it tells of the opening one, and is slow at that. Brackets in
/// quotes count here too, so this only stops what is far beyond the limit.
void refuse_endless_brackets(std::string_view text) {
  YAML::Mark mark;
  size_t depth = 0;
  for (const char c : text) {
    depth = c == '[' || c == '{' ? depth + 1 : (c == ']' || c == '}') && depth > 0 ? depth - 1 : depth;
    if (depth > Node::kDeepest * Node::kDeepest) throw YAML::ParserException(mark, kTooDeep);
    mark.line += c == '\n' ? 1 : 0;
  }
}

NodePtr parse(const std::shared_ptr<const Source>& source, bool has_lines, Diagnostics& diagnostics) {
  TreeBuilder builder(source, has_lines, diagnostics);
  std::istringstream input(source->text);
  try {
    refuse_endless_brackets(source->text);
    YAML::Parser parser(input);
    if (!parser.HandleNextDocument(builder)) return std::make_shared<const Node>(Node{.place = {source}});
    NodePtr root = builder.take_root();
    if (parser.HandleNextDocument(builder)) {
      if (const NodePtr second = builder.take_root(); second->kind != Node::Kind::nothing) {
        diagnostics.error(second->place, "a spec is one YAML document, and a second one begins here");
        return nullptr;
      }
    }
    return root;
  } catch (const YAML::Exception& error) {
    diagnostics.error(builder.place_of(error.mark), "this is not valid YAML: " + error.msg,
                      syntax_help(*source, error.mark));
    return nullptr;
  }
}

}  // namespace

NodePtr parse_document(const std::shared_ptr<const Source>& source, Diagnostics& diagnostics) {
  return parse(source, true, diagnostics);
}

NodePtr parse_value(const std::shared_ptr<const Source>& source, Diagnostics& diagnostics) {
  return parse(source, false, diagnostics);
}

}  // namespace tpurun
