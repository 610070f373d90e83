"""Runs that go on without tpurun, and the commands that look at a run."""

import json
import os
import pty
import re
import signal

import pytest

from support.bed import require_py_spy
from support.programs import python
from support.waiting import wait_until

SHORT = {"host": "3s"}


def gate(bed, name="go"):
    return f"until [ -e {bed.work}/{name} ]; do sleep 0.05; done"


def detach(bed, command, **keys):
    bed.write_spec(command, **keys)
    run = bed.detach()
    assert run.out == run.directory.name + "\n"
    return run


def look(bed, *arguments):
    return bed.start(*arguments).wait(clean=False).expect(0)


def status(bed):
    return json.loads(look(bed, "status", "--json").out)


def spools(bed):
    return [path for host in bed.hosts for path in bed.home(host).glob(".cache/tpurun/spool/*")]


def test_close_the_laptop_and_come_back_to_a_model(network):
    bed = network(4)
    source = f"""
        import tpurun
        say("first")
        wait_for("{bed.work}/go")
        for step in range(5000): say(f"step {{step}}")
        tpurun.barrier()
        if RANK == 0: save(); mesh_line(); forever()
        """
    python(bed, source, "code/job.py")
    (bed.work / "code").chmod(0o777)
    started = detach(
        bed,
        "python3 job.py",
        sync="code",
        outputs="model.bin",
        timeouts={**SHORT, "connect": "5s"},
        hooks={"after": "echo $TPURUN_OUTCOME >ended"},
    )
    assert "detached" in look(bed, "ls").out
    bed.cut("h0")
    bed.write("go", "")
    bed.wait_until_clean()
    assert "may be cut off" in bed.start("attach").wait(clean=False).expect(75).err
    bed.end_watchers()
    bed.heal("h0")
    assert status(bed)["outcome"] == "succeeded" and not (bed.work / "ended").exists()

    run = bed.run("attach").expect(0)
    assert "waits for the mesh master" in run.err and run.out.count("] step ") == 20_000
    expected = "first\n" + "".join(f"step {step}\n" for step in range(5000))
    assert [(started.directory / f"rank-{rank}.log").read_text() for rank in [1, 2, 3]] == [expected] * 3
    assert (bed.work / "code/model.bin").read_text() == "weights" and (
        bed.work / "ended"
    ).read_text() == "succeeded\n"
    assert started.states == ["stopped", "succeeded", "succeeded", "succeeded"] and spools(bed) == []
    assert bed.run("attach", started.directory.name).expect(0).out.count("] step ") == 20_000


def test_a_failed_rank_stops_the_others_with_nobody_attached(cluster):
    bed = cluster(3)
    started = detach(bed, f"{gate(bed)}; [ $TPURUN_RANK = 2 ] && echo oops && exit 7; sleep 1000")
    bed.write("go", "")
    bed.wait_until_clean()
    assert bed.run("logs", "--rank", "2").expect(0).out == "oops\n"
    for _ in range(2):
        run = bed.run("attach").expect(7)
        assert run.lines == ["[2 h3] oops"] and "rank 2 on h3" in run.err
    assert started.states == ["stopped", "stopped", "failed"]


@pytest.mark.parametrize("victim", ["h1", "h2"])
def test_a_host_that_is_lost_with_nobody_attached(network, victim):
    bed = network(2)
    started = detach(bed, "touch up$TPURUN_RANK; sleep 1000", timeouts={**SHORT, "connect": "2s"})
    assert [rank["state"] for rank in status(bed)["ranks"]] == ["running"] * 2
    bed.crash(victim)
    bed.wait_until_clean()
    bed.run("attach").expect(75)
    assert (started.report["outcome"], started.cause["host"]) == ("host-lost", victim)


@pytest.mark.parametrize("detached", [False, True])
def test_status_stacks_logs_and_stop(cluster, detached):
    require_py_spy()
    bed = cluster(2)
    source = """
        import signal, tpurun
        def checkpoint(*_): time.sleep(1); say("saved"); sys.exit()
        signal.signal(signal.SIGTERM, checkpoint)
        ballast = b"x" * (60 << 20)
        tpurun.heartbeat(41); say("loss 0.5")
        def train(): work(1000) if RANK else tpurun.barrier()
        train()
        """
    keys = {"timeouts": {"kill": "100ms"}, "restart": 3}
    started = (
        detach(bed, python(bed, source), **keys)
        if detached
        else bed.start_job(python(bed, source), **keys).wait_for("loss")
    )
    directory = started.directory
    follower = bed.start("logs", "-f").wait_for("loss 0.5", 2)
    now = wait_until(
        lambda: (now := status(bed))["ranks"][1]["cpu_percent"] > 10 and now["waits"] and now, "work"
    )
    assert (now["outcome"], now["waits"]) == ("running", "rank 0 waits in barrier #1 for rank 1")
    for rank in now["ranks"]:
        assert (rank["state"], rank["step"], rank["last_line"], rank["device"]) == (
            "running",
            "41",
            "loss 0.5",
            "cpu",
        )
        assert rank["memory_bytes"] > 60 << 20 and rank["last_line_age"] >= 0
    assert "last line" in look(bed, "status", "fit").out and "train" in look(bed, "stacks").out

    look(bed, "stop")
    assert follower.wait(clean=False).expect(0).out.count("saved") == 2
    assert detached or started.wait().expect(143)
    report = json.loads((directory / "report.json").read_text())
    assert (report["outcome"], report["exit_code"], report["attempts"]) == ("interrupted", 143, 1)
    assert json.loads(bed.run("ls", "--json").expect(0).out)[0]["outcome"] == "interrupted"
    bed.run("stop").expect(0)
    bed.run("stacks").expect(2)


@pytest.mark.parametrize("command", ["status", "stacks"])
@pytest.mark.parametrize(("ending", "code"), [("pass", 124), ("save(); mesh_line()", 0)])
def test_looking_without_a_pause_hides_neither_work_nor_its_end(here, command, ending, code):
    source = f"say('working'); work(3); say('worked'); {ending}; forever()"
    keys = {"outputs": "model.bin", "timeouts": {"stall": "2s"}, "finish": {"linger": "1s"}}
    run = here.start_job(python(here, source), **keys).wait_for("working")
    wait_until(lambda: here.start(command).wait(clean=False) and run.process.poll() is not None, "the end")
    assert "worked" in run.wait().expect(code).out


def test_attaching_and_leaving_changes_nothing(cluster):
    bed = cluster(2)
    started = detach(bed, f"echo one; {gate(bed)}; echo two")
    bed.start("attach").wait_for("one", 2).signal(signal.SIGINT).wait(clean=False).expect(130)
    bed.start("attach").wait_for("one", 2).signal(signal.SIGKILL).wait(clean=False)
    runs = [bed.start("attach").wait_for("one", 2) for _ in range(2)]
    bed.write("go", "")
    for run in runs:
        assert run.wait(clean=False).expect(0).lines == [
            "[0 h1] one",
            "[0 h1] two",
            "[1 h2] one",
            "[1 h2] two",
        ]
    assert (started.directory / "rank-1.log").read_text() == "one\ntwo\n"
    bed.wait_until_clean()


def test_an_attach_that_dies_while_fetching_loses_nothing(network):
    bed = network(1)
    bed.write("code/empty", "").parent.chmod(0o777)
    detach(
        bed,
        "echo weights >model; head -c 4000000 /dev/urandom >noise",
        sync="code",
        outputs=["model", "noise"],
    )
    bed.shape("h1", "1mbit")
    dying = bed.start("attach")
    wait_until(lambda: any(bed.work.glob(".state/tpurun/runs/*/run.drafts/*")), "the fetch")
    dying.signal(signal.SIGKILL).wait(clean=False)
    bed.shape("h1", None)
    bed.start("attach").wait(clean=False).expect(0)
    assert (bed.work / "code/model").read_text() == "weights\n" and spools(bed) == []


def test_a_host_keeps_a_bounded_amount_of_output(here):
    started = detach(here, "echo first; yes 123456789 | head -c 300000000 || true; echo last")
    here.wait_until_clean()
    assert (
        sum(path.stat().st_size for path in here.home("h0").glob(".cache/tpurun/spool/*/output.*"))
        < 257 << 20
    )
    here.run("attach", "--logs", "none").expect(0)
    log = (started.directory / "rank-0.log").read_bytes()
    assert log.endswith(b"123456789\nlast\n") and started.warnings == ["logs-dropped"]
    # The bound counts a header for each read, so the size of the gap depends on how the output came.
    dropped = int(re.search(rb"could not keep the (\d+) MiB", log)[1])
    assert len(log) > 128 << 20 and abs(dropped + (len(log) - 300_000_000) / 2**20) <= 1


COLLECTIVE_JOB = """
    import array, tpurun
    tpurun.put(f"key{RANK}", "kept")
    step = array.array("i", [0])
    for line in range(10**6):
        say(f"line {line}"); time.sleep(0.02)
        step[0] = os.path.exists("go")
        tpurun.all_reduce(step)
        if step[0]: break
    tpurun.barrier()
    say(tpurun.get("key0").decode()); sys.exit(5 * RANK)
    """


@pytest.mark.parametrize("absence", ["suspended", "cut off"])
def test_on_disconnect_continue(network, absence):
    bed = network(2)
    run = bed.start_job(
        python(bed, COLLECTIVE_JOB), timeouts={**SHORT, "connect": "5s"}, on_disconnect="continue"
    ).wait_for("line 3", 2)
    directory = run.directory
    run.signal(signal.SIGSTOP) if absence == "suspended" else bed.cut("h0")
    wait_until(lambda: any((spool / "events.jsonl").exists() for spool in spools(bed)), "the stand-in")
    bed.write("go", "")
    wait_until(lambda: any((spool / "result").exists() for spool in spools(bed)), "the end")
    if absence == "suspended":
        run.signal(signal.SIGCONT)
    else:
        run.wait(clean=False).expect(75)
        bed.heal("h0")
    assert (
        run.wait(clean=False) if absence == "suspended" else bed.start("attach").wait(clean=False)
    ).expect(5)
    assert "tpurun was away" in run.err and "was lost" not in run.err
    *lines, last = (directory / "rank-1.log").read_text().splitlines()
    assert lines == [f"line {i}" for i in range(len(lines))] and last == "kept"


@pytest.mark.parametrize("absence", ["suspended", "cut off"])
def test_on_disconnect_stop_blames_no_host(network, absence):
    bed = network(2)
    run = bed.start_job("echo up; sleep 1000", timeouts=SHORT).wait_for("up", 2)
    run.signal(signal.SIGSTOP) if absence == "suspended" else bed.cut("h0")
    wait_until(lambda: not bed.processes("sleep"), "the workers to be stopped")
    run.signal(signal.SIGCONT).wait(clean=False).expect(75)
    assert (run.cause["kind"], run.cause["host"]) == ("away", None)


def test_on_a_terminal_the_hosts_stand_by_but_kill_9_still_ends_the_job(cluster):
    bed = cluster(2)
    bed.write_spec(f"echo up; {gate(bed)}")
    master, terminal = pty.openpty()
    run = bed.start("fit.yaml", stdin=terminal, stderr=terminal).wait_for("up", 2)
    wait_until(lambda: len(spools(bed)) == 2, "the hosts to stand by")
    run.signal(signal.SIGKILL).wait(clean=False)
    bed.wait_until_clean()
    bed.run("attach").expect(75)
    bed.write("go", "")
    bed.run("fit.yaml", stdin=terminal, stderr=terminal).expect(0)
    assert spools(bed) == []
    os.close(master)
    os.close(terminal)


def test_one_host_that_is_cut_off_does_not_go_on_alone(network):
    bed = network(2)
    run = bed.start_job("echo up; sleep 1000", timeouts=SHORT, on_disconnect="continue").wait_for("up", 2)
    bed.cut("h1")
    assert run.wait(clean=False).expect(75).cause["host"] == "h1"
    wait_until(lambda: not bed.processes("sleep"), "the chief to stop its worker")


def test_a_job_that_cannot_start_is_not_detached(cluster):
    bed = cluster(1)
    bed.write_spec("true", setup="false")
    assert bed.run("-d", "fit.yaml").expect(125).out == ""


QUICK = {**SHORT, "connect": "2s"}


def model_job(bed, **keys):
    bed.write("code/empty", "").parent.chmod(0o777)
    command = f"{gate(bed)}; echo done; [ $TPURUN_RANK = 0 ] || echo weights >model"
    return detach(bed, command, sync="code", outputs="model", timeouts=QUICK, **keys)


def finish(bed):
    bed.write("go", "")
    bed.wait_until_clean()


def test_a_chief_that_refuses_logins_is_not_lost(network):
    bed = network(2)
    started = model_job(bed, restart=1)
    bed.filter("h1", "tcp dport 22 reject with tcp reset")
    assert "may be running on" in bed.start("attach").wait(clean=False).expect(75).err
    assert not (started.directory / "report.json").exists() and len(bed.processes("rank-keeper")) == 2
    finish(bed)
    run = bed.run("attach").expect(0)
    assert started.report["attempts"] == 1 and (bed.work / "code/model").exists()
    # The chief's last line comes too if its copy has reached the other host in time.
    assert [line for line in run.lines if line != "[0 h1] done"] == ["[1 h2] done"]
    assert started.warnings == ["logs-incomplete"]


def test_a_success_waits_for_a_host_that_is_out_of_reach(network):
    bed = network(2)
    model_job(bed, hooks={"after": "echo $TPURUN_OUTCOME >>ended"})
    finish(bed)
    bed.cut("h2")
    assert "has succeeded" in bed.start("attach").wait(clean=False).expect(75).err
    bed.heal("h2")
    bed.wait_until_clean()
    bed.run("attach").expect(0)
    assert (bed.work / "code/model").exists() and (bed.work / "ended").read_text() == "succeeded\n"


def test_an_attach_that_is_suspended_goes_on(network):
    bed = network(2)
    detach(bed, f"echo up; {gate(bed)}", timeouts=QUICK)
    run = bed.start("attach").wait_for("up", 2).signal(signal.SIGSTOP)
    wait_until(lambda: len(bed.processes("tpurun-agent")) == 2, "its own agents to give it up")
    run.signal(signal.SIGCONT)
    wait_until(lambda: len(bed.processes("tpurun-agent")) > 2 or run.process.poll() is not None, "new ones")
    bed.write("go", "")
    run.wait(clean=False).expect(0)


@pytest.mark.parametrize(("hosts", "mishap"), [(2, "chmod 500 {}/*"), (1, "cat /dev/zero >{}/fill || true")])
def test_the_verdict_outlives_the_chiefs_disk(network, hosts, mishap):
    bed = network(hosts)
    spool = "/home/tester/.cache/tpurun/spool"
    bed.job("true").expect(0)
    bed.as_root("h1", f"mkdir {spool}; mount -t tmpfs -o size=4M,mode=777 tmpfs {spool}")
    detach(bed, f"{gate(bed)}; exit 7")
    status(bed)
    bed.as_root("h1", mishap.format(spool))
    finish(bed)
    assert status(bed)["exit_code"] == 7
    bed.run("attach").expect(7)


@pytest.mark.parametrize("obstacle", ["firewall", "spool"])
def test_detaching_fails_before_the_start_if_the_run_could_not_go_on(network, obstacle):
    bed = network(2)
    bed.job("true").expect(0)
    if obstacle == "firewall":
        bed.filter("h1", "tcp dport 20000-28999 reject with tcp reset")
    else:
        (bed.home("h2") / ".cache/tpurun/spool").touch()
    bed.write_spec(f"touch {bed.work}/began", env={"MASTER_PORT": 29500})
    run = bed.run("-d", "fit.yaml").expect(125)
    assert run.out == "" and not (bed.work / "began").exists()
    assert run.cause["kind"] == ("unreachable-chief" if obstacle == "firewall" else "not-detached")


def test_a_run_whose_folder_was_renamed_can_be_stopped_and_attached(cluster):
    bed = cluster(1)
    bed.write(
        "old/fit.yaml", "{nodes: h1, sync: ., outputs: model, command: 'echo m >model; echo up; sleep 1000'}"
    )
    (bed.work / "old").chmod(0o777)
    bed.spawn("sh", "-c", "cd old; exec tpurun -d fit.yaml").wait(clean=False).expect(0)
    bed.start("attach").wait_for("up").signal(signal.SIGINT).wait(clean=False)
    bed.end_watchers()
    (bed.work / "old").rename(bed.work / "new")
    assert "has ended on its hosts" in look(bed, "stop").err
    bed.wait_until_clean()
    assert "renamed" in bed.run("attach").expect(2).err
    bed.spawn("sh", "-c", "cd new; exec tpurun attach").wait().expect(143)
    assert (bed.work / "new/model").exists() and not (bed.work / "old").exists()


@pytest.mark.parametrize("flags", [[], ["-d"]])
def test_stop_now_skips_the_grace(cluster, flags):
    bed = cluster(2)
    command = f"trap '' TERM; touch {bed.work}/up$TPURUN_RANK; sleep 1000"
    run = bed.start_job(command, *flags, timeouts={"grace": "1h", "kill": "1h"})
    wait_until(
        lambda: len(list(bed.work.glob("up*"))) == 2 and (not flags or run.process.poll() == 0), "the start"
    )
    look(bed, "stop", "--now")
    bed.wait_until_clean()
    assert run.report["exit_code"] == 143


def test_a_chief_that_was_cut_off_does_not_blame_the_others(network):
    bed = network(3)
    started = detach(bed, "sleep 1000", timeouts=SHORT)
    bed.cut("h1")
    bed.wait_until_clean()
    bed.heal("h1")
    bed.run("attach").expect(75)
    assert started.cause["host"] == "h1"
