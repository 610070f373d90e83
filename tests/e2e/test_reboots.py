"""Hosts that come and go during a run, and what they take with them."""

import json

import pytest

from support.saving import TIMEOUTS, causes, saving_job
from support.waiting import wait_until

UNTIL = "until [ -e {} ]; do sleep 0.02; done"


def synced_job(bed, command, **keys):
    bed.write("code/empty", "").parent.chmod(0o777)
    bed.write_spec(command, **{"sync": "code", "restart": 5, "timeouts": TIMEOUTS, **keys})


def await_copy_of(bed, text, *hosts):
    def counts(path):
        """An output's copy only counts once a list names it."""
        lists = [each for each in path.parent.parent.glob("lists/*") if not each.suffix]
        if path.parent.name == "contents":
            return any(each.stat().st_mtime_ns >= path.stat().st_mtime_ns for each in lists)
        return path.is_file() and path.parent.name != "drafts" and "/agent" not in str(path)

    def is_there():
        files = [path for host in hosts for path in (bed.home(host) / ".cache/tpurun").rglob("*")]
        try:
            return any(text in path.read_bytes() for path in files if counts(path))
        except FileNotFoundError:
            return False

    wait_until(is_there, f"a copy of {text}")


def test_an_agent_serves_every_attempt(network):
    bed = network(2)
    command = "echo agent $(ps -o ppid= -p $PPID); tpurun-ctl barrier; [ $TPURUN_ATTEMPT = 2 ] || exit 7"
    run = bed.job(command, restart={"max": 2, "exit_codes": [7]}).expect(0)
    assert run.report["attempts"] == 3 and len(set(run.lines)) == 2
    assert (bed.root / "h1/sshd.log").read_text().count("Accepted publickey") == 1


@pytest.mark.parametrize("flags", [[], ["-d"]])
def test_a_restart_waits_for_the_hosts_that_have_the_only_copies(network, flags):
    bed = network(5)
    source = "resume() or save_safely(1) or mark(f'safe{RANK}') or forever()"
    saving_job(bed, source, nodes="h[1-3]", spares="h[4-5]")
    run = bed.start("fit.yaml", *flags)
    for rank in range(3):
        bed.await_file(f"safe{rank}")
    if flags:
        run.wait(clean=False).expect(0)
        run = bed.start("attach")
    for host in ("h2", "h3"):
        bed.crash(host)
    run.wait_for("h4 takes the place")
    for host in ("h2", "h3"):
        bed.reboot(host)
    assert run.wait(clean=False).expect(0).out.count("from 1") == 3
    bed.wait_until_clean()


def test_hosts_that_reboot_one_after_another_join_again(network):
    bed = network(3)
    synced_job(
        bed,
        f"touch {bed.work}/began$TPURUN_ATTEMPT-$RANK; [ $TPURUN_ATTEMPT = 3 ] || sleep 1000",
        nodes="h[1-2]",
        spares="h3",
    )
    started = bed.start("-d", "fit.yaml").wait(clean=False).expect(0)
    attached = bed.start("attach")
    for attempt, host in enumerate(["h1", "h2"]):
        bed.await_file(f"began{attempt}-1")
        bed.crash(host)
        bed.await_file(f"began{attempt + 1}-1")
        bed.reboot(host)
        attached.wait_for(f"{host} is back after a reboot")
    # The two that have rebooted are now a majority by themselves.
    bed.end_watchers()
    bed.cut("h0")
    bed.crash("h3")
    bed.await_file("began3-1")
    bed.heal("h0")
    attached.wait(clean=False)
    bed.start("attach").wait(clean=False).expect(0)
    assert [host for _, host in causes(started.report)] == ["h1", "h2", "h3"]


def test_a_voter_that_cannot_write_its_ledger_does_not_vote(network):
    bed = network(3)
    synced_job(
        bed,
        f"touch {bed.work}/began$TPURUN_ATTEMPT; {UNTIL.format(bed.work / 'go')}; [ $TPURUN_ATTEMPT = 1 ]",
        nodes="h1",
        spares="h[2-3]",
        restart={"max": 1, "wait": "10s"},
    )
    bed.detach()
    for host in ("h2", "h3"):
        wait_until(lambda host=host: any(bed.home(host).glob(".cache/tpurun/spool/*/ledger")), "a ledger")
        for ledger in bed.home(host).glob(".cache/tpurun/spool/*/ledger"):
            ledger.parent.chmod(0o500)
    bed.write("go", "")
    bed.wait_until_clean()
    assert not (bed.work / "began1").exists()
    bed.run("attach").expect(0)


def test_a_queued_run_takes_a_free_host_for_one_that_it_has_lost(network):
    bed = network(3)
    synced_job(bed, "echo up; [ $TPURUN_ATTEMPT = 1 ] || sleep 1000", queue={"hosts": 2})
    run = bed.start("fit.yaml").wait_for("up", 2)
    hosts = json.loads(bed.start("status", "--json").wait(clean=False).out)["hosts"]
    bed.crash(hosts[1])
    assert set(run.wait().expect(0).report["hosts"]) == set(bed.hosts) - {hosts[1]}


@pytest.mark.parametrize("flags", [[], ["-d"]])
def test_an_early_output_outlives_its_host(network, flags):
    bed = network(3)
    early = "mkdir -p outputs/$TPURUN_ATTEMPT; [ $RANK = 1 ] || echo settings-$TPURUN_ATTEMPT >outputs/$TPURUN_ATTEMPT/config.yaml"
    synced_job(
        bed,
        f"{early}; [ $TPURUN_ATTEMPT = 1 ] || sleep 1000",
        nodes="h[1-2]",
        spares="h3",
        outputs="outputs/",
    )
    run = bed.start("fit.yaml", *flags)
    await_copy_of(bed, b"settings-0\n", "h2", "h3")
    if flags:
        run.wait(clean=False).expect(0)
        run = bed.start("attach")
    bed.crash("h1")
    run.wait(clean=False).expect(0)
    assert [(bed.work / f"code/outputs/{i}/config.yaml").read_text() for i in (0, 1)] == [
        "settings-0\n",
        "settings-1\n",
    ]


def test_the_log_of_a_lost_chief_is_kept(network):
    bed = network(3)
    synced_job(
        bed,
        f"{UNTIL.format(bed.work / 'go')}; echo loss-$TPURUN_ATTEMPT-$RANK; [ $TPURUN_ATTEMPT = 1 ] || sleep 1000",
        nodes="h[1-2]",
        spares="h3",
    )
    bed.detach()
    bed.write("go", "")
    await_copy_of(bed, b"loss-0-0\n", "h2", "h3")
    bed.crash("h1")
    bed.wait_until_clean()
    bed.run("attach").expect(0)
    assert bed.run("logs", "--rank", "0").out == "loss-0-0\nloss-1-0\n"
