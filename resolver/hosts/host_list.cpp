#include "resolver/hosts/host_list.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <unordered_map>

#include "base/network.h"
#include "resolver/plan/plan.h"

namespace tpurun {
namespace {

constexpr size_t kLongestName = 255;

bool is_ipv6(std::string_view text) {
  return contains(text, ":") && Endpoint::parse(std::string(text.substr(0, text.find('%'))), 0);
}

bool made_of_name_letters(std::string_view text, std::string_view also) {
  return std::ranges::all_of(text, [&](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || also.find(c) != std::string_view::npos;
  });
}

/// The numbers of "01-03,7", padded as they were typed.
std::optional<Strings> expand_numbers(std::string_view ranges, const Place& place, Diagnostics& diagnostics) {
  Strings numbers;
  for (const std::string_view range : split(ranges, ',')) {
    const auto ends = split(range, '-');
    const auto first = parse_integer(trim(ends.front()));
    const auto last = parse_integer(trim(ends.back()));
    if (ends.size() > 2 || !first || !last || *first > *last) {
      diagnostics.error(place, fmt::format("`{}` is not a range of numbers", range),
                        "write the lower number first, as in n[01-16,20]");
      return std::nullopt;
    }
    const auto span = static_cast<size_t>(*last - *first);
    if (!check_host_count(numbers.size() + span + 1, place, diagnostics)) return std::nullopt;
    for (size_t i = 0; i <= span; ++i) {
      numbers.push_back(fmt::format("{:0{}}", static_cast<size_t>(*first) + i, trim(ends.front()).size()));
    }
  }
  return numbers;
}

Strings expand_ranges(std::string_view pattern, const Place& place, Diagnostics& diagnostics) {
  Strings names{""};
  for (std::string_view rest = pattern; !rest.empty();) {
    const size_t open = rest.find('[');
    const size_t close = rest.find(']');
    if ((open == std::string_view::npos) != (close == std::string_view::npos) || close < open) {
      diagnostics.error(place, fmt::format("the brackets in `{}` do not match", pattern));
      return {};
    }
    const std::string_view text = rest.substr(0, open);
    if (!made_of_name_letters(text, "-._/+") || names.front().size() + text.size() > kLongestName) {
      diagnostics.error(place, fmt::format("`{}` is not a host name", pattern.substr(0, kLongestName)),
                        "a name has letters, digits, dots, dashes and underscores");
      return {};
    }
    std::optional<Strings> numbers = Strings{""};
    if (open != std::string_view::npos) {
      numbers = expand_numbers(rest.substr(open + 1, close - open - 1), place, diagnostics);
    }
    if (!numbers || !check_host_count(names.size() * numbers->size(), place, diagnostics)) return {};
    Strings longer;
    for (const std::string& name : names) {
      for (const std::string& number : *numbers) longer.push_back(fmt::format("{}{}{}", name, text, number));
    }
    names = std::move(longer);
    rest = open == std::string_view::npos ? "" : rest.substr(close + 1);
  }
  return names;
}

}  // namespace

std::string HostEntry::identity() const { return fmt::format("{} {}", lower(address), port.value_or(0)); }

bool check_host_count(size_t count, const Place& place, Diagnostics& diagnostics) {
  if (count > kMostHosts) diagnostics.error(place, "a job can have at most 65,536 hosts");
  return count <= kMostHosts;
}

bool check_username(std::string_view text, const Place& place, Diagnostics& diagnostics) {
  const bool valid =
      !text.empty() && text.size() <= kLongestName && text[0] != '-' && made_of_name_letters(text, "-._@+\\");
  if (!valid) diagnostics.error(place, fmt::format("`{}` is not a user name", text.substr(0, kLongestName)));
  return valid;
}

std::optional<int> parse_count(std::string_view text, std::string_view what, int most, const Place& place,
                               Diagnostics& diagnostics) {
  const auto number = parse_integer(text);
  if (number && *number >= 1 && *number <= most) return static_cast<int>(*number);
  diagnostics.error(place,
                    fmt::format("{} must be a whole number from 1 to {}, found \"{}\"", what, most, text));
  return std::nullopt;
}

HostEntries parse_hosts(std::string_view word, AfterColon after_colon, const Place& place,
                        Diagnostics& diagnostics) {
  HostEntry entry{.place = place};
  std::string_view host = trim(word);
  if (const size_t at = host.rfind('@'); at != std::string_view::npos) {
    entry.username = host.substr(0, at);
    if (!check_username(entry.username, place, diagnostics)) return {};
    host.remove_prefix(at + 1);
  }
  if (const size_t colon = host.rfind(':');
      colon != std::string_view::npos && !is_ipv6(host) && !host.ends_with(']')) {
    const bool is_port = after_colon == AfterColon::port;
    auto& number = is_port ? entry.port : entry.slots;
    number = parse_count(host.substr(colon + 1), is_port ? "a port" : "a number of slots",
                         is_port ? kHighestPort : kMostRanks, place, diagnostics);
    if (!number) return {};
    host = host.substr(0, colon);
  }
  if (host.empty() || host[0] == '-') {
    diagnostics.error(place, host.empty() ? "a host name is empty"
                                          : fmt::format("a host name cannot begin with `-`: `{}`", host));
    return {};
  }
  if (host.starts_with('[') && host.ends_with(']') && is_ipv6(host.substr(1, host.size() - 2))) {
    host = host.substr(1, host.size() - 2);
  }
  const bool literal = is_ipv6(host) && made_of_name_letters(host, ":.%-_");
  HostEntries entries;
  for (std::string& address :
       literal ? Strings{std::string(host)} : expand_ranges(host, place, diagnostics)) {
    entries.push_back(entry);
    entries.back().address = std::move(address);
  }
  return entries;
}

HostEntries parse_host_list(std::string_view list, AfterColon after_colon, const Place& place,
                            Diagnostics& diagnostics) {
  HostEntries entries;
  bool in_brackets = false;
  size_t start = 0;
  for (size_t i = 0; i <= list.size(); ++i) {
    if (i < list.size()) {
      if (list[i] == '[' || list[i] == ']') in_brackets = list[i] == '[';
      if (in_brackets || (list[i] != ',' && std::isspace(static_cast<unsigned char>(list[i])) == 0)) continue;
    }
    if (i > start) {
      const HostEntries more = parse_hosts(list.substr(start, i - start), after_colon, place, diagnostics);
      if (!check_host_count(entries.size() + more.size(), place, diagnostics)) return {};
      entries.insert(entries.end(), more.begin(), more.end());
    }
    start = i + 1;
  }
  return entries;
}

HostEntries merge_repeats(const HostEntries& entries, Diagnostics& diagnostics) {
  HostEntries merged;
  std::unordered_map<std::string, std::pair<size_t, const HostEntry*>> seen;
  for (const HostEntry& entry : entries) {
    const auto [found, is_new] = seen.try_emplace(entry.identity(), merged.size(), &entry);
    const auto [index, first] = found->second;
    if (is_new) {
      merged.push_back(entry);
    } else if (!first->slots && !entry.slots) {
      merged[index].slots = merged[index].slots.value_or(1) + 1;
    } else {
      const std::string lines = entry.place.line > 0
                                    ? fmt::format(", on lines {} and {}", first->place.line, entry.place.line)
                                    : "";
      diagnostics.error(entry.place, fmt::format("the slots of {} are given twice{}", entry.address, lines),
                        "name the host once, with all its slots");
    }
  }
  return merged;
}

}  // namespace tpurun
