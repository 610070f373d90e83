// What a host gives to its MPI ranks: a socket for each, their shared values, and a folder that goes with the
// run.
#pragma once

#include <string>

#include "base/file.h"
#include "launcher/agent/pmi/dialogue.h"

namespace tpurun::agent {

struct PmiSockets {
  Fd agents, workers;
};

class MpiHost {
 public:
  MpiHost();
  ~MpiHost();
  MpiHost(const MpiHost&) = delete;
  MpiHost& operator=(const MpiHost&) = delete;

  /// If `variables` are an MPI rank's, makes its socket, which it must get as `fd`, and adds to its
  /// `environment`. Throws std::system_error.
  PmiSockets admit(const Variables& variables, const std::string& library_folder, int fd,
                   Strings& environment);
  MpiWorld& world() { return world_; }

 private:
  MpiWorld world_;
  std::string folder_ = "/dev/shm/tpurun-mpi-" + random_word(12);
};

}  // namespace tpurun::agent
