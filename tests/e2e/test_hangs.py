"""Naming the rank that hangs an unchanged job."""

import json
import os
import pty
import re
import select
import signal
import textwrap

import pytest

from support.bed import require_py_spy
from support.hangs import SETUP, environment, named_rank, start_hang, training
from support.programs import python
from support.tools import path_with, path_with_new_torch
from support.waiting import wait_until

STALL = {"stall": "4s", "kill": "1s"}


def start_gloo(bed, source, group="", **keys):
    start = f'dist.init_process_group("gloo", {group}); ones = torch.ones(4); dist.barrier()\n'
    command = python(bed, SETUP + start + textwrap.dedent(source), "train.py")
    return bed.start_job(command, **{"env": {"PATH": path_with_new_torch()}, "timeouts": STALL, **keys})


@pytest.mark.parametrize(
    ("program", "hang", "place"),
    [
        ("DDP", "stuck loader", "waits for its data loader, which is in forever (train.py:"),
        ("FSDP2", "stopped process", "is stopped by a signal"),
        ("Trainer", "deadlock", "is in deadlock (train.py:"),
    ],
)
def test_a_hang_is_named_long_before_it_ends_the_job(cluster, program, hang, place):
    require_py_spy()
    bed = cluster(3)
    run = start_hang(bed, program, hang, 1, 40).wait_for(place)
    assert re.search(r"ranks 0,2 have waited \d+ s in \w+ \d+ \(train.py:\d+\); rank 1 on h2 ", run.err), run
    assert "ranks 0,2 have waited" in bed.start("status").wait(clean=False).out
    run.signal(signal.SIGINT).wait().expect(130)


def test_lightning_shows_its_bar_its_pace_and_its_hang(cluster):
    bed = cluster(2)
    bed.write_spec(
        training(bed, "Lightning", "wait_for('go'); spin()", 1, 150, steps=1000), env=environment("Lightning")
    )
    master, terminal = pty.openpty()
    run = bed.start("fit.yaml", stdout=terminal, stderr=terminal)
    shown = bytearray()

    def shows(pattern):
        while select.select([master], [], [], 0)[0]:
            shown.extend(os.read(master, 65536))
        return re.search(pattern, shown)

    wait_until(lambda: shows(rb"Epoch 0: .*? 1\d\d/1000 "), lambda: f"a bar in {shown[-999:]}", 120)
    chief = json.loads(bed.start("status", "--json").wait(clean=False).out)["ranks"][0]
    assert (
        chief["step"].endswith("/1000") and chief["seconds_left"] > 0 and chief["collectives_per_second"] > 0
    )
    bed.write("go", "")
    wait_until(
        lambda: shows(rb"rank 1 on h2 has not entered it, and is in (spin|wait_for)"), lambda: shown[-999:]
    )
    run.signal(signal.SIGINT).wait().expect(130)
    os.close(master)
    os.close(terminal)


def test_a_rank_that_spins_is_a_stall(cluster):
    require_py_spy()
    run = start_gloo(cluster(3), "RANK == 2 and spin(); dist.all_reduce(ones)").wait().expect(124)
    assert run.cause["rank"] == 2 and "is in spin (train.py:" in run.cause["message"]
    assert run.cause["evidence"][0].startswith("rank 2 in spin") and "hang" in run.warnings


def test_a_chain_of_waits_leads_to_the_rank_that_waits_for_nobody(cluster):
    source = """
        pair = dist.new_group([1, 2])
        if RANK == 2: spin()
        if RANK == 1: dist.all_reduce(ones, group=pair)
        dist.all_reduce(ones)
        """
    cause = start_gloo(cluster(3), source).wait().expect(124).cause
    assert cause["rank"] == 2 and "of group 1" in cause["message"] and "for ranks 1-2" in cause["message"]


def test_sends_and_receives_are_taken_from_the_stacks(cluster):
    require_py_spy()
    source = "spin() if RANK == 2 else dist.recv(ones, RANK + 1)"
    cause = start_gloo(cluster(3), source).wait().expect(124).cause
    assert cause["rank"] == 2 and re.search(
        r"rank 0 has waited .* in recv \(train.py:\d+\) for rank 1", cause["message"]
    )


def test_with_the_recorder_switched_off_stacks_still_tell(cluster):
    require_py_spy()
    env = {**environment("DDP"), "TORCH_FR_BUFFER_SIZE": 0}
    source = "assert os.environ['TORCH_FR_BUFFER_SIZE'] == '0'; RANK == 1 and spin(); dist.all_reduce(ones)"
    cause = start_gloo(cluster(2), source, env=env).wait().expect(124).cause
    assert cause["rank"] == 1 and "stacks alone" in cause["notes"][0]


def test_a_frameworks_timeout_is_an_echo(cluster):
    require_py_spy()
    group = "timeout=__import__('datetime').timedelta(seconds=600)"
    source = """
        brief = dist.new_group(timeout=__import__("datetime").timedelta(seconds=3))
        RANK == 2 and forever(); dist.all_reduce(ones, group=brief)
        """
    run = start_gloo(cluster(3), source, group, timeouts={}).wait().expect(1)
    assert (run.cause["kind"], run.cause["rank"]) == ("rank-missing", 2) and "in forever" in run.cause[
        "message"
    ]


@pytest.mark.parametrize(("limit", "code"), [("off", 0), ("3s", 124)])
def test_a_rank_that_moves_is_left_alone_unless_the_spec_says_otherwise(cluster, limit, code):
    source = "RANK == 1 and evaluate(9); dist.all_reduce(ones); dist.barrier(); dist.destroy_process_group()"
    run = start_gloo(cluster(2), source, timeouts={"stall": "3s", "collective": limit}).wait().expect(code)
    assert "hang" not in run.warnings
    assert not code or (run.cause["kind"], run.cause["rank"]) == ("collective-timeout", 1)


@pytest.mark.parametrize(
    ("odd", "shown"),
    [
        ("dist.barrier()", "rank 1 called barrier"),
        ("dist.all_reduce(torch.ones(4000))", "rank 1 called all_reduce on 4000 Float"),
    ],
)
def test_ranks_that_disagree_end_the_job_at_once(cluster, odd, shown):
    run = start_gloo(cluster(4), f"{odd} if RANK == 1 else dist.all_reduce(ones)", timeouts={}).wait()
    assert run.code != 0 and (run.cause["kind"], run.cause["rank"]) == ("mismatch", 1), run
    assert shown in run.cause["message"] and "called all_reduce on 4 Float" in run.cause["message"]


def test_under_torchrun_its_own_rank_is_named(cluster):
    require_py_spy()
    bed = cluster(1)
    command = training(bed, "DDP", "spin()", 1, 3).replace("python3", "torchrun --nproc-per-node 2")
    script = (bed.work / "train.py").read_text().replace('os.environ["TPURUN_RANK"]', 'os.environ["RANK"]')
    bed.write("train.py", script)
    run = bed.job(
        command, env={"PATH": path_with_new_torch()}, timeouts={"stall": "10s", "kill": "1s"}
    ).expect(124)
    assert named_rank(run) == 1


def test_jax_and_mpi_are_judged_by_their_stacks(network):
    require_py_spy()
    bed = network(2)
    source = """
        import jax; from jax.experimental import multihost_utils
        jax.distributed.initialize(); multihost_utils.sync_global_devices("a")
        def spin():
            while True: pass
        RANK == 1 and spin(); multihost_utils.sync_global_devices("a")
        """
    cause = bed.job(python(bed, source), env={"PATH": path_with("jax")}, timeouts=STALL).expect(124).cause
    assert cause["rank"] == 1 and "in sync_global_devices (job.py:" in cause["message"]

    source = "from mpi4py import MPI; RANK == 1 and forever(); MPI.COMM_WORLD.Barrier()"
    cause = bed.job(python(bed, source), timeouts=STALL).expect(124).cause
    assert cause["rank"] == 1 and "in MPI_Barrier (job.py:" in cause["message"]


def test_the_jobs_time_limit_shows_stacks(here):
    require_py_spy()
    run = here.job(python(here, "def epoch(): work(1000)\nepoch()"), timeouts={"job": "2s"}).expect(124)
    assert any("in epoch" in line for line in run.cause["evidence"])


def test_stacks_are_whole_and_safe_to_take_from_busy_threads(here):
    require_py_spy()
    source = """
        def churn(depth): return churn(depth - 1) if depth else [0] * 9
        def helper():
            while not os.path.exists("go"): churn(200)
        for _ in range(4): threading.Thread(target=helper).start()
        threading.Thread(target=wait_for, args=["go"]).start(); say("up")
        """
    run = here.start_job(python(here, source)).wait_for("up")
    shown = "".join(here.start("stacks").wait(clean=False).expect(0).out for _ in range(8))
    assert "in another thread, in wait_for" in shown and "in helper" in shown
    here.write("go", "")
    run.wait().expect(0)


def test_where_stacks_are_forbidden_tpurun_says_so(here):
    source = "import ctypes; ctypes.CDLL(None).prctl(4, 0); say('up'); wait_for('go')"  # PR_SET_DUMPABLE
    run = here.start_job(python(here, source)).wait_for("up")
    assert "the stacks of rank 0 cannot be read" in here.start("stacks").wait(clean=False).expect(0).out
    here.write("go", "")
    run.wait().expect(0)


@pytest.mark.parametrize("printing", ["echo 'loss NaN'; sleep 1000", "printf 'loss NaN' >&2"])
def test_fail_line_ends_the_job_as_that_ranks_failure(here, printing):
    command = f"echo 'loss 0.5'; if [ $RANK = 1 ]; then {printing}; fi"
    run = here.job(command, procs_per_node=2, fail={"line": "loss (NaN|inf)"}).expect(1)
    assert (run.cause["kind"], run.cause["rank"]) == ("failing-line", 1) and "`loss NaN`" in run.cause[
        "message"
    ]


def test_check_network_names_the_slow_host(network):
    bed = network(4)
    for host in bed.hosts:
        bed.shape(host, "4mbit" if host == "h3" else "60mbit")
    bed.write_spec("true")
    run = bed.run("check", "--network", "fit.yaml").expect(0)
    assert re.findall(r"warning: (.*): its link is slow: it (\w+)", run.out) == [("h3", "sends")]
