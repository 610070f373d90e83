#include "launcher/transport/ssh_settings.h"

#include <fnmatch.h>

#include <set>

#include "base/file.h"

namespace tpurun {
namespace {

Strings unquoted_words(std::string_view value) {
  return strings_of(words(replace_all(std::string(value), "\"", "")));
}

}  // namespace

bool matches_ssh_patterns(const Strings& patterns, const std::string& name) {
  bool matched = false;
  for (const std::string& pattern : patterns) {
    const bool negated = pattern.starts_with('!');
    const std::string glob = replace_all(pattern.substr(negated ? 1 : 0), "[", "\\[");
    if (fnmatch(glob.c_str(), name.c_str(), FNM_CASEFOLD) != 0) continue;
    if (negated) return false;
    matched = true;
  }
  return matched;
}

void SshConfigScan::add_file(const std::string& path, const std::string& include_folder,
                             const std::string& home) {
  sections_.push_back({{"*"}});
  scan(path, include_folder, home, 0);
}

void SshConfigScan::scan(const std::string& path, const std::string& include_folder, const std::string& home,
                         int depth) {
  for (std::string_view line : file_lines(path)) {
    line = trim(line);
    if (line.empty() || line[0] == '#') continue;
    const size_t end = std::min(line.find_first_of(" \t="), line.size());
    const std::string keyword = lower(line.substr(0, end));
    const std::string_view value = line.substr(std::min(line.find_first_not_of(" \t=", end), line.size()));
    if (keyword == "host") {
      sections_.push_back({unquoted_words(value)});
    } else if (keyword == "match") {
      sections_.push_back({.patterns = {"*"}, .depends_on_name = true});
    } else if (keyword == "include" && depth < 16 && value.find_first_of("\"%$") == std::string_view::npos) {
      const Section outer{.patterns = sections_.back().patterns,
                          .depends_on_name = sections_.back().depends_on_name};
      const size_t first_inner = sections_.size();
      for (const std::string& word : unquoted_words(value)) {
        const std::string pattern = expand_home(word, home);
        for (const std::string& file :
             expand_glob(pattern.starts_with('/') ? pattern : include_folder + "/" += pattern)) {
          scan(file, include_folder, home, depth + 1);
          sections_.push_back(outer);
        }
      }
      // Under a condition of its own, an included section has two.
      for (size_t i = first_inner;
           i < sections_.size() && (outer.depends_on_name || outer.patterns != Strings{"*"}); ++i) {
        sections_[i].depends_on_name = true;
      }
    } else {
      add_setting(keyword, value);
    }
  }
}

void SshConfigScan::add_setting(const std::string& keyword, std::string_view value) {
  static const std::set<std::string> kImmaterial{"sendenv",
                                                 "hashknownhosts",
                                                 "gssapiauthentication",
                                                 "serveraliveinterval",
                                                 "serveralivecountmax",
                                                 "tcpkeepalive",
                                                 "loglevel",
                                                 "compression",
                                                 "addkeystoagent",
                                                 "forwardx11",
                                                 "forwardx11trusted",
                                                 "visualhostkey"};
  if (keyword == "hashknownhosts" && lower(value) == "yes") hashes_known_hosts_ = true;
  if (keyword == "kexalgorithms" && !value.starts_with('-') && !value.starts_with('+'))
    orders_key_exchanges_ = true;
  if (kImmaterial.contains(keyword) || (keyword == "gssapidelegatecredentials" && lower(value) == "no"))
    return;
  Section& section = sections_.back();
  section.settings.append(keyword).append(" ").append(value).append("\n");
  if (contains(value, "%") || keyword == "include" || keyword == "hostname" ||
      keyword.starts_with("canonical")) {
    section.depends_on_name = true;
  }
}

std::string SshConfigScan::signature(const std::string& host) const {
  std::string signature;
  for (const Section& section : sections_) {
    if (section.settings.empty() || !matches_ssh_patterns(section.patterns, host)) continue;
    signature += section.settings;
    if (section.depends_on_name) signature.append("for ").append(host).append("\n");
  }
  return signature;
}

}  // namespace tpurun
