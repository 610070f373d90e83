#include "launcher/agent/pmi/host.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>

namespace tpurun::agent {

MpiHost::MpiHost() {
  world_.on_init = [this] { mkdir(folder_.c_str(), 0700); };
}

MpiHost::~MpiHost() {
  std::error_code ignored;
  if (world_.size > 0) std::filesystem::remove_all(folder_, ignored);
}

PmiSockets MpiHost::admit(const Variables& variables, const std::string& library_folder, int fd,
                          Strings& environment) {
  const auto mapping = std::ranges::find(variables, "TPURUN_PMI_MAPPING", &Variable::name);
  const auto size = std::ranges::find(variables, "PMI_SIZE", &Variable::name);
  if (mapping == variables.end() || size == variables.end()) return {};
  world_.size = static_cast<int>(parse_integer(size->value).value_or(1));
  world_.values["PMI_process_mapping"] = mapping->value;

  std::array<int, 2> ends{};
  const int on = 1;
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_errno("cannot make a socket");
  PmiSockets sockets{Fd(ends[0]), Fd(ends[1])};
  setsockopt(ends[0], SOL_SOCKET, SO_PASSCRED, &on, sizeof on);
  set_nonblocking(ends[0]);

  const auto is = [](std::string name) {
    return [prefix = std::move(name) + "="](const std::string& entry) { return entry.starts_with(prefix); };
  };
  for (const auto& [name, value] : {std::pair("PMI_FD", std::to_string(fd)),
                                    {"FLUX_PMI_LIBRARY_PATH", library_folder + "/libtpurun-pmi.so"}}) {
    std::erase_if(environment, is(name));
    environment.push_back(std::string(name).append("=").append(value));
  }
  // Ranks of Open MPI that are killed leave their shared memory behind.
  for (const char* name : {"OMPI_MCA_btl_vader_backing_directory", "OMPI_MCA_orte_tmpdir_base"}) {
    if (std::ranges::none_of(environment, is(name)))
      environment.push_back(std::string(name).append("=").append(folder_));
  }
  return sockets;
}

}  // namespace tpurun::agent
