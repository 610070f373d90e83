"""Commands that are launchers themselves: torchrun, accelerate launch, deepspeed and mpirun."""

import json

import pytest

from support.mpi import build
from support.tools import path_with, path_with_new_torch

TRAIN = """
    import ctypes, os, sys, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    total = torch.ones(1)
    dist.all_reduce(total)
    os.write(1, f"rank {dist.get_rank()} sum {total.item()}\\n".encode())
    if dist.get_rank() == dist.get_world_size() - 1:
        exec(sys.argv[-1])
    dist.barrier()
    dist.destroy_process_group()
"""
ACCELERATE_FLAGS = (
    "--num_machines $TPURUN_NUM_NODES --machine_rank $TPURUN_NODE_RANK --main_process_ip $TPURUN_MASTER_ADDR "
    "--main_process_port $TPURUN_MASTER_PORT --num_processes $TPURUN_TOTAL_SLOTS"
)


def train(bed, launcher, last_rank_does, *flags, module=None):
    bed.write("train.py", TRAIN)
    path = path_with(module) if module else path_with_new_torch()
    return bed.job(f"{launcher} train.py '{last_rank_does}'", *flags, env={"PATH": path})


@pytest.mark.parametrize("flags", ["", "--rdzv-backend=c10d"])
def test_torchrun_runs_once_on_each_host_and_needs_no_flags(network, flags):
    run = train(network(2), f"torchrun {flags}", "pass", "-H", "h1,h2:2").expect(0)
    assert sorted(line.split("] ")[1] for line in run.lines if " sum " in line) == [
        f"rank {r} sum 3.0" for r in range(3)
    ]
    assert (run.states, run.warnings) == (["succeeded"] * 2, [])


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("ctypes.string_at(0)", 139, "was killed by SIGSEGV"),
        ("1/0", 1, "raised ZeroDivisionError"),
        ("sys.exit(5)", 5, "sys.exit(5)"),
    ],
)
def test_a_crash_under_torchrun_is_the_cause(network, fault, status, words):
    run = train(network(2), "torchrun", fault, "-H", "h1,h2:2").expect(status)
    assert (
        run.cause["host"] == "h2"
        and "whose rank 2 " in run.cause["message"]
        and words in run.cause["message"]
    )


def test_a_rank_that_torchrun_starts_again_does_not_fail_the_job(here):
    here.write("flaky.py", "import os; assert os.environ['TORCHELASTIC_RESTART_COUNT'] == '1'")
    here.job("torchrun --max-restarts 1 flaky.py", env={"PATH": path_with_new_torch()}).expect(0)


@pytest.mark.parametrize("mode", ["--cpu", "--multi_gpu"])
def test_accelerate_runs_with_the_flags_that_tpurun_asks_for(network, mode):
    launcher = f"accelerate launch {mode} {ACCELERATE_FLAGS}"
    run = train(network(2), launcher, "ctypes.string_at(0)", module="accelerate").expect(139)
    assert run.out.count("sum 2.0") == 2 and "launcher-flags" not in run.warnings
    assert run.cause["host"] == "h2" and "whose rank 1 " in run.cause["message"]


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("cd src && accelerate launch train.py", f"add {ACCELERATE_FLAGS}\n"),
        ("deepspeed --no_ssh --master-port=1 train.py", "without --hostfile, --node_rank, --master_addr "),
        ("A=1 python -m torch.distributed.run --standalone train.py", "trains alone on each host"),
    ],
)
def test_flags_that_a_launcher_lacks_are_named(here, command, advice):
    run = here.run("plan", "--json", "-H", "a:4,b:4", "--", command).expect(0)
    assert advice in run.err
    assert json.loads(run.out)["world_size"] == 2


def test_launch_chief_prepares_every_host_and_runs_on_one(network):
    bed = network(3)
    bed.write("code/data", "x")
    command = (
        "cat $TPURUN_HOSTFILE; sleep 3; ssh h3 cat tpurun/fit/data tpurun/fit/ready; echo ${RANK-}${PMI_FD-}"
    )
    keys = {"sync": "code", "setup": "echo y >ready", "timeouts": {"stall": "2s"}}
    run = bed.job(command, "-H", "h1:2,h2,h3", launch="chief", **keys).expect(0)
    assert [line[7:] for line in run.out.splitlines()] == ["h1 slots=2", "h2 slots=1", "h3 slots=1", "xy", ""]
    assert (run.states, run.warnings) == (["succeeded"], ["silent"])


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("crash", 139, "its rank 1 on h2 was killed by signal 11"),
        ("exit 3", 3, "its rank 1 exited with status 3"),
    ],
)
def test_mpirun_on_the_chief_has_its_crashed_rank_named(network, fault, status, words):
    bed = network(2)
    command = f"mpirun.openmpi --hostfile $TPURUN_HOSTFILE {build(bed, 'openmpi')} {fault}"
    assert "say `launch: chief`" in bed.job(command).expect(2).err
    run = bed.start_job(command, launch="chief").wait(clean=False).expect(status)
    assert words in run.cause["message"]
    bed.wait_until_clean()


def test_a_script_that_deals_with_its_launchers_failure_keeps_its_own_status(here):
    here.write("crash.py", "import os; os.abort()")
    env = {"PATH": path_with_new_torch()}
    assert "SIGABRT" in here.job("torchrun crash.py || exit 42", env=env).expect(42).cause["message"]
    run = here.job("torchrun crash.py || true; python3 -c '1/0'; true", env=env).expect(1)
    assert "ZeroDivisionError" in run.cause["message"]


def test_with_launch_chief_a_host_without_workers_is_redialled_and_a_finish_line_ends_the_job(network):
    bed = network(2)
    command = "echo up; until [ -e go ]; do sleep 0.1; done; echo over; sleep 1000"
    run = bed.start_job(command, launch="chief", finish={"line": "over", "linger": "1s"}).wait_for("] up")
    bed.drop_connections("h2")
    run.wait_for("h2 is back")
    bed.write("go", "")
    run.wait(clean=False).expect(0)
    bed.wait_until_clean()
