// GPUs as CUDA counts them, a slice's shape, and the vendors' messages.
#include "launcher/agent/watch/accelerators.h"
#include <csignal>
#include "launcher/agent/prepare/metadata.h"
#include "resolver/frameworks/environment.h"
#include "tests/unit/resolving.h"
#include "tests/unit/scene.h"

namespace tpurun {
namespace {

TEST_CASE("CUDA_VISIBLE_DEVICES") {
  const Strings present{"GPU-aa1", "GPU-bb2", "GPU-cc3"};
  for (const auto& [variable, count] : std::map<std::string, size_t>{{"", 0},
                                                                     {"2, 0", 2},
                                                                     {"0,3,1", 1},
                                                                     {"1,-1,0", 1},
                                                                     {"0,0", 0},
                                                                     {"GPU-bb,GPU-cc3", 2},
                                                                     {"GPU-aa,GPU-zz,GPU-bb", 1},
                                                                     {"NoDevFiles", 0}})
    CHECK_MESSAGE(agent::visible_gpus(present, variable).size() == count, variable);
}

TEST_CASE("MIG instances count in place of their GPUs, as far as the driver shows them to a process") {
  const std::string whole = "GPU 0: NVIDIA A100 (UUID: GPU-a)\nGPU 1: NVIDIA A100 (UUID: GPU-b)\n";
  const std::string split = whole +
                            "  MIG 1g.5gb Device 0: (UUID: MIG-x)\n  MIG 1g.5gb Device 1: (UUID: MIG-y)\n  "
                            "MIG 1g.5gb Device 2: (UUID: MIG-z)\n";
  CHECK(agent::parse_gpu_list(whole, 535) == Strings{"GPU-a", "GPU-b"});
  CHECK(agent::parse_gpu_list(split, 535).size() == 1);
  CHECK(agent::parse_gpu_list(split, 570).size() == 3);
}

TEST_CASE("a slice's shape in its metadata") {
  CHECK(agent::parse_tpu_env("ACCELERATOR_TYPE: 'v4-256'\nTOPOLOGY: '4x4x8'\n").chip_grid == "4,4,8");
  CHECK(agent::parse_tpu_env("CHIPS_PER_HOST_BOUNDS: '2,2,1'\nHOST_BOUNDS: '2,4,1'\n").chip_grid == "4,8,1");
  CHECK(agent::parse_tpu_env("HOST_BOUNDS: '2'").chip_grid.empty());
}

TEST_CASE("the vendors' echoes give way to a rank's own error that comes a moment later") {
  const auto script = [](const char* echo) {
    return [echo](Scene& s) {
      s.rank(0).exits({.status = {.signal = SIGABRT}, .tail = echo});
      s.rank(1);
      s.rank(2).at(10300ms).exits({.status = {.code = 3}, .tail = "bad batch\n"});
    };
  };
  check_rows(
      {{"NCCL's watchdog",
        script("Watchdog caught collective operation timeout: WorkNCCL\n"),
        {3, Problem::exit, 10s, 2}},
       {"libtpu", script("SLICE_FAILURE_WORKER_UNAVAILABLE\n"), {3, Problem::exit, 10s, 2}},
       {"a fault that the watchdog has met",
        script(
            "watchdog thread terminated with exception: CUDA error: uncorrectable ECC error encountered\n"),
        {134, Problem::hardware, 10s, 0}}});
}

TEST_CASE("Slurm's variables describe the workers, and a heterogeneous job is refused") {
  Resolving resolving;
  resolving.request.environment = {"SLURM_JOB_NODELIST=n[1-2]"};
  const Plan plan = resolving.plan("{command: x, slurm: true, procs_per_node: 4}");
  Layout layout;
  layout.add({.workers = 4});
  const Variables variables = task_variables(plan, layout, 0, 0, "");
  CHECK(std::ranges::count(variables, "SLURM_NTASKS_PER_NODE", &Variable::name) == 1);
  resolving.request.environment.emplace_back("SLURM_HET_SIZE=2");
  CHECK(contains(resolving.errors("{command: x, slurm: true}"), "heterogeneous"));
}

TEST_CASE("mistakes in `instances`, `queue` and `ports`") {
  for (const auto& [keys, said] :
       std::map<std::string, std::string>{{"instances: a, tpu: b", "both name the hosts"},
                                          {"instances: a, nodes: [b]", "others are named too"},
                                          {"instances: {zone: us-east5-a}", "names nothing"},
                                          {"instances: 'a b'", "`instances` must be"},
                                          {"queue: {hosts: 3}, nodes: [a, b]", "has only 2 hosts"},
                                          {"ports: [70000]", "`ports"},
                                          {"ports: [board]", "no service `board`"},
                                          {"ports: [{port: 1, host: c}], nodes: [a]", "c is not one of"}}) {
    const std::string errors = Resolving().errors("{command: x, " + keys + "}");
    CHECK_MESSAGE(contains(errors, said), errors);
  }
}

}  // namespace
}  // namespace tpurun
