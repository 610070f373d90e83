#include "launcher/transport/libssh2_login.h"

#include <array>
#include <span>

#include "base/child.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace tpurun {
namespace {

using Progress = Libssh2Login::Progress;

LIBSSH2_SESSION* new_session() {
  [[maybe_unused]] static const int kInitialised = libssh2_init(0);
  LIBSSH2_SESSION* session = libssh2_session_init();
  if (session == nullptr) throw std::bad_alloc();
  libssh2_session_set_blocking(session, 0);
  return session;
}

/// Those of `preferred` that ssh's configuration allows and libssh2 has. It would drop the others by itself,
/// but 1.10 does that with a memcpy whose ranges overlap.
std::string usable(LIBSSH2_SESSION* session, int method, Strings preferred, const std::string& configured) {
  const char** names = nullptr;
  const int count = libssh2_session_supported_algs(session, method, &names);
  const std::span supported(names, static_cast<size_t>(std::max(count, 0)));
  const auto listed = split(configured, ',');
  std::erase_if(preferred, [&](const std::string& name) {
    return std::count(supported.begin(), supported.end(), name) == 0 ||
           (!configured.empty() && !has(listed, name));
  });
  if (count > 0) libssh2_free(session, static_cast<void*>(names));
  return join(preferred, ",");
}

/// libssh2 would ask for an ECDSA key, even where only the Ed25519 one is on record.
Strings host_key_algorithms(const KnownKeys& known) {
  Strings algorithms;
  for (const char* name : {"ssh-ed25519", "ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521",
                           "rsa-sha2-512", "rsa-sha2-256"}) {
    const std::string type = std::string_view(name).starts_with("rsa") ? "ssh-rsa" : name;
    if (known.trusted.empty() || has(known.trusted, type, key_type)) algorithms.emplace_back(name);
  }
  return algorithms;
}

/// libssh2 1.10 has no GCM, so the MAC is most of what a byte costs. SHA-512 is a third cheaper than SHA-256,
/// unless the processor has instructions for that.
Strings mac_algorithms() {
  Strings algorithms{"hmac-sha2-256-etm@openssh.com", "hmac-sha2-256", "hmac-sha2-512"};
#ifdef __x86_64__
  static const bool kHasSha = [] {
    std::array<unsigned, 4> registers{};
    auto& [a, b, c, d] = registers;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (b & bit_SHA) != 0;
  }();
  if (!kHasSha) std::ranges::reverse(algorithms);
#endif
  return algorithms;
}

Failure leave_to_openssh(const std::string& reason) {
  return {Problem::transport, reason, "use `transport: auto`", Failure::Next::use_openssh};
}

}  // namespace

Libssh2Login::Libssh2Login(Fd socket, std::shared_ptr<Access> access)
    : socket_(std::move(socket)),
      access_(std::move(access)),
      session_(new_session()),
      has_other_keys_(access_->has_other_keys) {}

Libssh2Login::~Libssh2Login() {
  if (agent_ != nullptr) libssh2_agent_free(agent_);
  shutdown(socket_.get(), SHUT_RDWR);  // Otherwise libssh2 would wait for the server to close the channel.
  libssh2_session_free(session_);
}

bool Libssh2Login::waits_to_write() const {
  return (libssh2_session_block_directions(session_) & LIBSSH2_SESSION_BLOCK_OUTBOUND) != 0;
}

Progress Libssh2Login::advance() {
  switch (step_) {
    case Step::choose_algorithms:
      return choose_algorithms();
    case Step::handshake:
      return handshake();
    case Step::agent:
      return try_agent();
    case Step::key_files:
      return try_key_files();
    case Step::other_methods:
      return try_other_methods();
    case Step::open_channel:
      channel_ = libssh2_channel_open_session(session_);
      if (channel_ != nullptr) return go_to(Step::execute);
      break;
    case Step::execute:
      if (libssh2_channel_process_startup(channel_, "exec", 4, "sh", 2) == 0) return Progress::done;
      break;
  }
  if (libssh2_session_last_errno(session_) == LIBSSH2_ERROR_EAGAIN) return Progress::wait;
  return fail({Problem::no_agent, "the server would not run a command: " + last_error(),
               "try `" + access_->ssh_command + " true`"});
}

Progress Libssh2Login::choose_algorithms() {
  const SshSettings& ssh = access_->ssh;
  const std::string exchanges = usable(
      session_, LIBSSH2_METHOD_KEX,
      {"curve25519-sha256", "curve25519-sha256@libssh.org", "ecdh-sha2-nistp256", "ecdh-sha2-nistp384"},
      ssh.key_exchanges);
  const std::string ciphers =
      usable(session_, LIBSSH2_METHOD_CRYPT_CS,
             {"aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes128-ctr", "aes256-ctr"}, ssh.ciphers);
  const std::string macs = usable(session_, LIBSSH2_METHOD_MAC_CS, mac_algorithms(), ssh.macs);
  const auto prefer = [&](int method, const std::string& names) {
    return !names.empty() && libssh2_session_method_pref(session_, method, names.c_str()) == 0;
  };
  // Without ext-info-c, the server does not say that it takes RSA keys with SHA-2.
  const bool agreeable =
      !exchanges.empty() && prefer(LIBSSH2_METHOD_KEX, exchanges + ",ext-info-c") &&
      prefer(LIBSSH2_METHOD_HOSTKEY, usable(session_, LIBSSH2_METHOD_HOSTKEY,
                                            host_key_algorithms(access_->known), ssh.host_key_algorithms)) &&
      prefer(LIBSSH2_METHOD_CRYPT_CS, ciphers) && prefer(LIBSSH2_METHOD_CRYPT_SC, ciphers) &&
      prefer(LIBSSH2_METHOD_MAC_CS, macs) && prefer(LIBSSH2_METHOD_MAC_SC, macs);
  return agreeable ? go_to(Step::handshake)
                   : fail(leave_to_openssh("libssh2 has none of the configured algorithms"));
}

Progress Libssh2Login::handshake() {
  const int result = libssh2_session_handshake(session_, socket_.get());
  if (result == LIBSSH2_ERROR_EAGAIN) return Progress::wait;
  if (result == 0) return check_host_key();
  if (libssh2_session_banner_get(session_) == nullptr) return fail(dropped_early());
  return fail(leave_to_openssh("libssh2 could not agree with the server: " + last_error()));
}

Progress Libssh2Login::check_host_key() {
  size_t size = 0;
  int type = 0;
  const char* bytes = libssh2_session_hostkey(session_, &size, &type);
  const std::string key(bytes, size);
  KnownKeys& known = access_->known;
  const SshSettings& ssh = access_->ssh;
  if (has(known.revoked, key)) return fail({Problem::host_key_changed, "the host key has been revoked"});
  if (ssh.host_keys != HostKeys::off && !has(known.trusted, key)) {
    if (!known.trusted.empty()) return fail(host_key_changed(ssh.known_as, known.file));
    if (ssh.host_keys == HostKeys::strict) return fail(host_key_unknown(access_->ssh_command));
    known.file = ssh.known_hosts_files.empty() ? "/dev/null" : ssh.known_hosts_files[0];
    known.trusted.push_back(key);
    remember_host_key(known.file, ssh.known_as, key, ssh.hash_known_hosts);
  }
  agent_tried_ = ssh.identities_only || environment_value("SSH_AUTH_SOCK").empty();
  return go_to(agent_tried_ || access_->key_file_first ? Step::key_files : Step::agent);
}

Progress Libssh2Login::try_agent() {
  if (!std::exchange(agent_tried_, true)) {
    agent_ = libssh2_agent_init(session_);
    if (agent_ == nullptr || libssh2_agent_connect(agent_) != 0 || libssh2_agent_list_identities(agent_) != 0)
      return go_to(Step::key_files);
  }
  if (!agent_key_pending_ && libssh2_agent_get_identity(agent_, &agent_key_, agent_key_) != 0)
    return go_to(Step::key_files);
  if (!libssh2_supports(key_type({reinterpret_cast<const char*>(agent_key_->blob), agent_key_->blob_len}))) {
    has_other_keys_ = true;
    return Progress::again;
  }
  const int result = libssh2_agent_userauth(agent_, access_->ssh.user.c_str(), agent_key_);
  agent_key_pending_ = result == LIBSSH2_ERROR_EAGAIN;
  if (agent_key_pending_) return Progress::wait;
  return result == 0 ? go_to(Step::open_channel) : Progress::again;
}

Progress Libssh2Login::try_key_files() {
  if (key_files_tried_ == access_->key_files.size())
    return go_to(agent_tried_ ? Step::other_methods : Step::agent);
  const std::string& user = access_->ssh.user;
  const int result =
      libssh2_userauth_publickey_fromfile_ex(session_, user.c_str(), static_cast<unsigned>(user.size()),
                                             nullptr, access_->key_files[key_files_tried_].c_str(), "");
  if (result == LIBSSH2_ERROR_EAGAIN) return Progress::wait;
  if (result == 0) return go_to(Step::open_channel);
  if (result == LIBSSH2_ERROR_FILE) has_other_keys_ = true;
  ++key_files_tried_;
  return Progress::again;
}

/// Asking comes last, since it costs a round trip. Some servers let a user in on the question alone.
Progress Libssh2Login::try_other_methods() {
  const std::string& user = access_->ssh.user;
  const char* list = libssh2_userauth_list(session_, user.c_str(), static_cast<unsigned>(user.size()));
  if (libssh2_userauth_authenticated(session_) != 0) return go_to(Step::open_channel);
  if (list == nullptr && libssh2_session_last_errno(session_) == LIBSSH2_ERROR_EAGAIN) return Progress::wait;
  // A server that has hung up saw too many of the agent's keys; ssh would have led with the right one.
  const std::string methods = list != nullptr ? list : "";
  const bool person_could = can_prompt() && (contains(methods, "password") || contains(methods, "keyboard"));
  Failure rejected = key_rejected(user, access_->ssh_command);
  if (has_other_keys_ || person_could || methods.empty() || contains(methods, "gssapi"))
    rejected.next = Failure::Next::use_openssh;
  return fail(rejected);
}

Failure Libssh2Login::timeout_failure() const {
  return {Problem::connect_timeout, "timed out during the SSH login",
          "try `" + access_->ssh_command + " true`"};
}

Progress Libssh2Login::go_to(Step step) {
  step_ = step;
  return Progress::again;
}

Progress Libssh2Login::fail(Failure failure) {
  failure_ = std::move(failure);
  return Progress::failed;
}

std::string Libssh2Login::last_error() const {
  char* message = nullptr;
  libssh2_session_last_error(session_, &message, nullptr, 0);
  return message != nullptr ? lower(message) : "";
}

}  // namespace tpurun
