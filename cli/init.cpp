// tpurun init
#include <fcntl.h>
#include <fmt/core.h>

#include "cli/commands.h"
#include "launcher/record/run_directory.h"

namespace tpurun {
namespace {

constexpr const char* kStarter = R"yaml(# Run it with `tpurun {0}`. As it stands, it runs on this machine.
command: echo "rank $TPURUN_RANK of $TPURUN_WORLD_SIZE on $HOSTNAME"   # python train.py

# nodes: [gpu1, gpu2, "cpu[01-02]"]   # Hosts that ssh can reach. Or a Cloud TPU, as in  tpu: my-pod
# procs_per_node: 2                   # Or gpus, or chips.

# sync: .                             # Copied to ~/tpurun/NAME on each host, honouring .gitignore.
# setup: python3 -m venv ~/venv && ~/venv/bin/pip install -r requirements.txt
# activate: source ~/venv/bin/activate
# outputs: [out/model.bin]            # They must be written, and are fetched.

# restart: {{max: 3}}
# timeouts: {{job: 12h}}
)yaml";

}  // namespace

int init_command(const std::string& path) {
  const Fd file(path == "-" ? dup(STDOUT_FILENO)
                            : open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file ||
      !write_all(file.get(), fmt::format(kStarter, path == "-" ? "fit.yaml" : printable(shell_quote(path)))))
    throw UsageError(fmt::format("cannot create {}: {}", path, error_text(errno)));
  if (path != "-") fmt::print(stderr, "tpurun: wrote {0}; run it with `tpurun {0}`\n", shell_quote(path));
  return 0;
}

}  // namespace tpurun
