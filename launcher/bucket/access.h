// How this machine gets into buckets: with keys that it has been lent, as itself, or as nobody.
#pragma once

#include <map>
#include <mutex>

#include "launcher/bucket/bucket.h"

namespace tpurun::bucket {

/// Beside the program, it holds certificates for a host that has none.
inline constexpr const char* kAuthoritiesFile = "authorities.pem";

/// Safe to use from several threads.
class Access {
 public:
  /// `launch` has the machine's own environment, with the settings that the clouds' tools read.
  void configure(Launch launch);
  void lend(const std::string& scheme, Strings keys);
  /// It changes with either of those.
  uint64_t version() const;

  bool knows(const std::string& url, bool writes) const;
  /// The first time, it finds a way that works. Blocks. Throws Error, which is `no_keys` unless `lend` has
  /// been called for the scheme.
  Bucket open(const std::string& url, bool writes, const Rclone::Watch& watch);

 private:
  enum class Way : uint8_t { lent, own, anonymous };
  std::vector<Way> list_ways(const std::string& scheme, bool writes) const;
  Launch launch_for(const std::string& scheme, Way way) const;

  mutable std::mutex mutex_;
  Launch launch_;
  std::map<std::string, Strings> lent_;
  std::map<std::pair<std::string, bool>, Way> chosen_;
  uint64_t version_ = 0;
};

}  // namespace tpurun::bucket
