#include "resolver/spec/reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/line_pattern.h"
#include "resolver/hosts/host_list.h"

namespace tpurun {
namespace {

std::string describe(const Node& node) {
  if (node.kind == Node::Kind::list) return node.items.empty() ? "an empty list" : "a list";
  if (node.kind == Node::Kind::map) return "a map";
  return node.text.empty() ? "nothing" : fmt::format("\"{}\"", node.text.substr(0, 60));
}

bool is_scalar(const Node& node) { return node.kind == Node::Kind::text || node.kind == Node::Kind::nothing; }

constexpr const char* kQuoteHelp = "put it in quotes if it is meant as text";

}  // namespace

bool check_variable_name(std::string_view name, const Place& place, Diagnostics& diagnostics) {
  const bool valid = !name.empty() && name.find_first_of("= \t\n") == std::string_view::npos;
  if (!valid) diagnostics.error(place, fmt::format("`{}` is not the name of a variable", name));
  return valid;
}

Reader Reader::child(const Node::Entry& entry) const {
  return {*entry.value, name_.empty() ? entry.key : name_ + "." + entry.key, *diagnostics_, shapes_};
}

void Reader::mismatch(std::string_view expected, std::string help) const {
  const std::string subject = name_.empty() ? "a spec" : "`" + name_ + "`";
  diagnostics_->error(place(), fmt::format("{} must be {}, found {}", subject, expected, describe(*node_)),
                      std::move(help));
}

std::string Reader::text() const {
  if (is_scalar(*node_) && !trim(node_->text).empty()) return node_->text;
  mismatch("text", is_scalar(*node_) ? "" : kQuoteHelp);
  return {};
}

std::string Reader::lines() const {
  Strings lines;
  for (const Reader& item : items()) lines.push_back(item.text());
  return join(lines, "\n");
}

std::string Reader::line_pattern() const {
  std::string pattern = text();
  if (const LinePattern compiled(pattern); !compiled.error().empty()) {
    mismatch("a regular expression", compiled.error());
  }
  return pattern;
}

bool Reader::boolean() const {
  const std::string word = lower(node_->text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word != "false" && word != "no" && word != "off") mismatch("true or false");
  return false;
}

std::optional<int> Reader::count(int most) const {
  if (node_->kind == Node::Kind::text)
    return parse_count(node_->text, "`" + name_ + "`", most, place(), *diagnostics_);
  mismatch("a whole number");
  return std::nullopt;
}

Duration Reader::duration(bool zero_allowed) const {
  const auto value = parse_duration(node_->text);
  if (!value) mismatch("a duration", "write it as 90, 500ms, 30s, 5m, 1h30m or off");
  if (value == 0ms && !zero_allowed) mismatch("longer than zero", "write `off` for no limit");
  return value.value_or(kNever);
}

std::optional<size_t> Reader::choice(const Strings& choices) const {
  if (shapes_ != nullptr) (*shapes_)[name_].choices = choices;
  const auto found = std::ranges::find(choices, lower(node_->text));
  if (found != choices.end()) return static_cast<size_t>(found - choices.begin());
  const std::string help = suggest(node_->text, choices);
  mismatch("one of " + join(choices, ", "), help.ends_with('?') ? help : "");
  return std::nullopt;
}

std::vector<Reader> Reader::items() const {
  if (shapes_ != nullptr) (*shapes_)[name_].may_be_list = true;
  if (!is_list()) return node_->kind == Node::Kind::nothing ? std::vector<Reader>{} : std::vector{*this};
  std::vector<Reader> readers;
  readers.reserve(node_->items.size());
  for (const NodePtr& item : node_->items) readers.emplace_back(*item, name_, *diagnostics_);
  return readers;
}

Command Reader::command() const {
  if (!is_list()) return {.shell = text()};
  Command command;
  for (const Reader& item : items()) {
    if (!is_scalar(item.node())) item.mismatch("a list of words", kQuoteHelp);
    command.arguments.push_back(item.node().text);
  }
  if (command.arguments.empty() || (command.arguments[0].empty() && is_scalar(*node_->items[0]))) {
    mismatch("a program with its arguments");
  }
  return command;
}

Variables Reader::variables() const {
  if (!is_map() && node_->kind != Node::Kind::nothing)
    mismatch("a map", "write `NAME: value` for each variable");
  Variables variables;
  for (const Node::Entry& entry : node_->entries) {
    if (!is_scalar(*entry.value)) child(entry).mismatch("text", kQuoteHelp);
    check_variable_name(entry.key, entry.place, *diagnostics_);
    variables.push_back({entry.key, entry.value->text, Variable::Mode::expanded});
  }
  return variables;
}

void Reader::fields(const std::vector<Field>& known) const {
  Strings names;
  for (const Field& field : known) {
    names.push_back(field.name);
    if (shapes_ == nullptr) continue;
    (*shapes_)[name_].keys.emplace_back(field.name, field.help);
    field.read({*node_, name_.empty() ? field.name : name_ + "." + field.name, *diagnostics_, shapes_});
  }
  if (!is_map() && node_->kind != Node::Kind::nothing) {
    mismatch("a map of keys",
             "write `KEY: value`, with a space after the colon; the keys are " + join(names, ", "));
  }
  std::map<std::string, int> lines;
  for (const Node::Entry& entry : node_->entries) {
    const std::string key = lower(entry.key);
    if (name_.empty() && key.starts_with("x-")) continue;
    const auto field = std::ranges::find(known, key, &Field::name);
    if (field == known.end()) {
      diagnostics_->error(
          entry.place,
          fmt::format("unknown key `{}`{}", entry.key, name_.empty() ? "" : " in `" + name_ + "`"),
          suggest(key, names));
    } else if (const auto [first, is_new] = lines.try_emplace(key, entry.place.line); !is_new) {
      diagnostics_->error(entry.place, fmt::format("the key `{}` is repeated", entry.key),
                          fmt::format("it first stands on line {}; keep one of them", first->second));
    } else {
      field->read(child(entry));
    }
  }
}

}  // namespace tpurun
