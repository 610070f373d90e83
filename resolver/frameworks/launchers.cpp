#include "resolver/frameworks/launchers.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include <filesystem>
#include "base/network.h"
#include "resolver/frameworks/seat.h"
#include "resolver/frameworks/shell_words.h"

namespace tpurun {
namespace {

/// What may stand before the program that really runs.
bool is_prelude(const std::string& word) {
  static const std::set<std::string> kWrappers{"exec",   "time", "env",    "nohup", "nice", "if",
                                               "then",   "else", "do",     "{",     "!",    "uv",
                                               "poetry", "pixi", "pipenv", "run"};
  const std::string name = std::filesystem::path(word).filename();
  return kWrappers.contains(name) || name.starts_with("python") || word.starts_with('-') ||
         contains(word, "=");
}

LauncherCall launcher_of(const Strings& words) {
  static const std::map<std::string, Launcher> kPrograms{{"torchrun", Launcher::torchrun},
                                                         {"torch.distributed.run", Launcher::torchrun},
                                                         {"torch.distributed.launch", Launcher::torchrun},
                                                         {"accelerate", Launcher::accelerate},
                                                         {"accelerate-launch", Launcher::accelerate},
                                                         {"accelerate.commands.launch", Launcher::accelerate},
                                                         {"deepspeed", Launcher::deepspeed},
                                                         {"mpirun", Launcher::mpirun},
                                                         {"mpiexec", Launcher::mpirun}};
  static const std::set<std::string> kFlagsWithValue{"--with",        "--extra", "--group", "-e",
                                                     "--environment", "-n",      "-p",      "--python"};
  auto program = words.begin();
  for (; program != words.end() && is_prelude(*program); ++program) {
    if (kFlagsWithValue.contains(*program) && program + 1 != words.end()) ++program;
  }
  if (program == words.end()) return {};
  std::string name = std::filesystem::path(*program).filename();
  if (name.starts_with("mpi")) name = name.substr(0, name.find('.'));  // As in Debian's mpirun.openmpi.
  const auto found = kPrograms.find(name);
  const Strings arguments(program + 1, words.end());
  if (found == kPrograms.end() || (name == "accelerate" && (arguments.empty() || arguments[0] != "launch")))
    return {};
  const bool only_asks = !arguments.empty() && (arguments[0] == "--help" || arguments[0] == "--version");
  return only_asks ? LauncherCall{} : LauncherCall{found->second, arguments};
}

struct Flag {
  const char *name, *value;
};

std::optional<LauncherAdvice> ask_for(const char* program, const LauncherCall& call,
                                      std::initializer_list<Flag> needed) {
  Strings names;
  Strings flags;
  for (const auto& [name, value] : needed) {
    if (call.has(name)) continue;
    names.emplace_back(name);
    flags.emplace_back(trim(fmt::format("{} {}", name, value)));
  }
  if (names.empty()) return std::nullopt;
  return LauncherAdvice{fmt::format("`{}` runs once on each host, but without {} they may not make one job",
                                    program, join(names, ", ")),
                        "add " + join(flags, " ")};
}

std::string count_text(int64_t count) { return count > 0 ? std::to_string(count) : kUnknown; }

/// torchrun takes each flag that it was not given from PET_ and the flag's name.
void add_torchrun_variables(const Seat& seat, const LauncherCall& call, Variables& variables) {
  const Placement& here = seat.placement();
  const auto supply = [&](const char* name, std::string value) {
    variables.push_back({name, std::move(value), Variable::Mode::fallback});
  };
  supply("PET_NPROC_PER_NODE", count_text(here.slots));
  // By itself it kills its workers 30 s after passing SIGTERM on.
  const Timeouts& timeouts = seat.plan.timeouts;
  supply("TORCH_ELASTIC_SHUTDOWN_TIMEOUT",
         std::to_string(
             std::chrono::ceil<std::chrono::seconds>(std::max(timeouts.grace, timeouts.kill)).count() + 1));
  if (call.has("--standalone") || seat.plan.launches_on_chief) return;
  supply("PET_NNODES", std::to_string(seat.layout.hosts.size()));
  supply("PET_NODE_RANK", std::to_string(seat.host));
  supply("PET_MASTER_ADDR", here.master_address);
  supply("PET_MASTER_PORT", port_text(seat.layout.master_port));
  // Left alone it gives out its host's name, which the others often cannot reach.
  supply("PET_LOCAL_ADDR", here.address);
  if (!call.has("--rdzv_backend") || call.has("--rdzv_endpoint") || call.has("--master_addr")) return;
  supply("PET_RDZV_ENDPOINT", with_port(here.master_address, port_text(seat.layout.master_port)));
  supply("PET_RDZV_CONF", seat.host == 0 ? "is_host=1" : "is_host=0");
}

}  // namespace

bool LauncherCall::has(std::string_view flag) const {
  const std::string wanted = replace_all(std::string(flag), "_", "-");
  return std::ranges::any_of(arguments, [&](const std::string& word) {
    return replace_all(word.substr(0, word.find('=')), "_", "-") == wanted;
  });
}

LauncherCall find_launcher(const Command& command) {
  for (const Strings& words : command.arguments.empty() ? simple_commands(command.shell)
                                                        : std::vector<Strings>(1, command.arguments)) {
    if (LauncherCall call = launcher_of(words); call.launcher != Launcher::tpurun) return call;
  }
  return {};
}

std::optional<LauncherAdvice> advise_on_launcher(const Plan& plan) {
  if (plan.hosts.size() < 2 || plan.launches_on_chief) return std::nullopt;
  const LauncherCall call = find_launcher(plan.command);
  if (call.launcher == Launcher::torchrun && call.has("--standalone"))
    return LauncherAdvice{kStandaloneWarning, "leave it out; tpurun tells torchrun where the hosts meet"};
  // On a TPU pod its processes find each other through the runtime.
  if (call.launcher == Launcher::accelerate && !plan.tpu.hosts_the_workers()) {
    return ask_for("accelerate launch", call,
                   {{"--num_machines", "$TPURUN_NUM_NODES"},
                    {"--machine_rank", "$TPURUN_NODE_RANK"},
                    {"--main_process_ip", "$TPURUN_MASTER_ADDR"},
                    {"--main_process_port", "$TPURUN_MASTER_PORT"},
                    {"--num_processes", "$TPURUN_TOTAL_SLOTS"}});
  }
  if (call.launcher != Launcher::deepspeed) return std::nullopt;
  return ask_for("deepspeed", call,
                 {{"--hostfile", "$TPURUN_HOSTFILE"},
                  {"--no_ssh", ""},
                  {"--node_rank", "$TPURUN_NODE_RANK"},
                  {"--master_addr", "$TPURUN_MASTER_ADDR"},
                  {"--master_port", "$TPURUN_MASTER_PORT"}});
}

void add_launcher_variables(const Seat& seat, Variables& variables) {
  std::string hostfile;
  int64_t slots = 0;
  bool is_known = true;
  for (size_t i = 0; i < seat.layout.hosts.size(); ++i) {
    hostfile += fmt::format("{} slots={}\n", name_among_peers(seat.plan, seat.plan.hosts[i]),
                            seat.layout.hosts[i].slots);
    slots += seat.layout.hosts[i].slots;
    is_known = is_known && seat.layout.hosts[i].slots > 0;
  }
  variables.push_back({"TPURUN_SLOTS", count_text(seat.placement().slots)});
  variables.push_back({"TPURUN_TOTAL_SLOTS", count_text(is_known ? slots : 0)});
  variables.push_back({"TPURUN_HOSTFILE", hostfile, Variable::Mode::file});
  if (!seat.plan.frameworks.any()) return;

  const LauncherCall call = find_launcher(seat.plan.command);
  if (call.launcher == Launcher::torchrun) add_torchrun_variables(seat, call, variables);
  if (seat.plan.launches_on_chief || seat.on_tpu()) return;
  // On CPUs Accelerate starts one process, and leaves it to find its rank in the environment.
  if (call.launcher == Launcher::accelerate && call.has("--cpu")) return add_torch_variables(seat, variables);
  variables.push_back({"MASTER_ADDR", seat.placement().master_address});
  variables.push_back({"MASTER_PORT", port_text(seat.layout.master_port)});
}

}  // namespace tpurun
