#include "base/folding.h"
#include "resolver/frameworks/launchers.h"
#include "tests/unit/resolving.h"

namespace tpurun {

TEST_CASE_FIXTURE(Resolving, "nodes take names, users, ports, IPv6 and ranges") {
  CHECK(hosts(R"(nodes: [a, "bo@b:2222", "[fd00::1]:22", "fd00::2", "n[08-10,12]", "r[1-2]c[1-2].lab"])") ==
        "a*1 bo@b:2222*1 fd00::1:22*1 fd00::2*1 n08*1 n09*1 n10*1 n12*1 r1c1.lab*1 r1c2.lab*1 r2c1.lab*1 "
        "r2c2.lab*1");
  CHECK(hosts("nodes: a, b") == "a*1 b*1");
  CHECK(hosts("") == "localhost*1");
  CHECK(plan("command: x\nnodes: ['a:1', 'a:2']").hosts[1].name == "a:2");
}

TEST_CASE_FIXTURE(Resolving, "an AutoDist resource spec reads unchanged") {
  const std::string spec = R"(
nodes:
  - {address: 192.0.2.1, cpus: [0], ssh_config: lab, network_bandwidth: 2.5}
  - {address: 192.0.2.2, cpus: [0], gpus: [0, 1, 3], chief: True}
ssh:
  lab:
    username: 'bo'
    key_file: '~/.ssh/lab.pem'
    port: 2200
    python_venv: 'source v/bin/activate'
    shared_envs: {LD_LIBRARY_PATH: /opt/lib}
)";
  request.will_log_in = false;
  CHECK(hosts(spec) == "192.0.2.2*3 bo@192.0.2.1:2200*1");
  request.command = {"true"};
  const Host second = plan(spec).hosts[1];
  CHECK(second.login.key_file == "/home/ana/.ssh/lab.pem");
  CHECK(second.activate == "source v/bin/activate");
  CHECK(second.env.at(0).value == "/opt/lib");
}

TEST_CASE_FIXTURE(Resolving, "each tool's hostfile reads by one rule") {
  const auto read = [&](std::string_view text) {
    folder.write("hosts", text);
    return hosts("hostfile: hosts\nprocs_per_node: 3");
  };
  CHECK(read("# lab\na slots=4 max-slots=8 # old\n\nbo@b SLOTS = 1 port=2222\nc slots=8\n^c") ==
        "a*4 bo@b:2222*1");
  CHECK(read("a:4\nb:2 user=bo ifhn=b-ib\nc\n") == "a*4 bo@b*2 c*3");
  CHECK(read("\xEF\xBB\xBFw-1 slots=8\r\nw-2\tslots=4\r\n\r\n") == "w-1*8 w-2*4");
  CHECK(read("n10\nn2\nN10\nn10\nn2\nn3") == "n10*3 n2*2 n3*3");
}

TEST_CASE_FIXTURE(Resolving, "a wrong hostfile names its line") {
  const auto read = [&](std::string_view text) {
    folder.write("hosts", text);
    return errors("command: x\nhostfile: hosts");
  };
  CHECK(read("a slots=8\nb lots=8\n") ==
        "tpurun: error: unknown hostfile option `lots`\n  --> hosts:2:3\n    2 | b lots=8\n      |   ^\n  "
        "help: did you mean `slots`?\n");
  CHECK_SAYS(read("a slots=2\nb\na slots=4"), "a are given twice, on lines 1 and 3");
  CHECK_SAYS(read("a slots=0"), "hosts:1:9");
  CHECK_SAYS(read("a b"), "one host on each line");
  CHECK_SAYS(read("# nothing\n"), "names no host");
}

TEST_CASE_FIXTURE(Resolving, "flags beat the spec") {
  const std::string spec = "nodes: [a, {address: b, procs: 2, chief: true}, c]\nssh: {username: bo}";
  SUBCASE("-H") {
    request.hosts = {"x:2,n[1,3]", "y y"};
    CHECK(hosts(spec) == "bo@x*2 bo@n1*1 bo@n3*1 bo@y*2");
  }
  SUBCASE("--exclude") {
    request.exclude = {"B"};
    CHECK(hosts(spec) == "bo@a*1 bo@c*1");
    request.exclude = {"a,b", "c"};
    CHECK_SAYS(errors(spec), "every host is excluded");
    request.exclude = {"d"};
    CHECK_SAYS(errors(spec), "d is not one of the job's hosts");
  }
  SUBCASE("--procs-per-node") {
    request.procs_per_node = "4";
    CHECK(hosts(spec) == "bo@b*4 bo@a*4 bo@c*4");
  }
  SUBCASE("--set") {
    request.assignments = {"nodes.1.procs=5", "SSH.port=2"};
    CHECK(hosts(spec) == "bo@b:2*5 bo@a:2*1 bo@c:2*1");
    request.assignments = {"nodes=[p, q]"};
    CHECK(hosts(spec) == "bo@p*1 bo@q*1");
    request.assignments.emplace_back("nodes.0.procs=2");
    CHECK(hosts(spec) == "bo@p*2 bo@q*1");
  }
  SUBCASE("--local") {
    request.local = true;
    CHECK(hosts(spec) == "localhost*2");
  }
}

TEST_CASE("folded names unfold to the same list") {
  CHECK(fold_names({"n08", "n09", "n10", "login", "a9.x", "a10.x", "a12.x"}) ==
        "n{08..10},login,a{9..10}.x,a12.x");
  CHECK(!unfold_names("n{1..999999999}", kLongestValue));
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    Dice dice(seed);
    Strings names;
    for (int i = dice.between(1, 12); i > 0; --i)
      names.push_back(dice.text(1, "n.") + dice.text(1, "09") + dice.text(1, "019") + "x");
    CHECK(unfold_names(fold_names(names), kLongestValue) == join(names, ","));
  }
}

TEST_CASE("an allocation's tasks are slots only where tasks were asked for") {
  Resolving resolving;
  resolving.request.environment = {"SLURM_JOB_NODELIST=gpu[01-02,07],big", "SLURM_TASKS_PER_NODE=2(x3),1"};
  CHECK(resolving.hosts("slurm: true") == "gpu01*1 gpu02*1 gpu07*1 big*1");
  resolving.request.environment.emplace_back("SLURM_NTASKS=7");
  CHECK(resolving.hosts("slurm: true") == "gpu01*2 gpu02*2 gpu07*2 big*1");
  CHECK(resolving.hosts("slurm: true\nprocs_per_node: 3") == "gpu01*3 gpu02*3 gpu07*3 big*3");
  CHECK_SAYS(resolving.errors("command: x\nslurm: true\non_disconnect: continue"),
             "cannot go on without tpurun");
  resolving.request.environment[1] = "SLURM_TASKS_PER_NODE=2(x999999999)";
  CHECK_SAYS(resolving.errors("command: x\nslurm: true"), "a number of nodes must be");
}

TEST_CASE("a launcher is found where a program stands, and nowhere else") {
  for (const char* command :
       {"torchrun a.py", "cd x && A=$(nproc) exec /venv/bin/torchrun \\\n a.py 2>&1 | tee log",
        "# torchrun\nuv run python3 -u -m torch.distributed.run a.py"})
    CHECK_MESSAGE(find_launcher({command}).launcher == Launcher::torchrun, command);
  for (const char* command :
       {"python a.py --launcher torchrun", "echo 'a; torchrun' # ; torchrun", "pip install deepspeed",
        "accelerate config", "uv run --with deepspeed python a.py", "mpirun --version; ./solver",
        "python train.py --deepspeed ds.json", "$(", "\\"})
    CHECK_MESSAGE(find_launcher({command}).launcher == Launcher::tpurun, command);
}

}  // namespace tpurun
