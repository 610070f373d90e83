#include "launcher/agent/prepare/workplace.h"

#include <sys/mman.h>

#include <filesystem>
#include <system_error>

#include "base/process.h"
#include "launcher/agent/errands/data_cache.h"
#include "launcher/agent/prepare/programs.h"
#include "launcher/agent/queries/queries.h"
#include "launcher/agent/watch/processes.h"
#include "launcher/agent/watch/scripts.h"
#include "launcher/checkpoint/compile_cache.h"
#include "launcher/protocol/programs.h"

namespace tpurun::agent {
namespace {

int folder_error(const std::string& path) { return access((path + "/.").c_str(), X_OK) == 0 ? 0 : errno; }

/// A variable would override what these files say.
bool is_in_nccl_conf(const std::string& name, const std::string& home) {
  return name.starts_with("NCCL_") &&
         contains("\n" + file_text("/etc/nccl.conf") + "\n" + file_text(home + "/.nccl.conf"),
                  "\n" + name + "=");
}

/// To a shell, and to the kernel in a first line, the carriage return is part of the last word. Python does
/// not mind.
std::string find_crlf_script(const Command& command) {
  const std::vector<std::string_view> all =
      command.arguments.empty()
          ? words(command.shell)
          : std::vector<std::string_view>(command.arguments.begin(), command.arguments.end());
  for (size_t i = 0; i < all.size(); ++i) {
    std::string path(all[i].substr(0, all[i].find(';')));
    const std::string_view before = i > 0 ? all[i - 1] : ";";
    const bool is_run =
        contains(path, "/") && (before.ends_with(';') || programs::is_one_of(before, {"&&", "||", "exec"}));
    if (!is_run && !path.ends_with(".sh") && !programs::is_one_of(before, {"sh", "bash", "source", "."}))
      continue;
    const Fd file = open_to_read(path);
    const std::string start = read_at(file.get(), 0, 1024);
    if (const size_t end = start.find('\n'); end != std::string::npos && end > 0 && start[end - 1] == '\r' &&
                                             start.find('\0') == std::string::npos)
      return path;
  }
  return {};
}

uint64_t name_setup(const Prepare& order) {
  const Strings parts{name_host_life(order.host_name), order.workdir.path, std::to_string(order.code),
                      order.setup};
  return order.setup.empty() ? 0 : sync::hash_of(join(parts, "\n"));
}

/// The user's own settings win. Inductor keeps Triton's files in its folder, unless Triton is told of one.
void name_compile_caches(const std::string& folder, Environment& environment) {
  const auto lacks = [&](const char* name) { return environment.get(name).empty(); };
  if (lacks("TRITON_CACHE_DIR") && lacks("TRITON_HOME") && lacks("TORCHINDUCTOR_CACHE_DIR"))
    environment.set("TRITON_CACHE_DIR", folder + "/triton");
  if (lacks("TORCHINDUCTOR_CACHE_DIR")) environment.set("TORCHINDUCTOR_CACHE_DIR", folder + "/inductor");
  if (lacks("JAX_COMPILATION_CACHE_DIR")) environment.set("JAX_COMPILATION_CACHE_DIR", folder + "/jax");
}

bool awaits_setup(const Prepare& order, const std::string& agent_path) {
  return !order.awaited_setup.empty() && !has_ever_set_up(order.awaited_setup, agent_path);
}

std::optional<Refused> try_spool(const std::string& spool) {
  std::error_code error;
  std::filesystem::create_directories(spool, error);
  if (!error && !replace_file(spool + "/trial", "trial")) error.assign(errno, std::generic_category());
  remove_tree(spool);
  if (!error) return std::nullopt;
  return Refused{Problem::not_detached,
                 "it cannot keep a detached run's records in " +
                     std::filesystem::path(spool).parent_path().string() + ": " + error.message(),
                 "make room there, or run the job without --detach"};
}

}  // namespace

Environment environment_of(const Prepare& order) {
  return Environment(order.environment.empty() ? current_environment() : order.environment);
}

Workplace::Workplace(Prepare order, std::string agent_path, PortClaims* lasting_ports)
    : order_(std::move(order)),
      agent_path_(std::move(agent_path)),
      lasting_ports_(lasting_ports),
      environment_(environment_of(order_)),
      set_up_(name_setup(order_)),
      folder_(order_.workdir.path),
      folder_error_(folder_error(folder_)) {
  if (folder_error_ != 0 && !order_.workdir.required) {
    const std::string home = environment_.get("HOME");
    folder_ = !home.empty() && folder_error(home) == 0 ? home : "/";
  }
  environment_.set("PWD", folder_);
}

int Workplace::begin(Step step) {
  step_ = step;
  step_result_.reset(memfd_create("result", MFD_CLOEXEC));
  return step_result_.get();
}

std::optional<Refused> Workplace::link_data() try {
  for (const DataSet& set : order_.data) {
    std::variant<Fd, Refused> linked =
        DataCache(data_folder(agent_path_))
            .link(set.version, folder_ + "/" + set.to, set.from, order_.run_id);
    if (const auto* refused = std::get_if<Refused>(&linked)) return *refused;
    data_.push_back(std::get<Fd>(std::move(linked)));
  }
  return std::nullopt;
} catch (const std::system_error& error) {
  return Refused{Problem::data, std::string("the data cannot be put in the work folder: ") + error.what()};
}

std::optional<Workplace::Next> Workplace::next_of_setup(const Exited& last) {
  if (order_.setup.empty() || has(order_.set_up, set_up_)) return std::nullopt;
  if (step_ == Step::begin) displace_earlier_setup(order_, agent_path_);
  if (step_ == Step::begin && order_.setup_inputs) {
    step_ = Step::recall;
    memory_ = std::make_shared<Memory>(Memory{{order_, folder_, agent_path_}});
    return Chore{[memory = memory_] { memory->is_done = memory->records.recall(); }};
  }
  if (const auto* refused = memory_ ? std::get_if<Refused>(&memory_->is_done) : nullptr)
    return Report(*refused);
  const bool is_skipped = memory_ && std::get<bool>(memory_->is_done);
  // A person may have removed what it had made.
  const bool is_needed_after_all = is_skipped && step_ == Step::activate && !last.status.ok();
  if (is_needed_after_all) memory_->is_done = false;
  if (is_needed_after_all || (step_ <= Step::recall && !is_skipped)) {
    step_ = Step::setup;
    Environment environment = environment_;
    environment.apply(order_.setup_variables);
    environment.apply(order_.user_variables);
    return Program{environment.arguments_for({order_.setup}), environment.entries(), folder_};
  }
  if (step_ == Step::setup && !last.status.ok())
    return Report(Refused{Problem::setup,
                          "`setup` failed with status " + std::to_string(last.status.as_exit_code()),
                          has_ever_set_up(order_.setup, agent_path_)
                              ? "it has succeeded here before, and runs again in each run and after a "
                                "reboot; make it safe to repeat, as in `[ -d repo ] || git clone ...`"
                              : "try it at a prompt on that host, in " + folder_,
                          last.tail + last.start_error});
  if (step_ == Step::setup) note_set_up(order_.setup, agent_path_);
  if (step_ != Step::setup || !memory_) return std::nullopt;
  step_ = Step::remember;
  return Chore{[memory = memory_] { memory->records.remember(); }};
}

Workplace::Next Workplace::next_step(const Exited& last) {
  if (folder_error_ != 0 && order_.workdir.required) {
    return Refused{Problem::workdir,
                   "cannot use the work folder " + folder_ + ": " + error_text(folder_error_),
                   "create it on that host, or change `workdir`"};
  }
  if (step_ == Step::begin) {
    [[maybe_unused]] const int entered = chdir(folder_.c_str());
    tools_error_ = unpack_worker_tools(agent_path_);
    if (const std::optional<Refused> refused = link_data()) return *refused;
  }
  if (std::optional<Next> next = next_of_setup(last)) return *std::move(next);
  if (step_ < Step::activate && !order_.activate.empty())
    return activation_program(order_.activate, environment_, folder_, agent_path_, begin(Step::activate));
  if (const auto refused = step_ == Step::activate ? adopt_activation(last) : std::nullopt) return *refused;
  if (step_ != Step::versions && !order_.packages.empty())
    return versions_program(order_.packages, order_.command, users_environment(), folder_, agent_path_,
                            begin(Step::versions));
  if (!has_devices_to_look_at(order_)) return take_stock(last, {});
  return Look(
      [order = order_, environment = users_environment()] { return look_at_devices(order, environment); });
}

Report Workplace::take_stock(const Exited& versions, const DeviceStock& devices) {
  try {
    return list_stock(versions, devices);
  } catch (const std::system_error& error) {
    const int code = error.code().value();
    if (code != EADDRINUSE && code != EACCES)
      return Refused{Problem::system, error.what(),
                     "check that host's limits on open files, processes and memory"};
    return Refused{Problem::port, error.what(),
                   order_.master_port != 0 ? "free it, or change MASTER_PORT" : ""};
  }
}

std::optional<Refused> Workplace::adopt_activation(const Exited& activated) {
  if (auto environment = read_activation(step_result_.get(), environment_);
      environment && activated.status.ok()) {
    environment_ = std::move(*environment);
    return std::nullopt;
  }
  if (awaits_setup(order_, agent_path_))
    return Refused{Problem::setup, "`activate` fails, and `setup` has not run here yet",
                   "the first run does that", activated.tail + activated.start_error};
  const std::string how = activated.status.ok()
                              ? "left its shell before the end"
                              : "failed with status " + std::to_string(activated.status.as_exit_code());
  return Refused{Problem::activate, "`activate` " + how, "try it at a prompt on that host, in " + folder_,
                 activated.tail + activated.start_error};
}

Environment Workplace::users_environment() const {
  Environment environment = environment_;
  environment.apply(order_.user_variables);
  return environment;
}

Report Workplace::list_stock(const Exited& versions, const DeviceStock& devices) {
  Prepared prepared = survey_machine(users_environment());
  prepared.gpus = devices.gpus;
  prepared.metadata = devices.metadata;
  prepared.use = find_device_use();
  if (step_ == Step::versions) {
    prepared.packages = read_versions(step_result_.get());
    if (!versions.status.ok())
      prepared.python_error =
          !versions.start_error.empty()
              ? versions.start_error
              : "Python ended with status " + std::to_string(versions.status.as_exit_code());
  }
  prepared.tools_error = tools_error_;
  prepared.set_up = set_up_;
  prepared.awaits_setup = awaits_setup(order_, agent_path_);
  prepared.crlf_script = find_crlf_script(order_.command);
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
      prepared.workers =
          prepared.chips * std::max(order_.slots.count, devices_per_chip(devices.metadata.slice.type));
      break;
  }
  if (prepared.workers == 0) {
    const std::string device = order_.slots.per == Slots::Per::gpu ? "GPU" : "TPU chip";
    return Refused{Problem::no_device, "there is no " + device + " here, so it would get no worker",
                   "give `procs_per_node` a number, or leave the host out with --exclude"};
  }
  constexpr int kMostPorts = 1024;  // Beyond that, a host's workers are no TensorFlow cluster.
  for (int i = 0; i < prepared.workers && prepared.workers <= kMostPorts; ++i)
    prepared.worker_ports.push_back(ports_.claim());
  if (order_.is_chief) {
    prepared.master_port = order_.master_port != 0 ? order_.master_port : ports_.claim();
    prepared.coordinator_port = ports_.claim();
  }
  if (order_.may_detach && lasting_ports_ != nullptr) {
    prepared.spool = spools_folder(agent_path_) + "/" + order_.run_id + "." + random_word(8);
    if (order_.is_chief || order_.has_voter) prepared.replica_port = lasting_ports_->claim();
    if (order_.has_voter) prepared.voter_port = lasting_ports_->claim();
    if (const auto refused = order_.detaches ? try_spool(prepared.spool) : std::nullopt) return *refused;
  }
  if (order_.expects_probes) {
    prepared.greeting = random_word(16);
    probe_listeners_.emplace_back(prepared.master_port, prepared.greeting);
    if (order_.detaches) probe_listeners_.emplace_back(prepared.replica_port, prepared.greeting);
  }
  return prepared;
}

void Workplace::watch(Poller& poller) {
  for (ProbeListener& listener : probe_listeners_) listener.watch(poller);
}

void Workplace::stop_listening() {
  for (ProbeListener& listener : probe_listeners_) listener.close();
}

Strings Workplace::users_variables() const {
  return mapped(users_environment().entries(),
                [](const std::string& entry) { return entry.substr(0, entry.find('=')); });
}

Program Workplace::program_for(const Start& start) const {
  Environment environment = environment_;
  Variables variables = start.variables;
  std::erase_if(variables, [&](const Variable& each) {
    return each.mode == Variable::Mode::fallback && is_in_nccl_conf(each.name, home());
  });
  environment.apply(variables);
  if (start.uses_caches && !order_.cache_name.empty())
    name_compile_caches(
        checkpoint::CompileCache(compile_caches_folder(agent_path_) + "/" + order_.cache_name).files(),
        environment);
  add_worker_tools(agent_path_, environment);
  const Strings arguments = environment.arguments_for(start.command);
  if (sets_python_path(arguments, folder_)) keep_hook(agent_path_, environment);
  return {.arguments = arguments,
          .environment = environment.entries(),
          .folder = folder_,
          .ignores_hangup = order_.awaits_notices};
}

}  // namespace tpurun::agent
