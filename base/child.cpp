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

Child::Child(const Strings& arguments, bool may_prompt) : may_prompt_(may_prompt) {
  Pipe input = make_pipe();
  Pipe output = make_pipe();
  Pipe errors = make_pipe();
  Strings environment = current_environment();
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

std::optional<Finished> run_to_end(const Strings& arguments, Duration patience) {
  Child child(arguments, false);
  child.in.reset();
  Finished finished;
  std::array<pollfd, 2> pipes{{{child.out.get(), POLLIN, 0}, {child.err.get(), POLLIN, 0}}};
  for (const Time deadline = monotonic_now() + patience;
       monotonic_now() < deadline && noted_stop_signal() == 0;) {
    const std::optional<int> code = child.exit_code();
    const bool open = pipes[0].fd >= 0 || pipes[1].fd >= 0;
    if (!open && !code) usleep(100);
    if (poll(pipes.data(), pipes.size(), open && !code ? 20 : 0) == 0 && code) {
      finished.exit_code = *code;
      return finished;
    }
    for (pollfd& pipe : pipes) {
      if (pipe.revents == 0) continue;
      std::array<char, 8192> buffer;
      const ssize_t count = read(pipe.fd, buffer.data(), buffer.size());
      if (count == 0) pipe.fd = -1;
      if (count > 0)
        (&pipe == pipes.data() ? finished.out : finished.err)
            .append(buffer.data(), static_cast<size_t>(count));
    }
  }
  return std::nullopt;
}

bool can_prompt() { return isatty(STDERR_FILENO) == 1 && tcgetpgrp(STDIN_FILENO) == getpgrp(); }

}  // namespace tpurun
