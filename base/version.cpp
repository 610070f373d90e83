#include "base/version.h"

#include <algorithm>
#include <cctype>
#include <compare>
#include <optional>
#include <span>
#include <tuple>

#include "base/text.h"

namespace tpurun {
namespace {

struct Version {
  std::vector<int64_t> release;
  /// Before or after the release itself, which is {0, 0}.
  std::pair<int, int64_t> stage;
};

int64_t take_number(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return parse_integer(digits).value_or(-1);
}

std::optional<Version> parse_version(std::string_view typed) {
  const std::string lowered = lower(typed.substr(0, typed.find('+')));
  std::string_view text = lowered;
  if (text.starts_with('v')) text.remove_prefix(1);
  Version version{{take_number(text)}};
  while (text.size() > 1 && text[0] == '.' && std::isdigit(static_cast<unsigned char>(text[1])) != 0) {
    text.remove_prefix(1);
    version.release.push_back(take_number(text));
  }
  if (std::ranges::count(version.release, -1) > 0) return std::nullopt;
  if (text.empty()) return version;
  if (contains(".-_", text.substr(0, 1))) text.remove_prefix(1);
  for (const auto& [word, stage] :
       {std::pair<std::string_view, int>("dev", -4), {"a", -3}, {"b", -2}, {"rc", -1}, {"post", 1}}) {
    if (!text.starts_with(word)) continue;
    text.remove_prefix(word.size());
    version.stage = {stage, take_number(text)};
    return version;
  }
  return std::nullopt;
}

std::strong_ordering compare(Version a, Version b) {
  const size_t length = std::max(a.release.size(), b.release.size());
  a.release.resize(length);
  b.release.resize(length);
  return std::tie(a.release, a.stage) <=> std::tie(b.release, b.stage);
}

bool begins_with(Version version, const Version& prefix, size_t length) {
  version.release.resize(std::max(version.release.size(), length));
  return std::ranges::equal(std::span(version.release).first(length),
                            std::span(prefix.release).first(length));
}

/// Nothing if `clause` is malformed.
std::optional<bool> meets(const Version& version, std::string_view clause) {
  const std::string_view sign = clause.substr(0, clause.find_first_not_of("<>=!~"));
  std::string_view number = trim(clause.substr(sign.size()));
  const bool wild = number.ends_with(".*");
  if (wild) number.remove_suffix(2);
  const std::optional<Version> bound = parse_version(number);
  if (!bound) return std::nullopt;
  const size_t length = bound->release.size();
  const auto order = compare(version, *bound);
  const bool by_prefix = wild || (sign.empty() && bound->stage.first == 0);
  const bool equal = by_prefix ? begins_with(version, *bound, length) : std::is_eq(order);
  if (sign.empty() || sign == "==") return equal;
  if (sign == "!=") return !equal;
  if (wild) return std::nullopt;
  if (sign == ">=") return std::is_gteq(order);
  if (sign == "<=") return std::is_lteq(order);
  if (sign == ">") return std::is_gt(order);
  // As for pip, 2.0rc1 is not below 2.0.
  if (sign == "<")
    return std::is_lt(
        bound->stage.first < 0
            ? order
            : compare(version, {bound->release, {bound->stage.first == 0 ? -5 : 1, bound->stage.second}}));
  if (sign == "~=" && length > 1) return std::is_gteq(order) && begins_with(version, *bound, length - 1);
  return std::nullopt;
}

}  // namespace

bool is_version_condition(std::string_view condition) {
  return trim(condition) == "*" || std::ranges::all_of(split(condition, ','), [](std::string_view clause) {
           return meets({}, trim(clause)).has_value();
         });
}

bool satisfies(std::string_view version, std::string_view condition) {
  if (trim(condition) == "*") return true;
  const std::optional<Version> parsed = parse_version(version);
  return parsed && std::ranges::all_of(split(condition, ','), [&](std::string_view clause) {
           return meets(*parsed, trim(clause)).value_or(false);
         });
}

}  // namespace tpurun
