"""Real training jobs, from the examples in configs/."""

import re

import pytest

from support.tools import path_with


def losses(run, rank):
    return [float(loss) for loss in re.findall(rf"^\[{rank} \w+\] step \d+ loss (\S+)$", run.out, re.M)]


def expect_trained(run, world_size):
    run.expect(0)
    assert losses(run, 0)[-1] < losses(run, 0)[0] / 10
    weights = re.findall(r"weights sum to (\S+)", run.out)
    assert len(weights) == world_size and len(set(weights)) == 1
    assert run.states == ["succeeded"] * world_size
    assert run.warnings == []


def test_the_demo_fits_its_line_without_ssh_or_a_framework(here):
    here.copy_example("demo")
    run = here.run("fit.yaml").expect(0)
    assert re.findall(r"y = .*", run.out) == ["y = 3.00 x -2.00"] * 4


def test_ddp_trains_on_four_hosts(cluster):
    bed = cluster(4)
    bed.copy_example("ddp")
    expect_trained(bed.run("fit.yaml", env={"PATH": bed.path(path_with("torch"))}), 4)


def test_a_killed_ddp_rank_ends_the_job_at_once_with_its_status(cluster):
    bed = cluster(4)
    bed.copy_example("ddp")
    run = bed.start(
        "fit.yaml",
        "--set",
        "timeouts.kill=1h",
        "--",
        "python3 train.py --steps 100000000",
        env={"PATH": bed.path(path_with("torch"))},
    )
    run.wait_for("step 50 loss", 4)
    bed.rank_processes(2)[0].kill()
    run.wait().expect(137)
    assert (run.cause["rank"], run.cause["host"]) == (2, "h3")


def test_two_ddp_jobs_share_hosts_with_misleading_names_and_a_dead_interface(network):
    bed = network(2)
    for index, host in enumerate(bed.hosts):
        bed.hosts_file(host).write_text(f"127.0.0.1 localhost\n127.0.1.1 {host}\n")
        bed.ip(
            host,
            "link add dead0 up type veth peer name dead1",
            f"addr add 10.1.0.{index + 1}/24 dev dead0",
            "route add default dev dead0 onlink via 10.1.0.254",
        )
    bed.copy_example("ddp")
    env = {"PATH": bed.path(path_with("torch"))}
    runs = [bed.start("fit.yaml", "-H", "h1,h2", "--run-dir", name, env=env) for name in "ab"]
    for run in runs:
        run.wait().expect(0)
        assert losses(run, 1)[-1] < losses(run, 1)[0] / 10


@pytest.mark.parametrize("flags", [[], ["--set", "transport=openssh"]])
def test_the_demo_runs_across_hosts(cluster, flags):
    bed = cluster(2)
    bed.copy_example("demo")
    run = bed.run("fit.yaml", "-H", "h1,h2", "--procs-per-node", "2", *flags).expect(0)
    assert [line[:6] for line in run.lines if "y = 3.00" in line] == ["[0 h1]", "[1 h1]", "[2 h2]", "[3 h2]"]
