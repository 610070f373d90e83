#include "launcher/transport/known_hosts.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <openssl/hmac.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "base/file.h"
#include "launcher/transport/ssh_config_scan.h"
#include "launcher/transport/ssh_keys.h"

namespace tpurun {
namespace {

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
  const auto patterns = split(field, ',');
  return matches_ssh_patterns({patterns.begin(), patterns.end()}, name);
}

}  // namespace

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
