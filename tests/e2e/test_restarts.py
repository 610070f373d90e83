"""`restart` and `hooks`."""

import json
import signal

import pytest

from support.programs import python
from support.waiting import wait_until

LOG_HOOKS = {
    "before_attempt": "echo before $TPURUN_ATTEMPT $TPURUN_OUTCOME >>hooks",
    "after": 'echo after $TPURUN_ATTEMPT $TPURUN_OUTCOME $(grep -m1 -o "exit_code.*[0-9]" "$TPURUN_REPORT") >>hooks',
}


def hooks_log(bed):
    return (bed.work / "hooks").read_text().splitlines()


def test_every_attempt_starts_afresh_and_keeps_its_reason(cluster):
    bed = cluster(2)
    command = """
        [ $TPURUN_RANK = 1 ] || { sleep 0.2; tpurun-ctl put key $TPURUN_ATTEMPT; }
        echo $TPURUN_ATTEMPT $(tpurun-ctl get key); [ $TPURUN_ATTEMPT != 0 ] || echo saved >checkpoint
        tpurun-ctl barrier
        case $TPURUN_ATTEMPT.$TPURUN_RANK in 0.1) exit 3;; 2.*) ;; *) sleep 1000;; esac
        """
    run = bed.job(
        command,
        restart={"max": 2},
        hooks=LOG_HOOKS,
        timeouts={"stall": "2s"},
        outputs="checkpoint",
        env={"MASTER_PORT": "29871"},
    ).expect(0)
    assert (run.directory / "rank-1.log").read_text() == "0 0\n1 1\n2 2\n" and run.report["attempts"] == 3
    assert [(earlier["outcome"], earlier["exit_code"]) for earlier in run.report["earlier_attempts"]] == [
        ("failed", 3),
        ("stalled", 124),
    ]
    assert "restart 1 of 2\n" in run.err and "restart 2 of 2 in 1" in run.err
    assert hooks_log(bed) == [
        "before 0",
        "before 1 failed",
        "before 2 stalled",
        'after 2 succeeded exit_code": 0',
    ]


@pytest.mark.parametrize(
    ("command", "restart", "attempts", "words"),
    [
        ("echo no such module; exit 3", {"max": 9}, 2, "in the same way twice"),
        ("echo step $TPURUN_ATTEMPT; exit 3", {"max": 2}, 3, "all 3 attempts are used up"),
        ("exit 3", {"max": 2, "exit_codes": [3]}, 3, ""),
        ("exit 3", {"max": 2, "exit_codes": [4]}, 1, ""),
        ("exit 3", {"max": 2, "after": ["preempted"]}, 1, ""),
    ],
)
def test_when_it_gives_up(here, command, restart, attempts, words):
    run = here.job(command, restart=restart).expect(3)
    assert run.report["attempts"] == attempts and words in run.err


def test_the_job_limit_covers_all_attempts(here):
    run = here.job("echo $TPURUN_ATTEMPT; sleep 2; exit 1", restart=9, timeouts={"job": "3s"}).expect(124)
    assert run.report["attempts"] <= 2


def test_a_hook_that_keeps_printing_has_a_deadline(here):
    chatter = "while :; do echo $RANDOM; sleep 0.1; done"
    hooks = {"before_attempt": chatter, "after": chatter}
    run = here.job("true", hooks=hooks, timeouts={"job": "1s"}, finish={"limit": "1s"}).expect(124)
    assert (run.cause["kind"], run.warnings) == ("job-timeout", ["hook"])


def test_the_after_hook_runs_on_every_ending(here):
    hooks = {"after": LOG_HOOKS["after"]}
    here.job("true", hooks=hooks, activate="false").expect(125)
    here.start_job("echo up; sleep 1000", hooks=hooks, restart=3).wait_for("up").signal(
        signal.SIGINT
    ).wait().expect(130)
    run = here.job("touch started", hooks={**hooks, "before_attempt": "echo no capacity; exit 4"}).expect(125)
    assert run.cause["evidence"] == ["no capacity"] and not (here.work / "started").exists()
    here.job("true", hooks={**hooks, "before_attempt": "sleep 1000"}, timeouts={"stall": "2s"}).expect(124)
    assert [line.split()[2] for line in hooks_log(here)] == [
        "not-started",
        "interrupted",
        "not-started",
        "stalled",
    ]
    assert here.job("true", hooks={"after": "false"}).expect(0).warnings == ["hook"]
    here.job("true", "--local", hooks={"before_attempt": "false"}).expect(0)


def test_hosts_are_resolved_after_the_hook(cluster):
    bed = cluster(2)
    spec = {
        "command": "[ $TPURUN_ATTEMPT = 1 ]; echo ran",
        "hostfile": "hosts",
        "restart": 1,
        "hooks": {"before_attempt": "echo h$((TPURUN_ATTEMPT + 1)) >hosts"},
    }
    bed.write("fit.yaml", json.dumps(spec))
    assert bed.run("fit.yaml").expect(0).lines == ["[0 h2] ran"]


def test_a_new_attempt_waits_for_a_lost_host_and_never_overlaps_the_old_one(network):
    bed = network(2)
    # The old worker on the host that is cut off holds its lock until it is killed.
    command = (
        "trap '' TERM; exec 9>lock$TPURUN_RANK; flock -n 9; echo up; [ $TPURUN_ATTEMPT = 1 ] || sleep 1000"
    )
    keys = {
        "restart": 1,
        "timeouts": {"host": "2s", "kill": "2s", "connect": "2s"},
        "hooks": {"before_attempt": "flock -n lock1 true"},
    }
    run = bed.start_job(command, **keys).wait_for("up", 2)
    bed.cut("h2")
    run.wait_for("waiting for the hosts to come back")
    bed.heal("h2")
    assert run.wait(clean=False).expect(0).report["earlier_attempts"][0]["outcome"] == "host-lost"


@pytest.mark.parametrize("flags", [[], ["-d"]])
def test_a_preempted_pod_is_created_again_and_the_job_resumes(pod, flags):
    google = pod(4)
    bed = google.bed
    node = google.add_pod(hosts=["h1", "h2"])
    source = f"""
        import tpurun
        checkpoint = "{bed.work}/bucket"
        done = int(open(checkpoint).read()) if os.path.exists(checkpoint) else 0
        tpurun.world.barrier()
        say(f"from step {{done}} on {{os.uname().nodename}}")
        if RANK == 0: open(checkpoint, "w").write(str(done + 50))
        if not done: forever()
        if RANK == 0: save()
        """
    python(bed, source, "code/job.py")
    (bed.work / "code").chmod(0o777)
    create = (
        '[ "$TPURUN_OUTCOME" != preempted ] || { touch wanted; until [ -e created ]; do sleep 0.05; done; }'
    )
    spec = {
        "tpu": "my-pod",
        "command": "python3 job.py",
        "sync": "code",
        "setup": "touch ready",
        "activate": "test -e ready",
        "outputs": "model.bin",
        "restart": 1,
        "hooks": {"before_attempt": create},
        "timeouts": {"host": "2s", "connect": "3s"},
    }
    bed.write("fit.yaml", json.dumps(spec))
    started = bed.start("fit.yaml", *flags)
    run = started.wait(clean=False).expect(0) and bed.start("attach") if flags else started
    run.wait_for("from step 0", 2)
    wait_until(lambda: (bed.work / "bucket").exists() and (bed.work / "bucket").read_text(), "the checkpoint")
    node["state"] = "PREEMPTED"
    for host in ["h1", "h2"]:
        bed.crash(host)
    wait_until((bed.work / "wanted").exists, lambda: f"the hook of {run!r}")
    node = google.add_pod(hosts=["h4", "h3"], state="CREATING")
    bed.write("created", "")
    run.wait_for("is CREATING")
    node["state"] = "READY"
    assert "[0 my-pod-w0] from step 50 on h4" in run.wait().expect(0).lines
    assert (
        started.report["earlier_attempts"][0]["outcome"] == "preempted"
        and (bed.work / "code/model.bin").exists()
    )
