#include "launcher/transport/access.h"

#include <netdb.h>

#include <array>
#include <cstring>

#include <filesystem>

namespace tpurun {
namespace {

using Kind = Transport::Kind;

std::vector<Endpoint> look_up(const std::string& name, int port) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  std::vector<Endpoint> endpoints;
  if (getaddrinfo(name.c_str(), std::to_string(port).c_str(), &hints, &list) != 0) return endpoints;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    Endpoint& endpoint = endpoints.emplace_back();
    std::memcpy(&endpoint.storage, entry->ai_addr, entry->ai_addrlen);
    endpoint.size = entry->ai_addrlen;
  }
  freeaddrinfo(list);
  return endpoints;
}

bool is_this_machine(const std::string& name, const std::vector<Endpoint>& endpoints) {
  std::array<char, 256> own_name{};
  gethostname(own_name.data(), own_name.size() - 1);
  if (endpoints.empty()) return lower(name) == lower(own_name.data()) || lower(name) == "localhost";
  static const std::vector<InterfaceAddress> kOwn = interface_addresses();
  const std::string address = endpoints.front().address();
  return is_loopback(address) || has(kOwn, address, &InterfaceAddress::address);
}

/// In a file, since that is how OpenSSH takes them.
void record_published_keys(const CloudLogin& cloud) {
  if (cloud.known_hosts_files.empty()) return;
  const std::string& file = cloud.known_hosts_files[0];
  make_folders(std::filesystem::path(file).parent_path());
  KnownKeys known;
  find_known_keys(file_text(file), file, cloud.host_key_alias, known);
  for (const std::string& line : cloud.host_keys) {
    const std::string key = base64_decode(line.substr(line.find(' ') + 1));
    if (!key.empty() && !has(known.trusted, key)) remember_host_key(file, cloud.host_key_alias, key, false);
  }
}

void find_keys(Access& access) {
  for (const std::string& path : access.ssh.identity_files) {
    const auto text = read_file(path);
    if (!text) continue;
    if (libssh2_supports(private_key_type(*text))) {
      access.key_files.push_back(path);
    } else {
      access.has_other_keys = true;
    }
    if (read_file(path + "-cert.pub")) access.ssh.needs_openssh = "a certificate";
  }
  if (access.has_other_keys && access.key_files.empty() &&
      (access.key_file_first || access.ssh.identities_only)) {
    access.ssh.needs_openssh = "this kind of key";
  }
  if (access.ssh.host_keys == HostKeys::off) return;
  for (const std::string& path : access.ssh.known_hosts_files) {
    find_known_keys(file_text(path), path, access.ssh.known_as, access.known);
  }
  const Strings& trusted = access.known.trusted;
  const bool readable = any_of(trusted, [](auto& key) { return libssh2_supports(key_type(key)); });
  if (access.known.has_authority || (!trusted.empty() && !readable))
    access.ssh.needs_openssh = "this kind of host key";
}

}  // namespace

std::variant<Access, Failure> find_access(const Host& host, Kind wanted, SshConfiguration& configuration,
                                          Duration timeout) {
  if (wanted == Kind::local || wanted == Kind::command || wanted == Kind::srun || wanted == Kind::pods)
    return Access{wanted};
  record_published_keys(host.login.cloud);
  auto settings = configuration.settings_for(host, wanted == Kind::openssh, timeout);
  if (const auto* failure = std::get_if<Failure>(&settings)) return *failure;
  Access access{Kind::openssh, std::get<SshSettings>(std::move(settings)), ssh_command_for(host)};
  if (wanted == Kind::openssh) return access;

  const SshSettings& ssh = access.ssh;
  if (!ssh.proxied) {
    access.endpoints = look_up(ssh.hostname, ssh.port);
    const bool plain = !host.login.port && ssh.port == 22 && ssh.user == configuration.local_user();
    if (wanted == Kind::automatic && plain && is_this_machine(ssh.hostname, access.endpoints))
      return Access{Kind::local};
    if (access.endpoints.empty()) return unknown_name();
  }
  access.key_file_first = !host.login.key_file.empty();
  if (ssh.needs_openssh.empty()) find_keys(access);
  if (ssh.needs_openssh.empty()) {
    access.kind = Kind::libssh2;
    return access;
  }
  if (wanted == Kind::automatic) return find_access(host, Kind::openssh, configuration, timeout);
  return Failure{Problem::transport, "libssh2 cannot log in with " + ssh.needs_openssh,
                 "use `transport: auto`"};
}

}  // namespace tpurun
