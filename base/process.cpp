#include "base/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include "base/file.h"

namespace tpurun {

std::vector<char*> c_strings(const Strings& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

Strings current_environment() {
  Strings entries;
  for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
  return entries;
}

void start_daemon(const Strings& command, const std::vector<int>& kept) {
  const std::vector<char*> arguments = c_strings(command);
  std::vector<int> moved = kept;
  // glibc only has closefrom from 2.34 on.
  const auto inherited =
      mapped(list_directory("/proc/self/fd"), [](const std::string& name) { return number_in<int>(name); });
  if (fork() != 0) return;
  setsid();
  reset_signals();
  int next = STDERR_FILENO + 1;
  for (int& fd : moved) fd = fcntl(fd, F_DUPFD_CLOEXEC, next + static_cast<int>(moved.size()));
  // Whoever reads this program's output, or holds another pipe to it, would wait for the daemon.
  const int nowhere = open("/dev/null", O_RDWR);
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(nowhere, fd);
  for (const int fd : moved) dup2(fd, next++);
  for (const int fd : inherited) {
    if (fd >= next) close(fd);
  }
  if (nowhere >= next) close(nowhere);
  execv(arguments[0], arguments.data());
  _exit(1);
}

std::string boot_id() { return file_text("/proc/sys/kernel/random/boot_id"); }

void set_process_name(const char* name) { prctl(PR_SET_NAME, name); }

void reset_signals() {
  // Through the kernel, because the C library refuses its own two signals, which `make` leaves ignored.
  const std::array<uint64_t, 4> default_action{};
  for (int number = 1; number < NSIG; ++number) {
    syscall(SYS_rt_sigaction, number, default_action.data(), nullptr, sizeof(uint64_t));
  }
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
}

void raise_descriptor_limit(size_t wanted) {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, wanted));
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace tpurun
