#include "tests/unit/resolving.h"

namespace tpurun {

TEST_CASE_FIXTURE(Resolving, "all mistakes are shown at once, like a compiler's") {
  CHECK(errors("comand: x\nprocs_per_node: four\n") == R"(tpurun: error: there is no command to run
  --> fit.yaml
  help: add `command:` to the spec, or give one after `--`
tpurun: error: unknown key `comand`
  --> fit.yaml:1:1
    1 | comand: x
      | ^
  help: did you mean `command`?
tpurun: error: `procs_per_node` must be a whole number, or cpus, gpus or chips, found "four"
  --> fit.yaml:2:17
    2 | procs_per_node: four
      |                 ^
)");
}

TEST_CASE_FIXTURE(Resolving, "each mistake names its cause") {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"nodes: [{address: a, chief: true}, {address: b, chief: yes}]", "two chiefs: a and b"},
      {"nodes: [a]\nssh: {key_file: absent.pem}", "cannot read the key file absent.pem"},
      {"nodes: [{address: a, ssh_config: cnof}]\nssh: {conf: {port: 1}}", "did you mean `conf`?"},
      {"nodes: [-oProxyCommand=x]", "cannot begin with `-`"},
      {"nodes: ['-l@a']", "not a user name"},
      {"nodes: [a]\nssh: {jump: -oX}", "cannot begin with `-`"},
      {"nodes: ['a;reboot']", "not a host name"},
      {"nodes: [a, A]", "listed twice"},
      {"nodes: []", "found an empty list"},
      {"nodes:", "found nothing"},
      {"nodes: [{chief: true}]", "no `address`"},
      {"nodes: [{address: a, gpus: 2}]", "list of device numbers"},
      {"nodes: ['a:99999']", "a port must be"},
      {"nodes: ['n[3-1]']", "not a range"},
      {"nodes: [n[1-3]]", "put a range or an IPv6 address in quotes"},
      {"nodes: ['n[1-999999999]']", "at most 65,536 hosts"},
      {"nodes: ['n[1-2000]']\nprocs_per_node: 2000", "at most 1,048,576 ranks"},
      {"nodes: [a]\nhostfile: hosts", "both name the hosts"},
      {"command: y", "`command` is repeated"},
      {"Command: y", "`Command` is repeated"},
      {"env: [A]", "must be a map"},
      {"env: {A: [1]}", "`env.A` must be text"},
      {"timeouts: {job: soon}", "must be a duration"},
      {"timeouts: {connect: off}", "always has a deadline"},
      {"transport: openshh", "did you mean `openssh`?"},
      {"finish: {line: 'saved ('}", "must be a regular expression"},
      {"outputs: [gs://bucket/model]", "a path on the hosts"},
      {"framework: [none, jax]", "either `none`"},
      {"services: [{name: s}]", "no `command`"},
      {"nodes: a\nservices: [{command: x, where: b}]", "b is not one of the job's hosts"},
      {"nodes: [{address: a, role: ps}]", "the chief cannot be"},
      {"```", "Markdown code fence"},
      {"tpu:", "`tpu` must be a TPU's name, found nothing"},
      {"tpu: []", "is a variable unset?"},
      {"tpu: 'my pod'", "or a path such as projects/"},
      {"tpu: grpc://pod.example:8470", "a pod needs its name"},
      {"tpu: //tpu.googleapis.com/pod", "found \"//tpu.googleapis.com/pod\""},
      {"tpu: {zone: us-east1-d}", "`tpu` has no `name`"},
      {"tpu: {name: a, zone: a/../b}", "`tpu.zone` must be a zone"},
      {"tpu: {name: a, workers: 3-1}", "numbers such as 0,4-7"},
      {"tpu: [self, b]", "either `self` or a list"},
      {"require: {device: tup}", "`require.device` must be"},
      {"require: {packages: {jax: '=>0.4'}}", "`require.packages.jax` must be a version"},
      {"require: {same: [a b]}", "is not the name of a package"},
      {"---\nname: y", "one YAML document"},
      {"nodes:\n- address: a\nchief: true\nssh:\nconf:\nport: 22", "lost its indentation"},
      {"env:\nFOO: 1", "lost its indentation"},
      {"ssh:\n\tport: 22", "indented with a tab"},
      {"ssh:\n\xC2\xA0\xC2\xA0port: 22", "no-break spaces"},
      {"x-a: &a [*a]", "cannot contain itself"},
  };
  folder.write("hosts", "a");
  for (const auto& [text, words] : cases) {
    const std::string said = errors(std::string("command: x\n") + text);
    CHECK_SAYS(said, words);
    CHECK_MESSAGE(said.rfind("tpurun: error") == 0, said);
  }
}

TEST_CASE_FIXTURE(Resolving, "bombs are refused") {
  std::string aliases = "command: x\nx-0: &a0 [x, x]\n";
  for (int i = 1; i < 40; ++i) aliases += fmt::format("x-{0}: &a{0} [*a{1}, *a{1}]\n", i, i - 1);
  CHECK_SAYS(errors(aliases), "over 1 million nodes");
  CHECK_SAYS(errors("env: " + std::string(1000, '[') + std::string(1000, ']')), "levels deep");
  CHECK_SAYS(errors(std::string(5 << 20, '#')), "larger than 4 MiB");
}

TEST_CASE_FIXTURE(Resolving, "a spec reads the same however it was saved") {
  const std::string clean =
      "command: |\n  a\n  \tb\nnodes:\n- address: n\n  chief: true\nssh:\n  host_keys: strict\n";
  for (const std::string& saved :
       {clean, "\xEF\xBB\xBF" + clean, replace_all(clean, "\n", "\r\n"), "\n---\n" + clean + "\n\n",
        replace_all(replace_all(clean, "strict", "STRICT"), "nodes", "Nodes")}) {
    const Plan read = plan(saved);
    CHECK(read.command.shell == "a\n\tb\n");
    CHECK(read.hosts.at(0).login.host_keys == HostKeys::strict);
  }
}

TEST_CASE_FIXTURE(Resolving, "anchors merge, and a map's own keys win") {
  const Plan read = plan(
      "x-a: &a {kill: 1, job: 2}\nx-b: &b {job: 3, grace: 4}\ncommand: [x, '', 1.0]\ntimeouts: {kill: 5, <<: "
      "[*a, *b]}");
  CHECK(read.timeouts.kill == 5s);
  CHECK(read.timeouts.job == 2s);
  CHECK(read.timeouts.grace == 4s);
  CHECK(read.command.arguments == Strings{"x", "", "1.0"});
  CHECK(read.name == "fit");
}

TEST_CASE_FIXTURE(Resolving, "any damage to a spec gives a plan or an error") {
  const std::string spec =
      "command: [a, b]\nnodes:\n  - \"n[1-3]\"\n  - &n {address: 'u@h:1', procs: 2}\nssh: {g: {port: "
      "2}}\nenv: {A: ~}\n";
  Dice dice(3);
  for (int i = 0; i < 2000; ++i) {
    std::string damaged = spec;
    for (int edits = dice.between(1, 3); edits > 0; --edits) {
      damaged.replace(dice.below(damaged.size()), dice.below(4), dice.text(3, "[]{}:,-&*<|#'\"\n\t @0a\xff"));
    }
    Diagnostics diagnostics;
    request.spec_path = folder.write("fit.yaml", damaged);
    const auto result = resolve(request, diagnostics);
    CHECK_MESSAGE((result ? !result->plan.hosts.empty() : !diagnostics.render().empty()), damaged);
  }
}

}  // namespace tpurun
