// The process itself: what it inherits, and what an error that ends it looks like.
#include <fcntl.h>

#include <csignal>
#include <system_error>

#include "base/interruption.h"
#include "base/process.h"
#include "cli/commands.h"
#include "launcher/record/run_directory.h"
#include "resolver/spec/resolve.h"

namespace tpurun {
namespace {

/// Undoes what the parent may have left, and makes a closed pipe or a file size limit an error like any
/// other.
void prepare_process() {
  std::signal(SIGCHLD, SIG_DFL);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  raise_descriptor_limit(262144);
}

/// A closed stdout must not make the next file that is opened the console.
void fill_standard_descriptors() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

}  // namespace
}  // namespace tpurun

int main(int argc, char** argv) {
  using namespace tpurun;
  fill_standard_descriptors();
  prepare_process();
  try {
    return obey_command_line({argv + 1, argv + argc});
  } catch (const Interrupted&) {
    return 128 + noted_stop_signal();
  } catch (const TpuError& error) {
    write_all(STDERR_FILENO, std::string("tpurun: error: ") + error.what() +
                                 (error.hint.empty() ? "" : "\n  help: " + error.hint) + "\n");
    return error.kind == Problem::spec ? exit_status::kUsage : exit_status::kNotStarted;
  } catch (const std::exception& error) {
    if (const auto* failure = dynamic_cast<const std::system_error*>(&error);
        failure != nullptr && failure->code().value() == EPIPE)
      return 128 + SIGPIPE;
    write_all(STDERR_FILENO, std::string("tpurun: error: ") + error.what() + "\n");
    return dynamic_cast<const UsageError*>(&error) != nullptr ? exit_status::kUsage
                                                              : exit_status::kNotStarted;
  }
}
