// What kind of key a file or a blob holds, and so whether this libssh2 can log in with it.
#pragma once

#include <string>
#include <string_view>

namespace tpurun {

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

}  // namespace tpurun
