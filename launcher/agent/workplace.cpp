#include "launcher/agent/workplace.h"

#include <sys/mman.h>
#include <unistd.h>

#include <system_error>

#include "base/process.h"
#include "launcher/agent/activation.h"
#include "launcher/agent/machine.h"
#include "launcher/agent/worker_tools.h"
#include "runtime/wire.h"

namespace tpurun::agent {
namespace {

int folder_error(const std::string& path) { return access((path + "/.").c_str(), X_OK) == 0 ? 0 : errno; }

}  // namespace

Workplace::Workplace(Prepare order, std::string agent_path)
    : order_(std::move(order)),
      agent_path_(std::move(agent_path)),
      environment_(order_.environment.empty() ? current_environment() : order_.environment),
      folder_(expand_home(order_.workdir.path, environment_.get("HOME"))),
      folder_error_(folder_error(folder_)) {
  if (folder_error_ != 0 && !order_.workdir.required) {
    const std::string home = environment_.get("HOME");
    folder_ = !home.empty() && folder_error(home) == 0 ? home : "/";
  }
  environment_.set("PWD", folder_);
}

std::optional<Program> Workplace::activation() {
  if (order_.activate.empty() || (folder_error_ != 0 && order_.workdir.required)) return std::nullopt;
  activation_result_.reset(memfd_create("environment", MFD_CLOEXEC));
  return activation_program(order_.activate, environment_, folder_, agent_path_, activation_result_.get());
}

Report Workplace::conclude(const Exited& activated) {
  if (folder_error_ != 0 && order_.workdir.required) {
    return Refused{"workdir", "cannot use the work folder " + folder_ + ": " + error_text(folder_error_),
                   "create it on that host, or change `workdir`"};
  }
  if (!order_.activate.empty()) {
    auto environment = read_activation(activation_result_.get(), environment_);
    if (!activated.status.ok() || !environment) {
      const std::string how = activated.status.ok()
                                  ? "left its shell before the end"
                                  : "failed with status " + std::to_string(activated.status.as_exit_code());
      return Refused{"activate", "`activate` " + how, "try it at a prompt on that host, in " + folder_,
                     activated.tail + activated.start_error};
    }
    environment_ = std::move(*environment);
  }
  try {
    return take_stock();
  } catch (const std::system_error& error) {
    return Refused{"port", error.what(), order_.master_port != 0 ? "free it, or change MASTER_PORT" : ""};
  }
}

Report Workplace::take_stock() {
  Prepared prepared = survey_machine(environment_);
  prepared.workdir = folder_;
  prepared.workdir_missing = folder_error_ != 0;
  switch (order_.slots.per) {
    case Slots::Per::host:
      prepared.workers = order_.slots.count;
      break;
    case Slots::Per::cpu:
      prepared.workers = prepared.cpus;
      break;
    case Slots::Per::gpu:
      prepared.workers = prepared.gpus;
      break;
    case Slots::Per::chip:
      prepared.workers = prepared.chips;
      break;
  }
  if (prepared.workers == 0) {
    const std::string device = order_.slots.per == Slots::Per::gpu ? "GPU" : "TPU chip";
    return Refused{"no-device", "there is no " + device + " here, so it would get no worker",
                   "give `procs_per_node` a number, or leave the host out with --exclude"};
  }
  unpack_worker_tools(agent_path_);
  constexpr int kMostPorts = 1024;  // Beyond that, a host's workers are no TensorFlow cluster.
  for (int i = 0; i < prepared.workers && prepared.workers <= kMostPorts; ++i)
    prepared.worker_ports.push_back(ports_.claim());
  if (order_.is_chief) {
    prepared.master_port = order_.master_port != 0 ? order_.master_port : ports_.claim();
    prepared.coordinator_port = ports_.claim();
  }
  if (order_.expects_probes) {
    prepared.greeting = random_word(16);
    probe_listener_ = std::make_unique<ProbeListener>(prepared.master_port, prepared.greeting);
  }
  return prepared;
}

void Workplace::watch(Poller& poller) {
  if (probe_listener_) probe_listener_->watch(poller);
}

JobFiles Workplace::note_files() {
  [[maybe_unused]] const int entered = chdir(folder_.c_str());
  return {environment_.get("HOME"), order_.outputs, order_.finish_file};
}

Program Workplace::program_for(const Start& start, const std::string& control_socket) {
  if (probe_listener_) probe_listener_->close();
  Environment environment = environment_;
  environment.apply(start.variables);
  environment.set(wire::kControlVariable, control_socket);
  add_worker_tools(agent_path_, environment);
  return {environment.arguments_for(start.command), environment.entries(), folder_};
}

}  // namespace tpurun::agent
