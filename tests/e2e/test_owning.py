"""What a run owes is done, whoever has owned it and whatever has become of them."""

import json
import signal

import pytest

from support.saving import TIMEOUTS
from support.waiting import wait_until

AFTER = {"after": "echo $TPURUN_OUTCOME >>deleted"}


def command(bed, *words):
    return bed.start(*words).wait(clean=False)


def deleted(bed):
    return (bed.work / "deleted").read_text().split() if (bed.work / "deleted").exists() else []


def switch_off(bed, host):
    """Only what tpurun has written stays."""

    def is_off():
        # Again and again, since a process may start another before it is killed.
        left = sorted(bed.processes(host=host), key=lambda each: not each.name.startswith("tpurun"))
        for process in left:
            process.kill()
        return not left

    wait_until(is_off, f"{host} to be off")


def kill_while_it_trains(bed, **keys):
    run = bed.start_job("echo up; sleep 1000", hooks=AFTER, timeouts=TIMEOUTS, **keys).wait_for("up")
    run.signal(signal.SIGKILL).wait(clean=False)
    bed.wait_until_clean()
    return run.directory.name


@pytest.mark.parametrize("flags", [[], ["-d"]])
def test_a_hook_that_a_reboot_has_cut_runs_again(network, flags):
    bed = network(1)
    hook = "touch begun; [ -e mended ] || sleep 1000; " + AFTER["after"]
    bed.start_job("true", *flags, hooks={"after": hook})
    bed.await_file("begun")
    switch_off(bed, "h0")
    assert "succeeded, hook waits" in bed.run("ls").out
    bed.write("mended", "")
    for _ in range(2):
        bed.run("attach").expect(0)
        assert deleted(bed) == ["succeeded"] and "hook waits" not in bed.run("ls").out


@pytest.mark.parametrize(("words", "status"), [(["attach"], 137), (["stop"], 0), (["rm", "-f", "fit"], 0)])
def test_the_hook_is_owed_after_kill_9(network, words, status):
    bed = network(1)
    name = kill_while_it_trains(bed)
    assert "hook waits" in bed.run("ls").out and name in bed.run("status").out and deleted(bed) == []
    assert "owes its `hooks.after`" in bed.run("rm", name).expect(1).err
    bed.run(*words).expect(status)
    assert len(deleted(bed)) == 1 and "hook waits" not in bed.run("ls").out


def job_with_outputs(bed, script, **keys):
    bed.write("code/empty", "").parent.chmod(0o777)
    hooks = {"after": "cat code/model* >>deleted"}
    bed.write_spec(
        script, **{"sync": "code", "outputs": "model*", "hooks": hooks, "timeouts": TIMEOUTS, **keys}
    )


def test_the_last_save_of_a_killed_run_comes_before_its_hook(network):
    bed = network(1)
    job_with_outputs(bed, "trap 'echo weights >model; exit' TERM; echo up; sleep 1000 & wait")
    bed.start("fit.yaml").wait_for("up").signal(signal.SIGKILL).wait(clean=False)
    bed.run("attach").expect(137)
    assert deleted(bed) == ["weights"]


def test_outputs_come_before_the_hook_though_no_host_has_a_verdict(network):
    bed = network(2)
    job_with_outputs(bed, f"echo w$RANK >model$RANK; sync; touch {bed.work}/up$RANK; sleep 1000")
    command(bed, "-d", "fit.yaml").expect(0)
    bed.await_file("up0")
    bed.await_file("up1")
    bed.crash("h1")
    bed.reboot("h1")
    bed.wait_until_clean()
    assert deleted(bed) == ["w0", "w1"]


@pytest.mark.parametrize("is_detached", [False, True])
def test_a_hook_waits_for_the_outputs_of_a_run_that_has_lost_its_tpurun(network, is_detached):
    bed = network(1)
    job_with_outputs(bed, f"echo weights >model; echo up; until [ -e {bed.work}/go ]; do sleep 0.02; done")
    if is_detached:
        first = bed.detach()
        bed.write("go", "")
    else:
        first = bed.start("fit.yaml").wait_for("up").signal(signal.SIGKILL).wait(clean=False)
    bed.wait_until_clean()
    name = first.directory.name
    assert (
        name
        in bed.start_job("true", name="other", hooks={"after": "cat code/model* >deleted"})
        .wait(clean=False)
        .err
    )
    assert not (bed.work / "deleted").exists()
    command(bed, "attach", name)
    bed.wait_until_clean()
    assert deleted(bed) == ["weights"]


def test_an_owed_hook_spares_hosts_that_a_later_run_has_used(network):
    bed = network(1)
    name = kill_while_it_trains(bed)
    later = bed.start_job("echo up; sleep 1000").wait_for("up")
    for words in (["attach", name], ["attach", name], ["stop", name]):
        assert later.directory.name in command(bed, *words).err and deleted(bed) == []
    later.signal(signal.SIGINT).wait()
    bed.run("attach", name)
    assert deleted(bed) == []
    bed.run("stop", name).expect(0)
    assert len(deleted(bed)) == 1


@pytest.mark.parametrize("is_watched", [False, True])
def test_a_run_whose_hosts_are_gone_runs_its_hook_when_it_is_removed(network, is_watched):
    bed = network(1)
    bed.write_spec("sleep 1000", hooks=AFTER, timeouts=TIMEOUTS)
    name = command(bed, "-d", "fit.yaml").expect(0).out.strip()
    if not is_watched:
        bed.end_watchers()
    bed.crash("h1")
    if is_watched:
        command(bed, "attach").expect(75)
    command(bed, "rm", name).expect(1)
    assert deleted(bed) == []
    bed.run("rm", "--force", name).expect(0)
    assert deleted(bed) == ["host-lost"] and bed.run("ls").out == ""


def test_an_unattached_run_is_not_removed_before_its_hook(network):
    bed = network(1)
    bed.write_spec(f"until [ -e {bed.work}/go ]; do sleep 0.02; done", hooks=AFTER)
    bed.detach()
    bed.write("go", "")
    bed.wait_until_clean()
    assert "hook waits" in bed.run("ls").out
    bed.run("rm", "fit").expect(1)
    bed.run("rm", "--force", "fit").expect(0)
    assert len(deleted(bed)) == 1


@pytest.mark.parametrize("reboots", [False, True])
def test_a_stop_during_an_outage_is_carried_out_once_the_hosts_answer(network, reboots):
    bed = network(2)
    bed.write_spec("sleep 1000", timeouts=TIMEOUTS)
    started = bed.detach()
    bed.cut("h0")
    assert "stopped as soon as its hosts answer" in command(bed, "stop").expect(75).err
    assert "stop waits" in command(bed, "ls").out
    if reboots:
        switch_off(bed, "h0")
    bed.heal("h0")
    if reboots:
        command(bed, "attach").expect(143)
    bed.wait_until_clean()
    assert started.report["exit_code"] == 143


@pytest.mark.parametrize("restart", [0, 3])
def test_a_stop_ends_the_rest_just_after_the_chief_is_cut_off(network, restart):
    bed = network(3)
    # So long that only the stop can end the other hosts' workers within the test's patience.
    bed.write_spec("sleep 1000", restart=restart, timeouts={"host": "5m", "connect": "3s", "kill": "1s"})
    started = bed.detach()
    bed.cut("h1")
    command(bed, "stop").expect(0)
    wait_until(lambda: {each.host for each in bed.processes("sleep")} <= {"h1"}, "the other workers' end")
    assert started.report["exit_code"] == 143


@pytest.mark.parametrize("flags", [[], ["-d"]])
@pytest.mark.parametrize("attempt", [1, 2, 3])
def test_a_stop_among_quick_restarts_gives_143(network, flags, attempt):
    bed = network(2)
    restart = {"max": 1000, "exit_codes": [7]}
    run = bed.start_job(f"touch {bed.work}/began$TPURUN_ATTEMPT; exit 7", *flags, restart=restart)
    bed.await_file(f"began{attempt}")
    command(bed, "stop").expect(0)
    run.wait(clean=False)
    bed.wait_until_clean()
    assert run.report["exit_code"] == 143


@pytest.mark.parametrize("via", [None, "h2"])
def test_queued_runs_outlast_a_reboot(network, via):
    bed = network(2)
    turn = f"until [ -e {bed.work}/go ]; do sleep 0.02; done; echo $TPURUN_RUN_ID >>{bed.work}/order"
    bed.write_spec(turn, nodes=["h1"], queue=True, **({"via": via} if via else {}))
    names = [command(bed, "-d", "fit.yaml").expect(0).out.strip() for _ in range(3)]

    def listed():
        return json.loads(command(bed, "ls", "--json", *(["--via", via] if via else [])).out)

    wait_until(lambda: listed()[-1]["outcome"] == "detached" and bed.processes("sleep", "h1"), "a start")
    switch_off(bed, via or "h0")
    assert [run["outcome"] for run in listed()[:2]] == ["queued"] * 2
    bed.write("go", "")
    command(bed, "attach", *names).expect(0)
    assert (bed.work / "order").read_text().split() == names
