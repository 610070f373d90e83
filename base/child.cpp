#include "base/child.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/interruption.h"
#include "base/process.h"

namespace tpurun {

Child::Child(const Strings& arguments, bool may_prompt, Strings environment) : may_prompt_(may_prompt) {
  Pipe input = make_pipe();
  Pipe output = make_pipe();
  Pipe errors = make_pipe();

  if (!may_prompt) environment.insert(environment.begin(), "SSH_ASKPASS_REQUIRE=never");
  const std::vector<char*> argv = c_strings(arguments);
  const std::vector<char*> envp = c_strings(environment);
  const std::string complaint = arguments.at(0) + ": command not found\n";
  const pid_t parent = getpid();

  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);  // The child must not run tpurun's handlers.
  pid_ = fork();
  if (pid_ == 0) {
    if (!may_prompt) setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    reset_signals();
    if (may_prompt) std::signal(SIGINT, SIG_IGN);  // The link is needed to stop the job in order.
    dup2(input.read.get(), STDIN_FILENO);
    dup2(output.write.get(), STDOUT_FILENO);
    dup2(errors.write.get(), STDERR_FILENO);
    execvpe(argv[0], argv.data(), envp.data());
    write_all(STDERR_FILENO, complaint);
    _exit(127);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (pid_ < 0) throw_errno("cannot start " + arguments[0]);
  in = std::move(input.write);
  out = std::move(output.read);
  err = std::move(errors.read);
}

Child::~Child() {
  // It is not reaped before this, so its pid and its group cannot have gone to another process.
  if (may_prompt_) {
    kill(pid_, SIGTERM);  // This lets ssh turn the terminal's echo back on.
    for (int i = 0; i < 200 && !exit_code(); ++i) poll(nullptr, 0, 1);
  }
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);
  for (int i = 0; i < 500 && waitpid(pid_, nullptr, WNOHANG) == 0; ++i) usleep(200);
}

std::optional<int> Child::exit_code() const {
  siginfo_t info{};
  if (waitid(P_PID, static_cast<id_t>(pid_), &info, WEXITED | WNOHANG | WNOWAIT) != 0) return 1;
  if (info.si_pid == 0) return std::nullopt;
  return info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
}

bool Child::read_output(Duration timeout, const std::function<void(std::string_view, bool)>& take) {
  std::array<pollfd, 2> pipes{{{out.get(), POLLIN, 0}, {err.get(), POLLIN, 0}}};
  // With both closed, its exit is near and nothing would tell of it.
  const Duration wait = out || err ? timeout : std::min(timeout, 1ms);
  if (poll(pipes.data(), pipes.size(), static_cast<int>(wait.count())) == 0) return false;
  for (const bool is_stderr : {false, true}) {
    const pollfd& pipe = is_stderr ? pipes[1] : pipes[0];
    std::array<char, 65536> buffer;
    const ssize_t count = pipe.revents != 0 ? read(pipe.fd, buffer.data(), buffer.size()) : -1;
    if (count == 0) (is_stderr ? err : out).reset();
    if (count > 0) take({buffer.data(), static_cast<size_t>(count)}, is_stderr);
  }
  return true;
}

std::optional<Finished> run_to_end(const Strings& arguments, Duration timeout) try {
  Child child(arguments, false);
  child.in.reset();
  Finished finished;
  const auto keep = [&](std::string_view bytes, bool is_stderr) {
    (is_stderr ? finished.err : finished.out) += bytes;
  };
  for (const Time deadline = monotonic_now() + timeout;
       monotonic_now() < deadline && noted_stop_signal() == 0;) {
    const std::optional<int> code = child.exit_code();
    if (child.read_output(code ? 0ms : 20ms, keep) || !code) continue;
    finished.exit_code = *code;
    return finished;
  }
  return std::nullopt;
} catch (const std::system_error& error) {
  return Finished{126, "", error.what()};
}

std::optional<std::string> output_of(const Strings& arguments, Duration timeout) {
  const std::optional<Finished> finished = run_to_end(arguments, timeout);
  return finished && finished->exit_code == 0 ? std::optional(finished->out) : std::nullopt;
}

bool can_prompt() { return isatty(STDERR_FILENO) == 1 && tcgetpgrp(STDIN_FILENO) == getpgrp(); }

}  // namespace tpurun
