"""Stalls, the first cause, hints, and the forms that CI reads."""

import signal
import xml.etree.ElementTree as ET

import pytest

from support.programs import python
from support.tools import cgroup

ECHO = "raise RuntimeError('Connection closed by peer [10.0.0.1]:1234')"


def test_a_stall_shows_grouped_stacks_with_the_odd_one_first(cluster):
    bed = cluster(2)
    source = "def all_reduce(): time.sleep(1000)\ndef load_batch(): threading.Event().wait()\nload_batch() if RANK == 2 else all_reduce()"
    run = bed.job(python(bed, source) + "; echo never", procs_per_node=2, timeouts={"stall": "3s"}).expect(
        124
    )
    assert run.cause["message"].endswith("rank 2 in load_batch; ranks 0-1,3 in all_reduce"), run
    assert (run.cause["rank"], run.warnings) == (2, ["idle"])


@pytest.mark.parametrize(
    ("command", "quoted"),
    [
        (
            "while :; do echo $(date +%T) Network error, entering retry loop; sleep 0.5; done",
            "entering retry loop`",
        ),
        (
            "while :; do for c in / - + '|'; do printf '\\r%s uploading' $c; sleep 0.25; done; done",
            "uploading`",
        ),
    ],
)
def test_output_that_only_repeats_itself_is_a_stall(here, command, quoted):
    cause = here.job(command, timeouts={"stall": "3s"}).expect(124).cause
    assert cause["kind"] == "stall" and quoted in cause["message"]


def test_a_new_step_now_and_then_is_progress(here):
    here.job(
        "for i in 1 2 3 4 5 6; do echo step $i loss 0.31; sleep 1; done", timeouts={"stall": "3s"}
    ).expect(0)


def test_a_stopped_process_is_named(cluster):
    bed = cluster(2)
    run = bed.start_job("echo ready; exec sleep 1000", timeouts={"stall": "4s"}).wait_for("ready", 2)
    bed.rank_processes(1)[0].kill(signal.SIGSTOP)
    assert "stopped by a signal; rank 0 in `sleep`" in run.wait().expect(124).cause["message"]


def test_a_long_silent_computation_is_no_stall_unless_silence_is_limited(here):
    assert "silent" in here.job(python(here, "work(4)"), timeouts={"stall": "2s"}).expect(0).warnings
    assert (
        "printed nothing" in here.job(python(here, "work(1000)"), timeouts={"silence": "2s"}).expect(124).err
    )


def test_heartbeats_keep_a_sleeper_alive_and_their_end_stops_a_spinner(here):
    source = "import tpurun\nfor step in range(20): tpurun.heartbeat(step); time.sleep(0.2)\nsay('spinning'); work(1000)"
    run = here.job(python(here, source), timeouts={"stall": "2s"}).expect(124)
    assert "spinning" in run.out and "no heartbeat" in run.cause["message"]


@pytest.mark.parametrize(
    ("culprit", "code", "words"),
    [
        ("import ctypes; ctypes.string_at(0)", 139, "was killed by SIGSEGV"),
        ("raise ValueError('bad batch')", 1, "raised ValueError: bad batch"),
        ("sys.exit(0)", 1, "left early"),
    ],
)
def test_the_cause_is_named_even_when_an_echo_comes_first(cluster, culprit, code, words):
    bed = cluster(3)
    source = f"""
        if RANK == 2: save("ready"); forever()
        if RANK == 0:
            wait_for("ready"); wait_for("ready1"); save("echoed"); {ECHO}
        def step(): {culprit}
        save("ready1"); wait_for("echoed"); time.sleep(0.05); step()
    """
    run = bed.job(python(bed, source)).expect(code)
    assert run.cause["rank"] == 1 and words in run.cause["message"], run
    assert words == "left early" or any("in step" in line for line in run.cause["evidence"])


def test_the_evidence_is_the_traceback_and_noise_is_not_blamed(here):
    source = """
        import atexit
        atexit.register(lambda: [say("uploading logs") for _ in range(30)])
        os.write(2, b"INFO: Unable to initialize backend 'tpu'\\nretrying: Connection reset by peer\\n")
        raise KeyError("label")
    """
    cause = here.job(python(here, source) + "; true").expect(1).cause
    assert cause["evidence"][0].startswith("Traceback") and "KeyError: 'label'" in cause["evidence"]
    assert cause["hint"] is None


def test_a_wrapper_that_hides_a_crash_does_not_hide_the_rank(cluster):
    bed = cluster(2)
    command = python(
        bed,
        f"if RANK == 1: save('up'); import ctypes; ctypes.string_at(0)\nwait_for('up'); time.sleep(0.3); {ECHO}",
    )
    cause = bed.job(f"{command} || {{ [ $RANK = 0 ] || sleep 0.5; exit 2; }}").wait().cause
    assert cause["rank"] == 1 and "egmentation fault" in cause["message"]


def test_a_crashed_host_is_the_cause_and_not_its_peers_errors(network):
    bed = network(3)
    run = bed.start_job(
        python(bed, f"say('ready'); wait_for('go'); {ECHO}"), timeouts={"host": "4s"}
    ).wait_for("ready", 3)
    bed.crash("h2")
    bed.write("go", "")
    assert run.wait().expect(75).cause["host"] == "h2"


def test_a_kill_for_lack_of_memory_is_called_that(network):
    bed = network(0)
    bed.write_spec(python(bed, "hoard = [b'x' * 10**7 for _ in range(100)]"))
    with cgroup("memory") as group:
        (group / ("memory.max" if (group / "memory.max").exists() else "memory.limit_in_bytes")).write_text(
            "100000000"
        )
        run = bed.run("fit.yaml", preexec_fn=lambda: (group / "cgroup.procs").write_text("0"))
    assert run.expect(137).cause["kind"] == "oom" and "lack of memory" in run.err


def test_a_process_in_disk_wait_is_named_and_does_not_hold_tpurun(network):
    bed = network(2)
    run = bed.start_job("echo ready; exec sleep 1000", timeouts={"stall": "4s", "kill": "0"}).wait_for(
        "ready", 2
    )
    # To /proc and to SIGKILL, a process that cgroup v1 has frozen is one in disk wait.
    with cgroup("freezer") as group:
        if not (group / "freezer.state").exists():
            pytest.skip("needs the freezer of cgroup v1")
        (group / "cgroup.procs").write_text(str(bed.rank_processes(1)[0].pid))
        (group / "freezer.state").write_text("FROZEN")
        try:
            run.wait(clean=False).expect(124)
        finally:
            (group / "freezer.state").write_text("THAWED")
        bed.wait_until_clean()
    assert run.cause["rank"] == 1 and "in disk wait" in run.cause["message"] and "unkillable" in run.warnings


@pytest.mark.parametrize(
    ("message", "hint"),
    [
        ("No registered 'PyFunc' OpKernel for 'CPU' devices", "Dataset.from_generator"),
        ("Op type not registered 'X' in binary running on n-1", "runtime version"),
        ("TPUConfig.num_shards is not set correctly", "whole pod"),
        ("The TPU is already in use by process with pid 7", "holds the TPU"),
        ("failed to connect to all addresses", "could not reach"),
    ],
)
def test_a_hint_never_changes_the_status(here, message, hint):
    assert hint in here.job(["sh", "-c", 'echo "$0" >&2; exit 9', message]).expect(9).cause["hint"]


def test_junit_and_the_github_annotation_keep_text_as_text(here):
    here.write_spec(
        r"[ $RANK = 1 ] || exec sleep 1000; printf '<b>&\001\377 100%%\n::x'; exit 3",
        name='a,"b"',
        procs_per_node=2,
    )
    run = here.run("fit.yaml", "--junit", "junit.xml", env={"GITHUB_ACTIONS": "true"}).expect(3)
    suite = ET.parse(here.work / "junit.xml").getroot().find("testsuite")
    assert (suite.get("name"), suite.get("tests"), suite.get("skipped")) == ('a,"b"', "3", "1")
    assert "<b>&" in suite.find("testcase[@name='rank 1 on localhost']/failure").text
    (annotation,) = [line for line in run.err.splitlines() if line.startswith("::")]
    assert (
        annotation.startswith('::error title=tpurun a%2C"b" failed::rank 1 on localhost exited')
        and "100%25%0A::x" in annotation
    )
    here.job("true", "--junit", "junit.xml").expect(0)
    assert ET.parse(here.work / "junit.xml").find(".//failure") is None
