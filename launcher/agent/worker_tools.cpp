#include "launcher/agent/worker_tools.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "runtime/python_files.h"

namespace tpurun::agent {
namespace {

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

}  // namespace

void unpack_worker_tools(const std::string& agent_path) {
  const std::string root = folder_of(agent_path);
  for (const char* folder : {"/bin", "/python"}) mkdir((root + folder).c_str(), 0700);
  [[maybe_unused]] const int linked = symlink("../tpurun-agent", (root + "/bin/tpurun-ctl").c_str());
  for (const auto& [name, text] : python_files()) {
    const std::string path = std::string(root).append("/python/").append(name);
    if (access(path.c_str(), F_OK) == 0) continue;
    mkdir(folder_of(path).c_str(), 0700);
    replace_file(path, text, 0600);
  }
}

std::string python_folder(const std::string& agent_path) { return folder_of(agent_path) + "/python"; }

void add_worker_tools(const std::string& agent_path, Environment& environment) {
  if (environment.get("PATH").empty()) environment.set("PATH", "/usr/local/bin:/usr/bin:/bin");
  environment.set("PATH", environment.get("PATH") + ":" + folder_of(agent_path) + "/bin");
  environment.prepend("PYTHONPATH", python_folder(agent_path));
}

}  // namespace tpurun::agent
