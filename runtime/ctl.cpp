#include "runtime/ctl.h"

#include <unistd.h>

#include "runtime/rendezvous/store.h"
#include "runtime/wire.h"

namespace tpurun {
namespace {

constexpr const char* kUsage =
    "usage: tpurun-ctl barrier            wait until every worker has come here\n"
    "       tpurun-ctl put KEY VALUE      give a key its value; - reads that from stdin\n"
    "       tpurun-ctl get KEY            wait until the key has a value, and print it\n"
    "       tpurun-ctl heartbeat [STEP]   this worker is making progress\n"
    "       tpurun-ctl done               the calling script's work is complete\n";

std::string value_of(const std::string& argument) {
  if (argument != "-") return argument;
  if (auto input = read_all(STDIN_FILENO, wire::kLargestValue)) return std::move(*input);
  throw std::runtime_error(errno == EFBIG ? "a value can have at most 1 MiB"
                                          : "cannot read stdin: " + error_text(errno));
}

/// Whether the arguments were understood.
bool obey(const Strings& arguments) {
  const std::string verb = arguments.empty() ? "" : arguments[0];
  if (verb == "barrier" && arguments.size() == 1) {
    rendezvous::barrier();
  } else if (verb == "put" && arguments.size() == 3) {
    rendezvous::put(arguments[1], value_of(arguments[2]));
  } else if (verb == "get" && arguments.size() == 2) {
    const std::string value = rendezvous::get(arguments[1]);
    if (!write_all(STDOUT_FILENO, value + (isatty(STDOUT_FILENO) == 1 ? "\n" : "")))
      throw_errno("cannot write to stdout");
  } else if (verb == "done" && arguments.size() == 1) {
    if (!rendezvous::tell("done caller", true)) throw rendezvous::unreachable();
  } else if (verb == "heartbeat" && arguments.size() <= 2) {
    if (!rendezvous::tell(join(arguments, " "))) throw rendezvous::unreachable();
  } else {
    return false;
  }
  return true;
}

}  // namespace

int run_ctl(const Strings& arguments) {
  try {
    if (obey(arguments)) return 0;
    const bool asked = arguments == Strings{"--help"} || arguments == Strings{"-h"};
    write_all(asked ? STDOUT_FILENO : STDERR_FILENO, kUsage);
    return asked ? 0 : 2;
  } catch (const std::exception& error) {
    write_all(STDERR_FILENO, std::string("tpurun-ctl: ") + error.what() + "\n");
    return 1;
  }
}

}  // namespace tpurun
