#include "launcher/agent/prepare/container.h"

#include <sys/sysinfo.h>

#include <filesystem>

#include "launcher/agent/prepare/machine.h"
#include "launcher/agent/watch/accelerators.h"

namespace tpurun::agent {
namespace {

namespace fs = std::filesystem;

class Flags {
 public:
  explicit Flags(const Strings& users_own) : users_own_(users_own) {}

  void add(const char* flag, std::string value) { append(words, {flag, std::move(value)}); }
  bool user_gives(const std::string& flag, std::string_view value = {}) const {
    for (size_t i = 0; i < users_own_.size(); ++i) {
      const std::string given = users_own_[i] == flag
                                    ? flag + "=" + (i + 1 < users_own_.size() ? users_own_[i + 1] : "")
                                    : users_own_[i];
      if (given.starts_with(flag + "=" + std::string(value))) return true;
    }
    return false;
  }

  Strings words;

 private:
  const Strings& users_own_;
};

/// Unlike --volume, this is a line of CSV, and so takes any name.
void mount(Flags& flags, const std::string& source, const std::string& target) {
  const auto field = [](const std::string& text) { return '"' + replace_all(text, "\"", "\"\"") + '"'; };
  flags.add("--mount", "type=bind," + field("source=" + source) + "," + field("target=" + target));
}

/// Everything keeps its path. The home is one of its own, so that the host's ~/.local does not mix with the
/// image's packages, and it lasts, so that caches do.
void add_folders(Flags& flags, const ContainerWish& wish, const fs::path& cache) {
  const std::string home = environment_value("HOME");
  const fs::path workdir = find_work_folder(wish.workdir, home);
  const fs::path own_home = cache / "container-home";
  std::error_code ignored;

  std::vector<fs::path> shared{cache};
  if (workdir != "/" && fs::is_directory(workdir, ignored)) shared.push_back(workdir);

  if (home.size() > 1 && !fs::equivalent(workdir, home, ignored)) {
    make_folders(own_home);
    mount(flags, own_home, home);
  }
  for (const fs::path& folder : shared) {
    if (folder.string().starts_with(home + "/")) make_folders(own_home / folder.lexically_relative(home));
    mount(flags, folder, folder);
  }
  flags.add("--env", "HOME=" + home);
}

void add_user(Flags& flags, bool is_rootless) {
  // An image seldom knows the user, and Python then fails to tell its name.
  if (const std::string user = environment_value("USER"); !user.empty()) flags.add("--env", "USER=" + user);
  if (is_rootless) return flags.add("--user", "0:0");  // That is the user, seen from outside.
  flags.add("--user", std::to_string(getuid()) + ":" + std::to_string(getgid()));
  std::vector<gid_t> groups(static_cast<size_t>(std::max(getgroups(0, nullptr), 0)));
  groups.resize(static_cast<size_t>(std::max(getgroups(static_cast<int>(groups.size()), groups.data()), 0)));
  for (const gid_t group : groups) flags.add("--group-add", std::to_string(group));
}

/// Docker's daemon is outside a Slurm step, and so is not held to the step's GPUs.
void add_gpus(Flags& flags, bool is_podman) {
  const std::string allotted = environment_value("SLURM_STEP_GPUS");
  if (!is_podman) return flags.add("--gpus", allotted.empty() ? "all" : "\"device=" + allotted + "\"");
  const std::string wanted = allotted.empty() ? "all" : allotted;
  for (const std::string_view gpu : split(wanted, ','))
    flags.add("--device", std::string("nvidia.com/gpu=").append(gpu));
}

void add_devices(Flags& flags, bool is_podman, bool is_rootless) {
  const bool has_own_gpus = flags.user_gives("--gpus") || flags.user_gives("--runtime", "nvidia") ||
                            flags.user_gives("--device", "nvidia") ||
                            flags.user_gives("--device", "/dev/nvidia");
  if (!accelerators().gpu_files.empty() && !accelerators().has_amd && !has_own_gpus)
    add_gpus(flags, is_podman);
  // Google's manuals ask for it: libtpu reads the chips' PCI resources too.
  if (accelerators().chips > 0 && !flags.user_gives("--privileged")) flags.words.emplace_back("--privileged");
  Strings devices = accelerators().tpu_files;
  for (const char* pattern : {"/dev/vfio/vfio", "/dev/kfd", "/dev/dri/renderD*", "/dev/infiniband/uverbs*",
                              "/dev/infiniband/rdma_cm"}) {
    for (std::string& path : expand_glob(pattern)) devices.push_back(std::move(path));
  }
  for (const std::string& path : devices) flags.add("--device", path);
  // They all pin memory. Without root, the limit stays the user's.
  if (!is_rootless && (!devices.empty() || !accelerators().empty())) flags.add("--ulimit", "memlock=-1");
}

}  // namespace

Strings container_flags(const ContainerWish& wish, const std::string& agent_path, bool is_podman) {
  const bool is_rootless = is_podman && !wish.container.sudo && getuid() != 0;
  Flags flags(wish.container.arguments);
  if (!flags.user_gives("--network") && !flags.user_gives("--net")) flags.add("--network", "host");
  if (!flags.user_gives("--uts") && !flags.user_gives("--hostname")) flags.add("--uts", "host");
  flags.add("--security-opt", "label=disable");
  // Podman's default of 2,048 counts threads.
  if (is_podman && !flags.user_gives("--cgroups") && !flags.user_gives("--pids-limit"))
    flags.add("--pids-limit", "0");
  if (struct sysinfo machine{};
      !flags.user_gives("--ipc") && !flags.user_gives("--shm-size") && sysinfo(&machine) == 0)
    flags.add("--shm-size", std::to_string(machine.totalram / 2 * machine.mem_unit));
  add_user(flags, is_rootless);
  add_devices(flags, is_podman, is_rootless);
  add_folders(flags, wish, fs::path(agent_path).parent_path().parent_path());
  return std::move(flags.words);
}

}  // namespace tpurun::agent
