"""What a worker gets: its command, variables, folder and addresses."""

import json
import os

import pytest

AWKWARD = [
    "two words",
    "it's",
    '"quoted"',
    "line\nbreak",
    "$(touch injected)",
    "`id`",
    "naïve 日本語 🙂",
    "",
    "a\\b",
    "*",
]
DUMP = ["python3", "-c", "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"]


def dumps(run):
    run.expect(0)
    return sorted(
        (json.loads(line) for line in run.out.splitlines()), key=lambda dump: int(dump[1]["TPURUN_RANK"])
    )


def environments(run):
    return [environment for _, environment in dumps(run)]


def test_ranks_follow_the_hosts_with_the_chief_first(cluster):
    bed = cluster(2)
    run = bed.job(DUMP, "--no-prefix", nodes=["h1", {"address": "h2", "chief": True, "procs": 2}])
    envs = environments(run)

    def column(*names):
        (values,) = {tuple(env[name] for env in envs) for name in names}
        return " ".join(values)

    assert column("TEST_HOST") == "h2 h2 h1"
    assert column("TPURUN_RANK", "RANK", "ROLE_RANK") == "0 1 2"
    assert column("TPURUN_LOCAL_RANK", "LOCAL_RANK") == "0 1 0"
    assert column("TPURUN_LOCAL_WORLD_SIZE", "LOCAL_WORLD_SIZE") == "2 2 1"
    assert column("TPURUN_NODE_RANK", "GROUP_RANK") == "0 0 1"
    assert column("TPURUN_WORLD_SIZE", "WORLD_SIZE") == "3 3 3"
    assert column("TPURUN_HOSTS") == "h2,h1 h2,h1 h2,h1"
    assert column("TPURUN_RUN_ID", "TORCHELASTIC_RUN_ID").split() == [run.report["run_id"]] * 3
    assert len(set(column("TPURUN_MASTER_PORT", "MASTER_PORT").split())) == 1
    assert column("TORCHELASTIC_USE_AGENT_STORE") == "False False False"
    assert ["OMP_NUM_THREADS" in env for env in envs] == [True, True, False]


@pytest.mark.parametrize("hosts", [0, 1])
def test_arguments_and_values_arrive_exactly(cluster, hosts):
    bed = cluster(hosts)
    values = {f"V{i}": text for i, text in enumerate(AWKWARD)}
    bed.write_spec(["false"], env=values)
    not_utf8 = os.fsdecode(b"\xff\xfe")
    ((arguments, env),) = dumps(bed.run("fit.yaml", "--no-prefix", "--", *DUMP, *AWKWARD, not_utf8))
    assert arguments == [*AWKWARD, not_utf8]
    assert {name: env[name] for name in values} == values
    assert not (bed.work / "injected").exists()


def test_values_are_text_and_only_variables_expand(cluster):
    bed = cluster(1)
    bed.write(
        "fit.yaml",
        f"""
        command: {json.dumps(DUMP)}
        nodes: [h1]
        env:
          A: False
          B: 1.10
          C: 010
          D: null
          E:
          F: $TEST_HOST/${{TPURUN_RANK}}x/$$A/$B/$UNSET/${{not a name}}/$
          G: spec
        """,
    )
    (env,) = environments(bed.run("fit.yaml", "--no-prefix", "-e", "G=flag=1"))
    assert [env[name] for name in "ABCDEFG"] == [
        "False",
        "1.10",
        "010",
        "null",
        "",
        "h1/0x/$A/1.10//${not a name}/$",
        "flag=1",
    ]


def test_forwarded_values_arrive_and_are_kept_nowhere(cluster):
    bed = cluster(1)
    secrets = {"WANDB_KEY": "s3cret-$HOME", "TOKEN": "s3cret-2", "OTHER": "s3cret-3", "RANK": "s3cret-4"}
    bed.write_spec(
        """[ "$WANDB_KEY $TOKEN ${OTHER-unset} $RANK" = "$(cat expected)" ]""", forward_env=["WANDB_*", "R*"]
    )
    bed.write("expected", "s3cret-$HOME s3cret-2 unset 0")
    run = bed.run("fit.yaml", "-v", "-e", "TOKEN", env=secrets).expect(0)
    kept = b"".join(path.read_bytes() for path in run.directory.iterdir()).decode(errors="replace")
    plan = bed.run("plan", "fit.yaml", "--json", "-e", "TOKEN", env=secrets).expect(0)
    assert "WANDB_KEY" in kept and "TOKEN" in plan.out
    assert "s3cret" not in kept + run.err + plan.out


def test_a_shell_string_stops_at_its_first_error_even_in_a_pipe(here):
    assert here.job("(exit 4) | cat\necho reached").expect(4).out == ""


def test_a_worker_has_default_signals_and_an_empty_stdin(here):
    here.write_spec("cat; grep -E 'SigIgn|SigBlk' /proc/self/status; ls /proc/self/fd")
    run = here.spawn("sh", "-c", "trap '' INT QUIT HUP CHLD; echo typed | tpurun --no-prefix fit.yaml").wait()
    assert run.expect(0).out.split() == ["SigBlk:", "0" * 16, "SigIgn:", "0" * 16, "0", "1", "2", "3"]


@pytest.mark.parametrize("command", [["no-such-program"], "no-such-program --flag"])
def test_a_command_that_is_not_found_names_the_host_and_its_path(cluster, command):
    run = cluster(1).job(command, env={"PATH": "/opt/odd:/usr/bin"}).expect(127)
    assert "h1" in run.cause["message"] and "/opt/odd:/usr/bin" in run.cause["message"]
    assert "no-such-program" in run.err


def test_a_command_that_may_not_be_executed_gives_126(here):
    here.write("script", "true")
    assert "Permission denied" in here.job(["./script"]).expect(126).cause["message"]


def test_the_work_folder(cluster):
    bed = cluster(1)
    bed.write("jobs/fit.yaml", "command: pwd\nnodes: h1\n")

    def folder(*flags):
        return bed.run("jobs/fit.yaml", "--no-prefix", *flags).expect(0).out.strip()

    assert folder() == f"{bed.work}/jobs"
    assert folder("--", "pwd") == str(bed.work)
    assert folder("--set", "workdir=~/.ssh") == f"{bed.home_as_seen('h1')}/.ssh"
    assert "/nowhere: No such file" in bed.run("jobs/fit.yaml", "--set", "workdir=/nowhere").expect(125).err


def test_a_host_without_the_specs_folder_uses_its_home_and_says_so(network):
    bed = network(1)
    run = (
        bed.spawn("sh", "-c", "mkdir /tmp/only-here && cd /tmp/only-here && tpurun -H h1 -- pwd")
        .wait()
        .expect(0)
    )
    assert run.out == "[0 h1] /home/tester\n"
    assert "/tmp/only-here does not exist on h1" in run.err


def test_activate_works_as_at_a_prompt(network):
    bed = network(1)
    bashrc = (
        "case $- in *i*) ;; *) return;; esac\necho Hello\nconda() { PATH=/envs/$2/bin:$PATH; }\nexec zsh\n"
    )
    (bed.home("h1") / ".bashrc").write_text(bashrc)
    bed.write("venv/bin/activate", "export VIRTUAL_ENV='a b!'\nexport RANK=stale\n")
    activate = "conda activate x\nsource venv/bin/activate"
    run = bed.job(
        'echo "${PATH}|$SEEN|$RANK"', "--no-prefix", activate=activate, env={"SEEN": "$VIRTUAL_ENV"}
    ).expect(0)
    assert "/envs/x/bin:" in run.out and run.out.endswith("|a b!|0\n")


def test_a_failing_activate_starts_nothing_and_shows_its_output(cluster):
    bed = cluster(2)
    run = bed.job("touch started", activate="[ $TEST_HOST = h1 ] || source missing/activate\ntrue").expect(
        125
    )
    assert run.cause["host"] == "h2" and "missing/activate: No such file" in run.err
    assert not (bed.work / "started").exists()


def test_one_worker_for_each_device(cluster):
    bed = cluster(1)
    assert len(bed.job("echo up", procs_per_node="cpus").expect(0).lines) == len(os.sched_getaffinity(0))
    no_gpus = bed.job("true", procs_per_node="gpus", activate="export CUDA_VISIBLE_DEVICES=").expect(125)
    assert "no GPU" in no_gpus.err


def test_the_master_address_is_one_that_the_other_hosts_reach(network):
    bed = network(2)
    # SSH comes in over an address that only the workstation can reach, and both hosts have a docker0.
    bed.ip("h1", "addr add 192.168.9.1/24 dev eth0")
    bed.ip("h0", "addr add 192.168.9.2/24 dev eth0")
    for host in bed.hosts:
        bed.ip(
            host,
            "link add docker0 up type veth peer name d1",
            "addr add 172.17.0.1/16 dev docker0",
            "route add default via 172.17.0.9",
        )
    envs = environments(bed.job(DUMP, "--no-prefix", nodes=["192.168.9.1", "h2"]))
    assert [(env["MASTER_ADDR"], env["GLOO_SOCKET_IFNAME"]) for env in envs] == [
        (bed.address("h1"), "eth0")
    ] * 2


def test_a_chief_behind_a_firewall_draws_a_warning_and_a_fixed_port_gets_through(network):
    bed = network(2)
    rules = "add table inet t; add chain inet t c { type filter hook input priority 0; }; add rule inet t c tcp dport != { 22, 29500 } reject"
    bed.as_root("h1", f"nft '{rules}'")
    run = bed.job("true").expect(0)
    assert run.warnings == ["unreachable-chief"] and "h2 cannot reach the chief h1" in run.err
    run = bed.job("echo $TPURUN_MASTER_PORT", "--no-prefix", env={"MASTER_PORT": 29500}).expect(0)
    assert run.warnings == [] and run.lines == ["29500"] * 2


def test_local_runs_the_same_spec_on_this_machine_alone(here):
    run = here.job(
        "echo $WORLD_SIZE $TEST_HOST",
        "--local",
        nodes=["far[1-9]"],
        procs_per_node=2,
        ssh={"key_file": "absent"},
    )
    assert run.expect(0).lines == ["[0 localhost] 2 h0", "[1 localhost] 2 h0"]
