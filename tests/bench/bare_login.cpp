// The floor of a launch: a thread for each address logs in with libssh2 and runs `true`. It checks no host
// key.
//   bare-login USER KEY_FILE ADDRESS...
#include <fcntl.h>
#include <libssh2.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <array>
#include <atomic>
#include <thread>

#include "base/network.h"

namespace {

bool run_true(const char* user, const char* key_file, const char* address) {
  const tpurun::Endpoint endpoint = tpurun::Endpoint::parse(address, 22).value_or(tpurun::Endpoint{});
  const tpurun::Fd socket(::socket(AF_INET, SOCK_STREAM, 0));
  const int on = 1;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  LIBSSH2_SESSION* session = libssh2_session_init();
  libssh2_session_method_pref(session, LIBSSH2_METHOD_HOSTKEY, "ssh-ed25519");
  if (connect(socket.get(), endpoint.get(), endpoint.size) != 0 ||
      libssh2_session_handshake(session, socket.get()) != 0 ||
      libssh2_userauth_publickey_fromfile(session, user, nullptr, key_file, "") != 0)
    return false;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_QUICKACK, &on, sizeof on);
  LIBSSH2_CHANNEL* channel = libssh2_channel_open_session(session);
  if (channel == nullptr || libssh2_channel_exec(channel, "true") != 0) return false;
  std::array<char, 256> output{};
  return libssh2_channel_read(channel, output.data(), output.size()) == 0 &&
         libssh2_channel_close(channel) == 0 && libssh2_channel_get_exit_status(channel) == 0;
}

}  // namespace

int main(int argc, char** argv) {
  libssh2_init(0);
  std::atomic<bool> failed = false;
  std::vector<std::thread> threads;
  for (int i = 3; i < argc; ++i) {
    threads.emplace_back([&, i] {
      if (!run_true(argv[1], argv[2], argv[i])) failed = true;
    });
  }
  for (std::thread& thread : threads) thread.join();
  return failed ? 1 : 0;
}
