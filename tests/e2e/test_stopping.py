"""Failures, signals and limits: the status is true, and nothing is left."""

import signal

import pytest

from support.programs import python

# Descendants that escape a process group, an exit of their parent, and SIGTERM.
SLIPPERY = """
    sleep 1000 &
    setsid sleep 1000 &
    (setsid sh -c 'sleep 1000 &' &)
    mkfifo deaf.$TPURUN_RANK
    (trap '' TERM; echo > deaf.$TPURUN_RANK; exec sleep 1000) &
    read < deaf.$TPURUN_RANK
    echo ready
"""
QUICK_KILL = {"kill": "500ms"}


def on_rank(rank, action):
    """Once every rank is up, `rank` does `action`; the others wait."""
    return f"""
        touch up.$TPURUN_RANK
        if [ $TPURUN_RANK = {rank} ]; then
          until [ $(ls up.* | wc -l) = $TPURUN_WORLD_SIZE ]; do sleep 0.01; done
          {action}
        fi
        sleep 1000
    """


@pytest.mark.parametrize(
    ("action", "code", "fields"),
    [
        ("exit 7", 7, (7, None)),
        ("kill -SEGV $$", 139, (None, "SIGSEGV")),
        ("kill -TERM $$", 143, (None, "SIGTERM")),
    ],
)
def test_the_first_failure_stops_the_rest_and_gives_the_status(cluster, action, code, fields):
    run = cluster(3).job(on_rank(1, f"echo last words; {action}")).expect(code)
    assert run.states == ["stopped", "failed", "stopped"]
    rank = run.report["ranks"][1]
    assert (rank["exit_code"], rank["signal"]) == fields
    assert (run.report["outcome"], run.cause["rank"], run.cause["host"]) == ("failed", 1, "h2")
    assert "  | last words\n" in run.err and f"tpurun logs {run.report['run_id']} --rank 1" in run.err


def test_a_late_failure_is_still_the_jobs(cluster):
    bed = cluster(3)
    run = bed.start_job(
        "[ $TPURUN_RANK != 1 ] || { until [ -e go ]; do sleep 0.01; done; exit 3; }; echo done"
    )
    run.wait_for("done", 2)
    bed.write("go", "")
    assert run.wait().expect(3).states == ["succeeded", "failed", "succeeded"]


@pytest.mark.parametrize("hosts", [0, 2])
@pytest.mark.parametrize(("ending", "code"), [("exit 0", 0), ("exit 5", 5)])
def test_nothing_is_left_when_workers_exit(cluster, hosts, ending, code):
    cluster(hosts).job(SLIPPERY + ending, timeouts=QUICK_KILL).expect(code)


@pytest.mark.parametrize("transport", ["auto", "openssh"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_tpuruns_group_stops_the_job_in_order(cluster, number, transport):
    command = SLIPPERY + "trap 'echo saving; exit 0' TERM; echo armed; sleep 1000 & wait"
    run = cluster(2).start_job(command, timeouts=QUICK_KILL, transport=transport).wait_for("armed", 2)
    run.signal_group(number).wait().expect(128 + number)
    assert run.out.count("saving") == 2
    assert (run.report["outcome"], run.states) == ("interrupted", ["stopped"] * 2)


def test_a_second_ctrl_c_does_not_wait(cluster):
    command = "trap 'echo stubborn' TERM; echo ready; while :; do sleep 0.2 || sleep 0.1; echo tick; done"
    run = cluster(2).start_job(command, timeouts={"kill": "1h"}).wait_for("ready", 2)
    run.signal(signal.SIGINT).wait_for("stubborn", 2)
    run.wait_for("tick", run.out.count("tick") + 3)
    run.signal(signal.SIGINT).wait().expect(130)


def test_ctrl_c_during_activate_leaves_nothing(cluster):
    bed = cluster(1)
    run = bed.start_job("true", activate="sleep 1000").wait_for("still waiting for h1 (activate)")
    assert run.signal(signal.SIGINT).wait().expect(130).states == ["not-started"]


def test_nohup_is_respected(here):
    here.write_spec("trap 'exit 0' USR1; echo ready; while :; do sleep 0.02; done")
    run = here.spawn("nohup", "tpurun", "fit.yaml").wait_for("ready")
    run.signal(signal.SIGHUP).signal(signal.SIGUSR1).wait().expect(0)


def test_user_signals_pass_a_wrapper_script_and_reach_the_program_that_handles_them(cluster):
    bed = cluster(2)
    bed.write(
        "train.py",
        """
        import os, signal, time
        signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"checkpoint\\n"))
        signal.signal(signal.SIGUSR2, lambda *_: os._exit(0))
        print("ready")
        time.sleep(1000)
        """,
    )
    run = bed.start_job("python3 train.py; echo after").wait_for("ready", 2)
    run.signal(signal.SIGUSR1).wait_for("checkpoint", 2)
    assert run.signal(signal.SIGUSR2).wait().expect(0).out.count("after") == 2


def test_the_job_limit_allows_the_grace_time_for_a_checkpoint(cluster):
    command = "trap 'sleep 0.5; echo saved; exit 0' TERM; sleep 1000 & wait"
    run = cluster(1).job(command, timeouts={"job": "3s", "kill": "0", "grace": "1m"}).expect(124)
    assert (run.out, run.report["outcome"]) == ("[0 h1] saved\n", "timed-out")


SAVES_ONE_STEP_LATER = """
    import multiprocessing, signal
    def load(batches):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        while True: batches.send(1); time.sleep(0.2)
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=load, args=(theirs,), daemon=True).start(); theirs.close()
    stopping = []
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(1))
    say("ready")
    while not stopping: ours.recv()
    for _ in range(3): ours.recv()
    say(f"saved after {len(stopping)} signal")
"""


@pytest.mark.parametrize(
    "script",
    [
        "{}",
        "{} | tee log; echo next command",
        "trap 'echo bye' TERM; {}",
        "exec > >(tee log); {} & trap 'kill $!; wait $!' TERM; wait $!",
        "{} & trap 'kill $!; wait' TERM; wait",
    ],
)
def test_stopping_lets_the_handler_save_while_its_children_live(here, script):
    run = here.start_job(script.format(python(here, SAVES_ONE_STEP_LATER))).wait_for("ready")
    here.start("stop").wait(clean=False).expect(0)
    assert "saved after 1 signal" in run.wait().expect(143).out and "next command" not in run.out


def test_a_trap_of_exit_runs_once_the_handler_has_saved(here):
    script = f"trap 'echo cleaning up' EXIT; {python(here, SAVES_ONE_STEP_LATER)}; echo next command"
    run = here.start_job(script, "--no-prefix").wait_for("ready")
    here.start("stop").wait(clean=False).expect(0)
    assert run.wait().expect(143).out.splitlines()[-2:] == ["saved after 1 signal", "cleaning up"]


@pytest.mark.parametrize(
    ("script", "victim"),
    [("{}", "python3"), ("{}; true", "python3"), ("trap 'kill $!; wait; exit 0' TERM; {} & wait", "bash")],
)
def test_workers_that_exit_0_on_a_sigterm_from_outside_were_preempted(cluster, script, victim):
    bed = cluster(2)
    run = bed.start_job(script.format(python(bed, SAVES_ONE_STEP_LATER))).wait_for("ready", 2)
    for rank in range(2):
        min(bed.rank_processes(rank, victim), key=lambda process: process.pid).kill(signal.SIGTERM)
    assert run.wait().expect(75).report["outcome"] == "preempted"
    assert run.cause["kind"] == "terminated" and run.out.count("saved after 1 signal") == 2


@pytest.mark.parametrize(
    "script",
    [
        "{} >log & until [ -s log ]; do sleep 0.01; done; kill $!; wait",
        "timeout --foreground --preserve-status 3 {}",
    ],
)
def test_a_sigterm_from_inside_the_job_is_its_own_business(here, script):
    here.job(script.format(python(here, SAVES_ONE_STEP_LATER))).expect(0)


def test_a_stopped_worker_still_gets_its_sigterm(here):
    run = here.start_job("echo ready; exec sleep 1000", timeouts={"kill": "1h"}).wait_for("ready")
    here.rank_processes(0)[0].kill(signal.SIGSTOP)
    run.signal(signal.SIGTERM).wait().expect(143)


@pytest.mark.parametrize(("hosts", "transport"), [(0, "auto"), (2, "auto"), (2, "openssh")])
def test_nothing_is_left_after_kill_9_of_tpurun(cluster, hosts, transport):
    bed = cluster(hosts)
    run = bed.start_job(SLIPPERY + "wait", timeouts=QUICK_KILL, transport=transport).wait_for(
        "ready", max(hosts, 1)
    )
    run.signal(signal.SIGKILL).wait(clean=False)
    bed.wait_until_clean()


@pytest.mark.parametrize(("victims", "code"), [("agent", 75), ("tpurun-agent", 75), ("rank-keeper", 137)])
def test_nothing_is_left_after_kill_9_on_a_host(cluster, victims, code):
    bed = cluster(2)
    run = bed.start_job(SLIPPERY + "wait", timeouts=QUICK_KILL).wait_for("ready", 2)
    for process in [bed.agent("h2")] if victims == "agent" else bed.processes(victims, "h2"):
        process.kill()
    assert run.wait(clean=False).expect(code).cause["host"] == "h2"
    bed.wait_until_clean()


def test_an_agent_that_is_terminated_is_a_lost_host_even_if_its_workers_exit_0(cluster):
    bed = cluster(1)
    run = bed.start_job("trap 'exit 0' TERM; echo ready; sleep 1000 & wait").wait_for("ready")
    bed.agent("h1").kill(signal.SIGTERM)
    assert run.wait().expect(75).states == ["lost"]


def test_another_job_of_the_same_user_is_not_touched(cluster):
    bed = cluster(1)
    other = bed.start_job("echo ready; until [ -e go ]; do sleep 0.01; done").wait_for("ready")
    bed.job(SLIPPERY + "kill 0", timeouts=QUICK_KILL).expect(143)
    bed.write("go", "")
    other.wait().expect(0)
