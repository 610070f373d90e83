"""A collective never hangs: dead, late and mismatched peers, Ctrl-C, and strangers."""

import re
import signal

import pytest

from support.bed import require_py_spy
from support.programs import python

# Each rank outlives SIGTERM, so that it can say what its call gave.
TELLING = """
import signal, numpy as np, tpurun
signal.signal(signal.SIGTERM, signal.SIG_IGN)
data = np.ones(4, "f4")
tpurun.all_reduce(data)
tpurun.barrier()
try:
{}
except tpurun.Error as error:
    say(f"error: {{error}}")
    raise
"""


def telling(bed, *lines):
    return python(bed, TELLING.format("\n".join("    " + line for line in lines)))


def errors(run):
    return re.findall(r"error: (.*)", run.out)


@pytest.mark.parametrize("count", [2, 1_000_000])
def test_a_killed_rank_fails_every_call_and_is_named(cluster, count):
    bed = cluster(2)
    command = telling(bed, f"data = np.zeros({count}); say('up')", "while True: tpurun.all_reduce(data)")
    run = bed.start_job(command, procs_per_node=2, timeouts={"kill": "1h"}).wait_for("up", 4)
    bed.rank_processes(3)[0].kill()
    assert run.wait().expect(137).cause["rank"] == 3
    assert len(errors(run)) == 3 and all("rank 3 on h2" in error for error in errors(run))


@pytest.mark.parametrize("leaving", ["sys.exit(0)", "os._exit(0)", "os.fork() and os._exit(0); forever()"])
@pytest.mark.parametrize("call", ["tpurun.all_reduce(data)", "tpurun.recv(data, 3)"])
def test_a_rank_that_leaves_with_0_is_named(cluster, leaving, call):
    bed = cluster(2)
    command = telling(bed, f"if RANK == 3: signal.signal(signal.SIGTERM, signal.SIG_DFL); {leaving}", call)
    run = bed.job(command, procs_per_node=2, timeouts={"kill": "1h"}).expect(1)
    assert (run.cause["kind"], run.cause["rank"]) == ("left-early", 3)
    assert len(errors(run)) == 3 and all("rank 3 on h2" in error for error in errors(run))


def test_a_rank_may_exit_at_once_after_its_last_call(cluster):
    bed = cluster(2)
    source = """
        import numpy as np, tpurun
        data = np.full(3_000_000, RANK, "f4")
        tpurun.broadcast(data)
        assert not data.any()
        if RANK == 0: tpurun.send(b"last", 3); os._exit(0)
        if RANK == 3:
            while os.system("tpurun-ctl barrier 2>&1 | grep -q exited"): pass
            tpurun.recv(bytearray(4), 0)
        """
    bed.job(python(bed, source), procs_per_node=2).expect(0)


def test_a_lost_host_fails_the_call(network):
    bed = network(2)
    command = telling(bed, "say('up')", "while True: tpurun.all_reduce(data)")
    run = bed.start_job(command, timeouts={"host": "2s", "kill": "1h"}).wait_for("up", 2)
    bed.crash("h2")
    assert "h2 was lost" in errors(run.wait().expect(75))[0]


@pytest.mark.parametrize(
    ("odd", "usual", "calls"),
    [
        (
            "all_reduce(data, 'max')",
            "all_reduce(data)",
            ["all_reduce #2 (max of 4 float32)", "all_reduce #2 (sum of 4 float32)"],
        ),
        ("all_reduce(data.view('i4'))", "all_reduce(data)", ["4 int32", "4 float32"]),
        ("all_reduce(np.ones(900_000, 'f4'))", "all_reduce(data)", ["900000 float32", "of 4 float32"]),
        ("broadcast(data, 3)", "broadcast(data, 0)", ["root 3", "root 0"]),
        (
            "world.barrier()",
            "all_gather(np.ones(16, 'f4'), data)",
            ["barrier #2", "all_gather #2 (4 float32)"],
        ),
    ],
)
def test_ranks_that_disagree_are_shown_both_calls(cluster, odd, usual, calls):
    bed = cluster(2)
    run = bed.job(
        telling(bed, f"tpurun.{odd} if RANK == 3 else tpurun.{usual}"),
        procs_per_node=2,
        timeouts={"kill": "1h"},
    ).expect(1)
    assert len(errors(run)) == 4
    for error in [*errors(run), run.cause["message"]]:
        assert all(call in error for call in [*calls, "rank 3 on h2"]), error
    assert "the same collective calls" in run.cause["hint"]


def test_a_stall_names_the_call_and_the_rank_and_the_waiters_sleep(cluster):
    require_py_spy()
    bed = cluster(2)
    source = """
        import array, tpurun
        for step in range(1, 2000):
            if step == 1041 and RANK == 7: forever()
            tpurun.all_reduce(array.array("f", [0]))
        """
    run = bed.job(python(bed, source), procs_per_node=4, timeouts={"stall": "3s"}).expect(124)
    assert "ranks 0-6 wait in all_reduce #1041 for rank 7; rank 7 on h2 is in forever" in run.cause["message"]
    assert run.cause["rank"] == 7


def test_a_rank_that_never_joins(here):
    command = python(
        here, "import tpurun\nif RANK == 1: forever() if sys.argv[1:] else sys.exit()\ntpurun.world.barrier()"
    )
    run = here.job(command + " idle", procs_per_node=3, timeouts={"rendezvous": "2s"}).expect(124)
    assert "ranks 0,2 wait in the rendezvous for rank 1" in run.cause["message"] and run.cause["rank"] == 1
    run = here.job(command, procs_per_node=3).expect(1)
    assert (run.cause["kind"], run.cause["rank"]) == ("left-early", 1)


def test_the_report_names_a_straggler(here):
    source = """
        import tpurun
        tpurun.world.barrier()
        for _ in range(30):
            if RANK == 2 or sys.argv[1:]: time.sleep(0.1)
            tpurun.world.barrier()
        """
    (warning,) = here.job(python(here, source), procs_per_node=3).expect(0).report["warnings"]
    assert (warning["kind"], warning["rank"]) == ("straggler", 2)
    assert here.job(python(here, source) + " all", procs_per_node=3).expect(0).warnings == []


@pytest.mark.parametrize(
    "call", ["tpurun.world.barrier()", "tpurun.get('key')", "tpurun.recv(bytearray(1), 1)"]
)
def test_ctrl_c_interrupts_a_blocked_call(here, call):
    source = f"""
        import tpurun
        tpurun.world.barrier()
        if RANK == 1: wait_for("interrupted"); sys.exit()
        try:
            threading.Timer(0.5, say, ["blocked"]).start()
            {call}
        except KeyboardInterrupt:
            save("interrupted")
        """
    run = here.start_job(python(here, source), procs_per_node=2).wait_for("blocked")
    here.rank_processes(0)[0].kill(signal.SIGINT)
    assert "Traceback" not in run.wait().expect(0).err


def test_a_job_that_is_stopped_can_still_checkpoint_together(here):
    source = """
        import signal, tpurun
        stopping = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: stopping.set())
        tpurun.world.barrier(); say("up"); stopping.wait()
        tpurun.world.barrier(); tpurun.barrier(); say("saved")
        """
    run = here.start_job(python(here, source), procs_per_node=2).wait_for("up", 2)
    assert run.signal(signal.SIGTERM).wait().expect(143).out.count("saved") == 2


def test_strangers_change_nothing_and_nothing_stays_in_dev_shm(network):
    bed = network(2)
    source = """
        import numpy as np, tpurun
        group = tpurun.new_group(range(4))
        say("up"); wait_for("go")
        data = np.ones(100_000)
        group.all_reduce(data)
        assert (data == 4).all() and os.listdir("/dev/shm") == []
        """
    run = bed.start_job(python(bed, source), procs_per_node=2).wait_for("up", 4)
    ports = re.findall(r":(2\d{4}) ", bed.as_root("h2", "ss -Hltn"))
    assert len(ports) == 2
    stranger = f"""
import socket, time
open_ones = [socket.create_connection(("h2", port)) for port in {ports} for _ in range(300)]
for i, caller in enumerate(open_ones): caller.sendall([b"", b"GET", bytes(40), bytes(5000)][i % 4])
print("called", flush=True); time.sleep(1000)"""
    bed.spawn("python3", "-c", stranger).wait_for("called")
    bed.write("go", "")
    run.wait(clean=False).expect(0)
