#include "cli/background.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/wait.h>

#include <csignal>

#include "base/interruption.h"
#include "base/process.h"
#include "launcher/record/reading.h"

namespace tpurun {
namespace {

constexpr const char* kConsole = "/run.console";

[[noreturn]] void await_start(const RunDirectory& directory, pid_t child, const Fd& console) {
  for (uint64_t shown = 0;; usleep(5000)) {
    int status = 0;
    const bool has_ended = waitpid(child, &status, WNOHANG) != 0;
    const LaunchedTasks tasks = read_launched_tasks(directory.path());
    const bool has_started =
        tasks.labels.contains(TaskId{0}) || !file_text(directory.path() + run_file::kWait).empty();
    const std::string news = read_at(console.get(), shown, size_of_file(console.get()) - shown);
    shown += news.size();
    write_all(STDERR_FILENO, news);
    if (const int signal = take_stop_signal(); signal != 0 && !has_ended) kill(child, signal);
    if (has_started) {
      fmt::print(stderr,
                 "tpurun: detached; `tpurun attach {}` gives its logs, its outputs and its exit status\n",
                 directory.id());
      _exit(write_all(STDOUT_FILENO, directory.id() + "\n") ? 0 : 1);
    }
    if (has_ended) _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
  }
}

}  // namespace

void go_into_background(const RunDirectory& directory) {
  const std::string path = directory.path() + kConsole;
  const Fd console(open(path.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600));
  const pid_t child = console ? fork() : -1;
  if (child < 0) throw_errno("cannot go into the background");
  if (child > 0) await_start(directory, child, console);
  setsid();
  set_process_name("tpurun-watcher");
  const Fd nowhere(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO}) dup2(nowhere.get(), fd);
  dup2(console.get(), STDERR_FILENO);
}

}  // namespace tpurun
