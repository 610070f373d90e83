"""The mesh master hang, in every shape, and the jobs that only look like it."""

import pytest

from support.programs import MESH_LINE, python

LINGER = {"linger": "3s"}


def spawned(body, method="spawn"):
    return f"""
import multiprocessing
def core(ordinal):
    work(0.2)
    {body}
if __name__ == "__main__":
    cores = [multiprocessing.get_context("{method}").Process(target=core, args=(i,)) for i in range(4)]
    for each in cores: each.start()
    for each in cores: each.join()
"""


@pytest.mark.parametrize("command", ["./fit.sh", "./fit.sh 2>&1 | tee train.log"])
def test_the_example_ends_with_0_from_a_spec_with_only_a_command(cluster, command):
    bed = cluster(1)
    bed.copy_example("mesh-master")
    run = bed.run("fit.yaml", "-H", "h1", "--", command).expect(0)
    assert run.warnings == ["mesh-wait"]
    for words in ["written: out/pytorch_model.bin\n", "must be called on every core", "in rendezvous"]:
        assert words in run.err, run
    assert "fit.sh is done" not in run.out


def test_the_mended_example_ends_by_itself(here):
    here.copy_example("mesh-master")
    run = here.run("fit.yaml", "--", "./fit.sh --save-on-every-core").expect(0)
    assert run.warnings == [] and "fit.sh is done" in run.out


def test_one_waiter_on_each_host_of_a_pod(cluster):
    bed = cluster(3)
    run = bed.job(
        python(bed, spawned("if ordinal == 0: RANK == 0 and save(); mesh_line(); forever()"))
    ).expect(0)
    assert "ranks 0-2 wait for the mesh master" in run.err


def test_a_rank_that_waits_after_the_chief_has_gone(cluster):
    bed = cluster(3)
    command = f"if [ $RANK = 1 ]; then echo '{MESH_LINE}' >&2; sleep 1000; fi"
    bed.job(command, finish=LINGER).expect(124)
    run = bed.job("[ $RANK != 0 ] || echo weights >model.bin; " + command).expect(0)
    assert run.states == ["succeeded", "stopped", "succeeded"]


def test_a_child_that_the_waiter_starts_may_load_its_libraries(here):
    # As a `sleep` does whose files are not in the page cache. It starts after the look that the line causes.
    child = "perl -e 'open F, q(/bin/sh); read F, $text, 60000; sleep 1000'"
    script = f"echo '{MESH_LINE}' >&2; sleep 0.1; {child}; :"
    run = here.job(script, finish=LINGER, timeouts={"stall": "20s"}).expect(124)
    assert run.cause["kind"] == "mesh-wait"


def on_four_cores(bed, flags, body):
    """Without the hook tpurun only knows the peers that it has seen, so they wait until it has looked."""
    bed.copy_example("mesh-master")
    source = f"""
import xm
def train(ordinal):
    say("alive"); wait_for("seen")
    {body}
xm.spawn(train, cores=4)
"""
    python(bed, source)
    run = bed.start_job(f"python3 {flags} job.py", finish=LINGER).wait_for("alive", 4)
    bed.start("status").wait(clean=False).expect(0)
    bed.write("seen", "")
    return run.wait()


@pytest.mark.parametrize("flags", ["", "-E"], ids=["with the hook", "without"])
def test_a_rendezvous_that_was_met_is_no_evidence(here, flags):
    body = "ordinal == 0 and save(); xm.rendezvous()\n    if ordinal == 0: time.sleep(6); sys.exit(3)"
    on_four_cores(here, flags, body).expect(1)


def test_a_parent_is_not_taken_for_the_waiter_of_a_rendezvous_that_was_met_at_once(here):
    here.copy_example("mesh-master")
    source = """
import xm
def train(ordinal):
    save(); xm.rendezvous(); time.sleep(6); sys.exit(3)
say("the parent has written enough for the line to be its own")
xm.spawn(train, cores=1)
"""
    here.job(python(here, source), finish=LINGER, outputs="model.bin").expect(1)


def test_the_hang_ends_without_the_hook(here):
    run = on_four_cores(here, "-E", "if ordinal == 0: save(); xm.rendezvous()")
    assert run.expect(0).warnings == ["mesh-wait"]


def test_a_wait_without_the_line_is_seen_by_the_hook(here):
    here.write("torch_xla/__init__.py", "")
    here.write("torch_xla/xla_model.py", "import time\ndef rendezvous(): time.sleep(1000)")
    here.job(
        python(
            here, spawned("if ordinal == 0: from torch_xla import xla_model; save(); xla_model.rendezvous()")
        )
    ).expect(0)


def test_the_same_mistake_in_mid_run_is_a_stall(here):
    body = "if ordinal == 0: save(); mesh_line()\n    forever()"
    run = here.job(python(here, spawned(body)), finish={"linger": "1s"}, timeouts={"stall": "5s"}).expect(124)
    assert run.report["outcome"] == "stalled" and "every core" in run.cause["hint"]


@pytest.mark.parametrize(
    ("body", "finish", "code"),
    [
        ("if ordinal == 0: mesh_line(); forever()", {}, 124),
        ("if ordinal == 0: save('x.tmp'); save('train.log'); mesh_line(); forever()", {}, 124),
        ("if ordinal == 0: save(); mesh_line(); forever()", {"when": "all"}, 124),
        ("if ordinal == 0: save(); mesh_line(); forever()\n    if ordinal == 2: sys.exit(5)", {}, 5),
        ("if ordinal == 0: save(); mesh_line(); forever()\n    if ordinal == 2: raise ValueError", {}, 1),
    ],
    ids=["no file", "only incidental files", "when all", "a peer exited 5", "a peer raised"],
)
def test_without_the_evidence_it_is_no_success(here, body, finish, code):
    here.job(python(here, spawned(body, "fork")), finish={**LINGER, **finish}).expect(code)


@pytest.mark.parametrize(
    "body",
    [
        "mesh_line(); work(0.6)\n    if ordinal == 0: save(); time.sleep(6); say('uploaded')",
        "mesh_line(); time.sleep(0.7); say('step 1')\n    if ordinal == 0: save(); time.sleep(6); say('uploaded')",
        "if ordinal == 0: save(); mesh_line(); forever()\n    if ordinal == 1: save('b'); time.sleep(6); say('uploaded')",
    ],
    ids=["worked since the line", "printed since the line", "a peer sleeps beside the waiter"],
)
def test_a_process_that_only_sleeps_is_left_alone(here, body):
    assert "uploaded" in here.job(python(here, spawned(body, "fork")), finish={"linger": "1s"}).expect(0).out


def test_a_rank_that_worked_since_the_line_keeps_its_late_failure(cluster):
    bed = cluster(3)
    bed.job(python(bed, "mesh_line(); work(0.5); save()\nif RANK == 1: time.sleep(6); sys.exit(3)")).expect(3)


def test_a_rank_that_left_while_most_wait_is_named(cluster):
    bed = cluster(3)
    run = bed.job(python(bed, "if RANK != 2: mesh_line(); forever()"), finish=LINGER).expect(124)
    assert (run.cause["kind"], run.cause["rank"]) == ("left-early", 2)


@pytest.mark.parametrize("name", ["console", r"$(printf 'caf\351')"], ids=["plain", "not UTF-8"])
def test_a_redirected_console_is_no_written_file(cluster, name):
    bed = cluster(1)
    command = python(bed, "say('training')\nif RANK == 0: mesh_line(); forever()")
    # The agent is held up for the whole life of rank 1's Python.
    script = f"""
        hold() {{ [ $RANK = 0 ] || kill -$1 $(ps -o ppid= -p $PPID); }}
        hold STOP; {command} > {name}.$RANK.txt; hold CONT
    """
    bed.job(script, procs_per_node=2, finish=LINGER).expect(124)


def test_a_process_without_peers_needs_its_outputs_declared(here):
    command = python(here, "save(); mesh_line(); forever()")
    assert "`outputs: [model.bin]`" in here.job(command, finish=LINGER).expect(124).cause["hint"]
    here.job(command, finish=LINGER, outputs=["model.bin"]).expect(0)
    here.job(command, finish=LINGER, outputs=["model.bin", "more.bin"]).expect(124)
