#include "launcher/agent/prepare/environment.h"

#include <cerrno>

#include "launcher/sync/listing.h"
#include "runtime/worker_files.h"

namespace tpurun::agent {
namespace {

/// These files are compressed, and most jobs never need them.
constexpr std::string_view kSpyFolder = "spy/";

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

bool has_folder(const std::string& path) { return mkdir(path.c_str(), 0700) == 0 || errno == EEXIST; }

}  // namespace

std::string unpack_worker_tools(const std::string& agent_path) {
  const std::string root = folder_of(agent_path);
  std::string error;
  const auto note_error = [&] {
    if (error.empty()) error = error_text(errno).append(" in ").append(folder_of(root));
  };
  for (const auto& [name, bytes] : worker_files()) {
    const std::string path = std::string(root).append("/").append(name);
    if (name.starts_with(kSpyFolder) || exists(path)) continue;
    if (!has_folder(folder_of(folder_of(path))) || !has_folder(folder_of(path)) ||
        !replace_file(path, bytes, 0600))
      note_error();
  }
  for (const auto& [link, target] :
       {std::pair("/bin/tpurun-ctl", "../tpurun-agent"), {"/lib/libtpurun.so", "libtpurun.so.1"}}) {
    const std::string path = root + link;
    if (!has_folder(folder_of(path)) || (symlink(target, path.c_str()) != 0 && errno != EEXIST)) note_error();
  }
  return error;
}

Strings unpack_spy(const std::string& agent_path) {
  const std::string root = folder_of(agent_path) + "/";
  const std::string folder = root + std::string(kSpyFolder);
  for (const auto& [name, bytes] : worker_files()) {
    const std::string path = root + std::string(name);
    if (name.starts_with(kSpyFolder) && !exists(path) && has_folder(folder))
      replace_file(path, sync::decompress(bytes), 0700);
  }
  if (access((folder + "py-spy").c_str(), X_OK) != 0) return {"py-spy"};
  return {"env", "LD_LIBRARY_PATH=" + folder, folder + "py-spy"};
}

std::string python_folder(const std::string& agent_path) { return folder_of(agent_path) + "/python"; }

std::string library_folder(const std::string& agent_path) { return folder_of(agent_path) + "/lib"; }

void keep_hook(const std::string& agent_path, Environment& environment) {
  const std::string library = library_folder(agent_path) + "/libtpurun-path.so";
  if (library.find_first_of(": ") != std::string::npos || access(library.c_str(), R_OK) != 0) return;
  const std::string others = environment.get("LD_PRELOAD");
  environment.set("LD_PRELOAD", others.empty() ? library : others + ":" + library);
  environment.set("TPURUN_HOOK", python_folder(agent_path));
  // A sanitized program would refuse to start behind any other library.
  environment.prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
}

void add_worker_tools(const std::string& agent_path, Environment& environment) {
  if (environment.get("PATH").empty()) environment.set("PATH", "/usr/local/bin:/usr/bin:/bin");
  const std::string root = folder_of(agent_path);
  environment.set("PATH", environment.get("PATH") + ":" + root + "/bin");
  // In front, since the library must be the agent's own.
  environment.prepend("LD_LIBRARY_PATH", root + "/lib");
  environment.prepend("PKG_CONFIG_PATH", root + "/lib/pkgconfig");
  environment.prepend("PYTHONPATH", python_folder(agent_path));
  // There, only an ancestor may read a process, unless that names somebody else.
  if (read_file("/proc/sys/kernel/yama/ptrace_scope") == "1\n")
    environment.set("TPURUN_PTRACER", std::to_string(getpid()));
}

}  // namespace tpurun::agent
