// Hosts as people write them: user@host:port, [v6]:port and ranges such as n[01-16,20].
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "resolver/hosts/diagnostics.h"

namespace tpurun {

struct HostEntry {
  std::string address;
  std::string username;
  std::optional<int> port;
  std::optional<int> slots;
  Place place;

  /// Equal for two entries that are the same machine.
  std::string identity() const;
};
using HostEntries = std::vector<HostEntry>;

/// What the number in "host:N" is: a port in `nodes`, slots in a hostfile and after -H.
enum class AfterColon : uint8_t { port, slots };

/// The hosts that one word names; none after an error.
HostEntries parse_hosts(std::string_view word, AfterColon after_colon, const Place& place,
                        Diagnostics& diagnostics);

/// The hosts of "a,b:2 n[1-3,7]", in which commas and spaces separate.
HostEntries parse_host_list(std::string_view list, AfterColon after_colon, const Place& place,
                            Diagnostics& diagnostics);

/// One entry for each machine, in order of first appearance. A name that repeats has a slot each time.
HostEntries merge_repeats(const HostEntries& entries, Diagnostics& diagnostics);

/// `text` as a number from 1 to `most`, or an error about `what`.
std::optional<int> parse_count(std::string_view text, std::string_view what, int most, const Place& place,
                               Diagnostics& diagnostics);

/// Whether `text` is safe to hand to ssh as a user name; says why not.
bool check_username(std::string_view text, const Place& place, Diagnostics& diagnostics);

/// Whether `count` hosts are within the limit; says so if not.
bool check_host_count(size_t count, const Place& place, Diagnostics& diagnostics);

inline constexpr int kHighestPort = 65'535;

}  // namespace tpurun
