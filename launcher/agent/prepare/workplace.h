// Getting a host ready for workers: their folder, their environment, their number and their ports.
#pragma once

#include <list>

#include <memory>
#include "base/ports.h"
#include "launcher/agent/link/probe.h"
#include "launcher/agent/prepare/machine.h"
#include "launcher/agent/prepare/setup_memory.h"
#include "launcher/agent/workers/keeper.h"

namespace tpurun::agent {

Environment environment_of(const Prepare& order);

class Workplace {
 public:
  /// The order's work folder is the one that find_work_folder has given. The ports of a detached run are
  /// claimed in `lasting_ports`, which is null if the run has them already.
  Workplace(Prepare order, std::string agent_path, PortClaims* lasting_ports);

  using Look = std::function<DeviceStock()>;
  /// Work for a thread, whose result the next step finds.
  struct Chore {
    std::function<void()> work;
  };
  using Next = std::variant<Program, Look, Chore, Report>;

  /// A program to run and wait for, a look to take off the loop, or the end: Prepared or Refused. `last` is
  /// how the program before ended.
  Next next_step(const Exited& last);
  Report take_stock(const Exited& versions, const DeviceStock& devices);
  /// What the last program is for.
  const char* step_name() const {
    return step_ <= Step::remember ? "setup" : step_ == Step::activate ? "activate" : "require";
  }
  const std::string& folder() const { return folder_; }
  std::string home() const { return environment_.get("HOME"); }
  Program program_for(const Start& start) const;
  /// The names of the variables that the user's spec, login and `activate` give a worker.
  Strings users_variables() const;
  void watch(Poller& poller);
  /// For probes, whose ports the workers need.
  void stop_listening();

 private:
  enum class Step : uint8_t { begin, recall, setup, remember, activate, versions };

  struct Memory {
    SetupMemory records;
    std::variant<bool, Refused> is_done = false;
  };

  int begin(Step step);
  std::optional<Refused> link_data();
  /// Nothing once `setup` is behind it.
  std::optional<Next> next_of_setup(const Exited& last);

  std::optional<Refused> adopt_activation(const Exited& activated);
  Environment users_environment() const;
  Report list_stock(const Exited& versions, const DeviceStock& devices);

  Prepare order_;
  std::string agent_path_;
  PortClaims* lasting_ports_;
  Environment environment_;
  uint64_t set_up_;
  std::string folder_;
  int folder_error_ = 0;
  std::string tools_error_;
  Step step_ = Step::begin;
  Fd step_result_;
  std::vector<Fd> data_;
  std::shared_ptr<Memory> memory_;
  PortClaims ports_;
  std::list<ProbeListener> probe_listeners_;
};

}  // namespace tpurun::agent
