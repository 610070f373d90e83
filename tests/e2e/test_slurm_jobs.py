"""Jobs for which tpurun asks a real Slurm."""

import json
import re
import signal

import pytest

from support.programs import python
from support.saving import causes
from support.slurm import Slurm
from support.waiting import wait_until


@pytest.fixture
def slurm(network):
    return Slurm(network(3))


def start(slurm, command, *flags, wish=None, **keys):
    bed = slurm.bed
    bed.write("fit.yaml", json.dumps({"command": command, "slurm": {"nodes": 2, **(wish or {})}, **keys}))
    return bed.start("fit.yaml", *flags)


def await_no_jobs(slurm):
    wait_until(lambda: not slurm.jobs(), slurm.jobs)
    slurm.bed.wait_until_clean()


def occupy(slurm, *flags):
    slurm.call(
        "sbatch", "-N3", "--exclusive", "--job-name=other", "--output=/dev/null", *flags, "--wrap=sleep 1000"
    )


def test_a_job_is_submitted_followed_and_given_back(slurm):
    command = "echo $SLURM_JOB_PARTITION $SLURM_PROCID $(hostname); exit $((TPURUN_RANK / 3 * 7))"
    run = start(slurm, command, wish={"partition": "short", "time": "4m"}).wait(clean=False).expect(0)
    assert run.lines == ["[0 h1] short 0 h1", "[1 h2] short 1 h2"]
    await_no_jobs(slurm)
    run = start(slurm, command, procs_per_node=2).wait(clean=False).expect(7)
    assert (run.cause["rank"], run.cause["host"]) == (3, "h2")
    await_no_jobs(slurm)
    assert "sbatch --parsable" in slurm.bed.run("plan", "fit.yaml").expect(0).out
    slurm.bed.run("check", "fit.yaml").expect(0)
    assert slurm.jobs() == []


@pytest.mark.parametrize(
    ("wish", "reason"),
    [
        ({"partition": "none"}, "partition"),
        ({"partition": "short", "time": "1h"}, "time"),
        ({"nodes": 9}, "node"),
        ({"args": ["--hold"], "wait": "1s"}, "it is held"),
    ],
)
def test_an_allocation_that_does_not_come_is_explained(slurm, wish, reason):
    run = start(slurm, "true", wish=wish).wait().expect(125)
    assert run.cause["kind"] == "no-machines" and reason in run.cause["message"]
    await_no_jobs(slurm)


def test_a_detached_job_waits_its_turn_and_stop_cancels_it(slurm):
    bed = slurm.bed
    occupy(slurm)
    bed.write("code/word", "old")
    waiting = start(slurm, "echo up; sleep 1000", "-d", sync="code").wait(clean=False).expect(0)
    bed.write("code/word", "new")
    assert "+new" in bed.start("diff").wait(clean=False).expect(1).out
    assert "waits:" in waiting.err and "waits" in bed.start("status").wait(clean=False).expect(0).out
    bed.start("stop").wait(clean=False).expect(0)
    assert slurm.jobs() == ["other"]

    start(slurm, "echo up; until [ -e go ]; do sleep 0.1; done", "-d").wait(clean=False).expect(0)
    slurm.call("scancel", "--name=other")
    attached = bed.start("attach").wait_for("] up", 2)
    looked = bed.start("exec", "fit.yaml", "--", "echo job $SLURM_JOB_ID").wait(clean=False).expect(0)
    assert "job 3" in looked.out and "2 hosts checked" in bed.start("check", "fit.yaml").wait(clean=False).out
    bed.write("go", "")
    attached.wait(clean=False).expect(0)
    assert "given its machines back" in bed.start("fetch").wait(clean=False).expect(0).err
    await_no_jobs(slurm)


def test_a_laptop_submits_through_a_login_node(slurm):
    bed = slurm.bed
    bed.as_root("h3", f"cp {bed.extra_environment.pop('SLURM_CONF')} /run/slurm.conf")
    profile = bed.home("h3") / ".bashrc"
    profile.write_text("export SLURM_CONF=/run/slurm.conf\n")
    bed.write("code/word", "hello").parent.chmod(0o777)
    run = start(slurm, "cp word out-$TPURUN_RANK", via="h3", sync="code", outputs="out-*")
    run.wait(clean=False).expect(0)
    assert [path.read_text() for path in bed.work.glob("code/out-*")] == ["hello"] * 2
    bed.wait_until_clean()


RESUMES = """
    import signal
    def leave(*_): work(0.3); save(f"saved-{RANK}"); sys.exit(0)
    signal.signal(signal.SIGTERM, leave)
    say(f"job {os.environ['SLURM_JOB_ID']} resumes" if os.path.exists(f"saved-{RANK}") else "up")
    os.path.exists(f"saved-{RANK}") or forever()
"""


@pytest.mark.parametrize("how", ["time limit", "preempted"])
def test_a_job_that_slurm_ends_saves_and_is_queued_again(slurm, how):
    run = start(slurm, python(slurm.bed, RESUMES), wish={"time": "5m"}, restart=1).wait_for("] up", 2)
    (first,) = re.findall(r"as job (\d+)", run.err)
    if how == "preempted":
        slurm.call("sbatch", "-N3", "--exclusive", "--partition=urgent", "--output=/dev/null", "--wrap=true")
    else:
        slurm.call("scontrol", "update", f"job={first}", "EndTime=now+1")
    run.wait(clean=False).expect(0)
    assert run.out.count("resumes") == 2 and f"job {first} " not in run.out
    assert causes(run.report)[0][0] == "preempted" and how in run.err
    await_no_jobs(slurm)


def test_scancel_is_final_and_a_failed_rank_restarts_in_its_allocation(slurm):
    command = (
        "echo job $SLURM_JOB_ID attempt $TPURUN_ATTEMPT; [ $TPURUN_ATTEMPT$TPURUN_RANK != 01 ]; sleep 1000"
    )
    run = start(slurm, command, restart=5).wait_for("attempt 1", 2)
    assert len(set(re.findall(r"job (\d+) attempt", run.out))) == 1
    slurm.call("scancel", "--name=fit")
    run.wait(clean=False).expect(143)
    assert run.cause["kind"] == "cancelled" and run.report["attempts"] == 2
    await_no_jobs(slurm)


def test_the_allocation_ends_by_itself_when_tpurun_is_killed(slurm):
    start(slurm, "echo up; sleep 1000").wait_for("] up", 2).signal(signal.SIGKILL).wait(clean=False)
    await_no_jobs(slurm)


def test_clean_cancels_what_a_killed_tpurun_has_left_in_the_queue(slurm):
    occupy(slurm)
    slurm.call("sbatch", "--hold", "--job-name=fit", "--wrap=true")
    live = start(slurm, "true").wait_for("waits:")
    start(slurm, "true").wait_for("waits:").signal(signal.SIGKILL).wait(clean=False)
    assert "cancelled" in slurm.bed.start("clean", "fit.yaml").wait(clean=False).expect(0).out
    assert sorted(slurm.jobs()) == ["fit", "fit", "other"]
    slurm.call("scancel", "--name=other")
    live.wait(clean=False).expect(0)
