// Brings a run's `ports` to this machine's loopback, for as long as it lives. It follows the run's own
// record, and so does not care who supervises the run, or that a restart has moved its chief.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "launcher/transport/bootstrap.h"

namespace tpurun {

class PortForwarder {
 public:
  using Say = std::function<void(const std::string&)>;
  /// `say` is called from other threads.
  PortForwarder(std::string run_directory, AgentImages agents, Say say);
  PortForwarder(const PortForwarder&) = delete;
  PortForwarder& operator=(const PortForwarder&) = delete;
  ~PortForwarder();

 private:
  void follow(const std::string& run_directory, AgentImages agents, const Say& say);

  std::mutex mutex_;
  std::condition_variable stopped_;
  bool is_stopped_ = false;
  std::thread thread_;
};

}  // namespace tpurun
