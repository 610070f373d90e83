// SSH's keys: the user's and the hosts'.
#pragma once

#include "base/text.h"

namespace tpurun {

// What kind of key a file or a blob holds, and so whether this libssh2 can log in with it.

std::string base64_encode(std::string_view bytes);
/// Empty if it is not base64.
std::string base64_decode(std::string_view text);

/// "ssh-ed25519", for a public key as it travels.
std::string key_type(std::string_view blob);

/// The type of the private key in `text`; empty if it is unknown or needs a passphrase.
std::string private_key_type(std::string_view text);

/// libssh2 before 1.11 signs with RSA through SHA-1 only, which OpenSSH has refused since 8.8.
/// The library may be newer than its headers, so this asks at run time.
bool libssh2_supports(std::string_view key_type);

// The keys on record for a host. libssh2's own reader knows neither patterns nor markers.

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
