#include "resolver/hosts/hostfile.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include <unordered_set>
#include "resolver/plan/plan.h"

namespace tpurun {
namespace {

struct Word {
  std::string_view text;
  Place place;
};

struct Options {
  std::optional<int> slots, most_slots, port;
  std::string username;
};

/// The words of a line without its comment; "=" is a word of its own, with or without spaces around it.
std::vector<Word> words_of(std::string_view line, Place place) {
  line = line.substr(0, line.find('#'));
  std::vector<Word> found;
  for (size_t at = line.find_first_not_of(" \t"); at != std::string_view::npos;) {
    const size_t end = line[at] == '=' ? at + 1 : line.find_first_of(" \t=", at);
    place.column = static_cast<int>(at) + 1;
    found.push_back({line.substr(at, end - at), place});
    at = line.find_first_not_of(" \t", end);
  }
  return found;
}

Options read_options(const std::vector<Word>& line, Diagnostics& diagnostics) {
  Options options;
  for (size_t i = 1; i < line.size(); i += 3) {
    if (i + 2 >= line.size() || line[i + 1].text != "=") {
      diagnostics.error(line[i].place,
                        fmt::format("expected NAME=VALUE after the host, found `{}`", line[i].text),
                        "write one host on each line, as in `node1 slots=4`");
      break;
    }
    const std::string name = replace_all(lower(line[i].text), "-", "_");
    const auto& [value, place] = line[i + 2];
    if (name == "slots" || name == "cpu" || name == "count") {
      if (options.slots) diagnostics.error(line[i].place, "the slots are given twice on this line");
      options.slots = parse_count(value, "`slots`", kMostRanks, place, diagnostics);
    } else if (name == "max_slots") {
      options.most_slots = parse_count(value, "`max_slots`", kMostRanks, place, diagnostics);
    } else if (name == "port") {
      options.port = parse_count(value, "`port`", kHighestPort, place, diagnostics);
    } else if (name == "user" || name == "username") {
      if (check_username(value, place, diagnostics)) options.username = value;
    } else if (name != "ifhn" && name != "binding") {  // MPICH's own tuning says nothing about the host list.
      diagnostics.error(line[i].place, fmt::format("unknown hostfile option `{}`", line[i].text),
                        suggest(name, {"slots", "max_slots", "port", "user"}));
    }
  }
  return options;
}

}  // namespace

HostEntries parse_hostfile(const std::shared_ptr<const Source>& source, Diagnostics& diagnostics) {
  HostEntries entries;
  std::set<std::string> excluded;
  std::unordered_set<std::string> named;
  const size_t earlier_errors = diagnostics.errors().size();
  int number = 0;
  for (const std::string_view text : split(source->text, '\n')) {
    const std::vector<Word> line = words_of(text, {source, ++number});
    if (line.empty()) continue;
    const auto& [host, place] = line.front();
    const bool excludes = host.starts_with('^');
    const Options options = read_options(line, diagnostics);
    for (HostEntry& entry :
         parse_host_list(host.substr(excludes ? 1 : 0), AfterColon::slots, place, diagnostics)) {
      if (excludes) {
        excluded.insert(lower(entry.address));
        continue;
      }
      if (entry.slots && options.slots) diagnostics.error(place, "the slots are given twice on this line");
      if (!entry.slots) entry.slots = options.slots ? options.slots : options.most_slots;
      if (!options.username.empty()) entry.username = options.username;
      entry.port = options.port;
      named.insert(entry.identity());
      entries.push_back(std::move(entry));
    }
    if (!check_host_count(named.size(), place, diagnostics)) return {};
    if (entries.size() + excluded.size() > kMostRanks) {
      diagnostics.error(place, "a job can have at most 1,048,576 ranks");
      return {};
    }
  }
  std::erase_if(entries, [&](const HostEntry& entry) { return excluded.contains(lower(entry.address)); });
  if (entries.empty() && diagnostics.errors().size() == earlier_errors) {
    diagnostics.error({source}, "the hostfile names no host");
  }
  return merge_repeats(entries, diagnostics);
}

}  // namespace tpurun
