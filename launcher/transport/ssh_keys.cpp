#include "launcher/transport/ssh_keys.h"

#include <fcntl.h>
#include <libssh2.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <fmt/core.h>
#include <array>

#include "base/file.h"
#include "launcher/transport/ssh_settings.h"

namespace tpurun {
namespace {

const unsigned char* as_bytes(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}
unsigned char* as_bytes(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

/// Removes one length-prefixed string from the front of `bytes`.
std::string_view take_string(std::string_view& bytes) {
  if (bytes.size() < 4) return {};
  size_t length = 0;
  for (const unsigned char byte : bytes.substr(0, 4)) length = (length << 8U) | byte;
  const std::string_view text = bytes.substr(4, length);
  bytes.remove_prefix(4 + text.size());
  return text;
}

std::string hashed_name(std::string_view salt, std::string_view name) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned int size = 0;
  HMAC(EVP_sha1(), salt.data(), static_cast<int>(salt.size()),
       reinterpret_cast<const unsigned char*>(name.data()), name.size(), digest.data(), &size);
  return fmt::format("|1|{}|{}", base64_encode(salt),
                     base64_encode({reinterpret_cast<char*>(digest.data()), size}));
}

bool names_host(std::string_view field, const std::string& name) {
  if (field.starts_with("|1|")) return field == hashed_name(base64_decode(split(field, '|')[2]), name);
  return matches_ssh_patterns(strings_of(split(field, ',')), name);
}

}  // namespace

std::string base64_encode(std::string_view bytes) {
  std::string text(((bytes.size() + 2) / 3 * 4) + 1, '\0');
  text.resize(
      static_cast<size_t>(EVP_EncodeBlock(as_bytes(text), as_bytes(bytes), static_cast<int>(bytes.size()))));
  return text;
}

std::string base64_decode(std::string_view text) {
  std::string bytes(text.size(), '\0');
  const int size = EVP_DecodeBlock(as_bytes(bytes), as_bytes(text), static_cast<int>(text.size()));
  const auto padding = static_cast<int>(text.size() - (text.find_last_not_of('=') + 1));
  bytes.resize(static_cast<size_t>(std::max(size - padding, 0)));
  return bytes;
}

std::string key_type(std::string_view blob) { return std::string(take_string(blob)); }

std::string private_key_type(std::string_view text) {
  if (contains(text, "ENCRYPTED")) return {};
  if (contains(text, "BEGIN RSA PRIVATE KEY")) return "ssh-rsa";
  if (contains(text, "BEGIN EC PRIVATE KEY")) return "ecdsa-sha2";
  std::string body;
  for (const std::string_view line : split(text, '\n')) {
    if (!line.starts_with('-')) body += trim(line);
  }
  constexpr std::string_view kMagic{"openssh-key-v1\0", 15};
  const std::string decoded = base64_decode(body);
  if (!decoded.starts_with(kMagic)) return {};
  std::string_view rest = std::string_view(decoded).substr(kMagic.size());
  if (take_string(rest) != "none") return {};            // The cipher.
  take_string(rest);                                     // The key derivation,
  take_string(rest);                                     // and its options.
  rest.remove_prefix(std::min<size_t>(4, rest.size()));  // The number of keys.
  return key_type(take_string(rest));
}

bool libssh2_supports(std::string_view key_type) {
  if (key_type == "ssh-rsa") return libssh2_version(0x010b00) != nullptr;
  return key_type == "ssh-ed25519" || (key_type.starts_with("ecdsa-sha2") && !contains(key_type, "cert"));
}

void find_known_keys(std::string_view text, const std::string& file, const std::string& name,
                     KnownKeys& keys) {
  for (const std::string_view line : split(text, '\n')) {
    const auto fields = words(line);
    if (fields.empty() || fields[0].starts_with('#')) continue;
    const size_t first = fields[0].starts_with('@') ? 1 : 0;
    if (fields.size() < first + 3 || !names_host(fields[first], name)) continue;
    std::string key = base64_decode(fields[first + 2]);
    if (fields[0] == "@cert-authority") {
      keys.has_authority = true;
    } else if (fields[0] == "@revoked") {
      keys.revoked.push_back(std::move(key));
    } else if (first == 0 && !key.empty()) {
      if (keys.trusted.empty()) keys.file = file;
      keys.trusted.push_back(std::move(key));
    }
  }
}

void remember_host_key(const std::string& file, const std::string& name, std::string_view key, bool hashed) {
  mkdir(file.substr(0, file.rfind('/')).c_str(), 0700);
  const Fd out(open(file.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600));
  char last = '\n';
  const bool ends_open = pread(out.get(), &last, 1, lseek(out.get(), 0, SEEK_END) - 1) == 1 && last != '\n';
  write_all(out.get(), fmt::format("{}{} {} {}\n", ends_open ? "\n" : "",
                                   hashed ? hashed_name(random_word(20), name) : name, key_type(key),
                                   base64_encode(key)));
}

}  // namespace tpurun
