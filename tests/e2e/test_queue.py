"""Runs that wait for each other's hosts."""

import json
import signal

import pytest

from support.waiting import wait_until

TURN = 'echo "begin $1" >>{log}; until [ -e {log}.$1 ]; do sleep 0.02; done; echo "end $1" >>{log}; echo $1 >result; exit ${{2:-0}}'


def prepare(bed, **keys):
    """Each run notes its beginning and its end, and ends once `let_end` says so."""
    bed.write("code/turn.sh", TURN.format(log=bed.work / "log"))
    bed.write("log", "", 0o666)
    bed.write_spec("bash turn.sh", **{"nodes": bed.hosts[:1], "sync": "code", **keys})


def queue(bed, name, *flags, status=0, env=None):
    run = bed.start("-d", "--queue", "fit.yaml", *flags, "--append", "--", name, str(status), env=env)
    return run.wait(clean=False).expect(0).out.strip()


def log(bed):
    return (bed.work / "log").read_text().splitlines()


def await_line(bed, line):
    wait_until(lambda: line in log(bed), lambda: f"{line} in {log(bed)}")


def let_end(bed, *names):
    for name in names:
        bed.write(f"log.{name}", "")


def states(bed):
    runs = json.loads(bed.start("ls", "--json").wait(clean=False).out)
    return [run.get("queue_position", run["outcome"]) for run in reversed(runs)]


def test_a_sweep_runs_in_order_each_with_its_own_code_and_results(cluster):
    bed = cluster(1)
    prepare(bed, outputs=[{"path": "result", "to": "results/{run}"}])
    runs = [queue(bed, "a"), queue(bed, "b", status=3), queue(bed, "withdrawn"), queue(bed, "c")]
    bed.write("code/turn.sh", "exit 9")
    await_line(bed, "begin a")
    assert states(bed)[1:] == [1, 2, 3]
    bed.start("stop", runs[2]).wait(clean=False).expect(0)
    let_end(bed, "a", "b", "c")
    table = bed.start("attach", *runs).wait(clean=False).expect(3).lines
    assert log(bed) == ["begin a", "end a", "begin b", "end b", "begin c", "end c"]
    assert states(bed) == ["succeeded", "failed", "interrupted", "succeeded"]
    assert any(line.split()[:3] == [runs[1], "failed", "3"] and "turn.sh b 3" in line for line in table)
    assert [(bed.work / "results" / runs[i] / "result").read_text() for i in (0, 1, 3)] == [
        "a\n",
        "b\n",
        "c\n",
    ]
    bed.wait_until_clean()


def test_another_workstation_waits_its_turn_and_a_dead_run_holds_nothing(cluster):
    bed = cluster(1)
    prepare(bed, workdir="~/{run}")
    first = bed.start("--queue", "fit.yaml", "--append", "--", "a")
    await_line(bed, "begin a")
    queue(bed, "b")
    third = queue(bed, "c")
    elsewhere = {"XDG_STATE_HOME": str(bed.work / "other")}
    wait_until(lambda: any(bed.home("h1").glob(f".cache/tpurun/queue.1/*/*.{third}")), "the third ticket")
    last = bed.start("--queue", "fit.yaml", "--append", "--", "d", env=elsewhere).wait_for(
        f"queued behind {third}"
    )
    let_end(bed, "b", "c", "d")
    first.signal(signal.SIGKILL)
    last.wait(clean=False).expect(0)
    assert log(bed)[1:] == ["begin b", "end b", "begin c", "end c", "begin d", "end d"]


def test_a_detached_run_keeps_its_hosts_with_the_workstation_off(cluster):
    bed = cluster(1)
    prepare(bed, workdir="~/{run}")
    first = queue(bed, "a")
    await_line(bed, "begin a")
    wait_until(lambda: states(bed) == ["detached"], "the handover")
    bed.end_watchers()
    second = bed.start("--queue", "fit.yaml", "--append", "--", "b").wait_for(f"queued behind {first}")
    let_end(bed, "a", "b")
    second.wait(clean=False).expect(0)
    assert log(bed) == ["begin a", "end a", "begin b", "end b"]
    assert bed.start("ls", "--refresh").wait(clean=False).out.count("succeeded") == 2


def test_a_run_that_is_slow_to_log_in_is_not_overtaken(cluster):
    bed = cluster(2)
    prepare(bed, workdir="~/{run}")
    held_login = f'until [ -e {bed.work}/log.login ]; do sleep 0.02; done; exec ssh "$@"'
    transport = ["--set", "transport=" + json.dumps(["sh", "-c", held_login, "sh", "{host}"])]
    first = queue(bed, "a", "-H", "h2", "--set", "spares=[h1]", *transport)
    second = bed.start("--queue", "fit.yaml", "--append", "--", "b").wait_for(f"queued behind {first}")
    assert states(bed) == [1, 2]
    let_end(bed, "login", "a", "b")
    second.wait(clean=False).expect(0)
    assert log(bed) == ["begin a", "end a", "begin b", "end b"]


def test_overlapping_lists_never_share_a_host_or_deadlock(cluster):
    bed = cluster(3)
    command = f"mkdir {bed.work}/in-$TEST_HOST; sleep 0.2; rmdir {bed.work}/in-$TEST_HOST"
    runs = [
        bed.start("--queue", "-H", hosts, "--", command)
        for hosts in ["h1,h2", "h2,h3", "h3,h1", "h2,h1", "h3,h2,h1"]
    ]
    for run in runs:
        run.wait(clean=False).expect(0)


def test_any_free_hosts_will_do_and_the_wait_has_a_deadline(cluster):
    bed = cluster(2)
    prepare(bed, nodes=bed.hosts, workdir="~/{run}", queue={"hosts": 1})
    runs = [queue(bed, "a"), queue(bed, "b")]
    await_line(bed, "begin a")
    await_line(bed, "begin b")
    late = bed.start("fit.yaml", "--set", "queue.wait=1s").wait(clean=False).expect(125)
    assert late.cause["kind"] == "queue-timeout"
    let_end(bed, "a", "b")
    bed.start("attach", *runs).wait(clean=False).expect(0)
    hosts = [
        json.loads((bed.work / ".state/tpurun/runs" / run / "report.json").read_text())["hosts"]
        for run in runs
    ]
    assert sorted(hosts) == [["h1"], ["h2"]]


def test_hooks_wait_for_their_runs_turn(cluster):
    bed = cluster(1)
    prepare(bed, hooks={"before_attempt": "echo create >>log", "after": "echo delete >>log"})
    runs = [queue(bed, name) for name in ("a", "withdrawn", "b")]
    await_line(bed, "begin a")
    bed.start("stop", runs[1]).wait(clean=False).expect(0)
    let_end(bed, "a", "b")
    assert "ended by `tpurun stop`" in bed.start("attach", *runs).wait(clean=False).expect(143).out
    bed.wait_until_clean()
    assert log(bed) == ["create", "begin a", "end a", "delete", "create", "begin b", "end b", "delete"]


def test_an_edit_that_may_be_the_hooks_is_named_wherever_the_run_is_shown(cluster):
    bed = cluster(1)
    hook = "echo made >code/new; echo hook >>log; until [ -e log.hook ]; do sleep 0.02; done"
    prepare(bed, hooks={"before_attempt": hook})
    bed.write("code/same", "text").parent.chmod(0o777)
    run = queue(bed, "a")
    await_line(bed, "hook")
    bed.write("code/same", "text")
    bed.write("code/turn.sh", "true")
    let_end(bed, "hook")
    for command in (["attach", run, run], ["status"], ["ls"]):
        assert "warning: turn.sh changed while" in bed.start(*command).wait(clean=False).expect(0).out
    bed.wait_until_clean()


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("echo 1 >model", {"path": "model", "fetch": False}),
        ("mkdir out; echo 1 >model; ln -s ../model out/best; echo 1 >out/log", {"path": "out/"}),
    ],
)
def test_rm_spares_the_only_copy_of_an_output(cluster, command, output):
    bed = cluster(1)
    bed.write("code/file", "").parent.chmod(0o777)
    run = bed.job(command, "--queue", sync="code", outputs=output).expect(0).directory.name
    assert "model" in bed.run("rm", run).expect(1).err
    bed.run("fetch", run, "model").expect(0)
    bed.run("rm", "--force", run).expect(0)
    assert not (bed.home("h1") / "tpurun" / run).exists()


def test_detach_does_not_wait_in_silence_for_a_queued_run(cluster):
    bed = cluster(1)
    prepare(bed)
    first, second = queue(bed, "a"), queue(bed, "b")
    assert "is detached" in bed.start("detach", second).wait(clean=False).expect(0).err
    third = bed.start("--queue", "fit.yaml", "--append", "--", "c").wait_for("queued behind")
    detach = bed.start("detach").wait_for("once it has started")
    let_end(bed, "a", "b")
    detach.wait(clean=False).expect(0)
    third.wait(clean=False).expect(75)
    let_end(bed, "c")
    bed.start("attach", first, second, third.directory.name).wait(clean=False).expect(0)
    bed.wait_until_clean()


def test_a_sweep_is_stopped_as_a_whole_and_no_waiting_run_starts(cluster):
    bed = cluster(1)
    prepare(bed)
    runs = [queue(bed, name) for name in "abc"]
    await_line(bed, "begin a")
    bed.start("stop", runs[0], "nonesuch").wait(clean=False).expect(2)
    assert bed.start("stop", *runs).wait(clean=False).expect(0).err.count("has ended: interrupted") == 3
    bed.wait_until_clean()
    assert log(bed) == ["begin a"]
