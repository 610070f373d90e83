// Getting a host ready for workers: their folder, their environment, their number and their ports.
#pragma once

#include <memory>

#include "launcher/agent/environment.h"
#include "launcher/agent/keeper.h"
#include "launcher/agent/ports.h"
#include "launcher/agent/probe.h"
#include "launcher/agent/watch/files.h"

namespace tpurun::agent {

class Workplace {
 public:
  Workplace(Prepare order, std::string agent_path);

  /// The shell to run before `conclude`, if the order has one.
  std::optional<Program> activation();
  /// Prepared or Refused. `activated` is how that shell ended.
  Report conclude(const Exited& activated = {});

  /// How the declared files are before any worker has run.
  JobFiles note_files();
  Program program_for(const Start& start, const std::string& control_socket);
  void watch(Poller& poller);

 private:
  Report take_stock();

  Prepare order_;
  std::string agent_path_;
  Environment environment_;
  std::string folder_;
  int folder_error_ = 0;
  Fd activation_result_;
  PortClaims ports_;
  std::unique_ptr<ProbeListener> probe_listener_;
};

}  // namespace tpurun::agent
