// The keys on record for a host. libssh2's own reader knows neither patterns nor markers.
#pragma once

#include <string>
#include <vector>

#include "base/text.h"

namespace tpurun {

struct KnownKeys {
  Strings trusted, revoked;  ///< Public keys as they travel.
  std::string file;          ///< Where the first trusted one stands.
  bool has_authority = false;
};

/// Adds what `text`, the content of `file`, says of `name`.
void find_known_keys(std::string_view text, const std::string& file, const std::string& name,
                     KnownKeys& keys);

/// Appends a line as ssh would. Like ssh, it carries on if the file cannot be written.
void remember_host_key(const std::string& file, const std::string& name, std::string_view key, bool hashed);

}  // namespace tpurun
