// Which hosts ssh's configuration might affect.
//
// ssh alone interprets its configuration, through `ssh -G`. That costs 7 ms a call, so this scan finds
// the hosts for which it can be skipped, and those that can share one answer.
#pragma once

#include <string>
#include <vector>

#include "base/text.h"

namespace tpurun {

class SshConfigScan {
 public:
  /// A relative `Include` in `path` starts at `include_folder`.
  void add_file(const std::string& path, const std::string& include_folder, const std::string& home);

  /// Empty if no setting that matters can apply to `host`; equal for hosts that get the same settings.
  std::string signature(const std::string& host) const;

  bool hashes_known_hosts() const { return hashes_known_hosts_; }
  bool orders_key_exchanges() const { return orders_key_exchanges_; }

 private:
  struct Section {
    Strings patterns;
    std::string settings;
    bool depends_on_name = false;
  };
  void scan(const std::string& path, const std::string& include_folder, const std::string& home, int depth);
  void add_setting(const std::string& keyword, std::string_view value);

  std::vector<Section> sections_;
  bool hashes_known_hosts_ = false, orders_key_exchanges_ = false;
};

/// ssh's pattern lists: `*` and `?` are wildcards, and a match of a pattern that begins with `!` rules out.
bool matches_ssh_patterns(const Strings& patterns, const std::string& name);

}  // namespace tpurun
