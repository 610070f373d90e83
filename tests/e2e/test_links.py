"""Losing the link is not losing the job."""

import signal

import pytest

from support.waiting import wait_until

COUNT = "i=0; until [ -e go ]; do seq $i $((i + 499)); i=$((i + 500)); sleep 0.005; done; echo end $i"
both_transports = pytest.mark.parametrize("transport", ["auto", "openssh"])


def expect_every_line_once(run, ranks):
    for rank in range(ranks):
        log = (run.directory / f"rank-{rank}.log").read_text().splitlines()
        assert log[:-1] == [str(i) for i in range(int(log[-1].split()[1]))]
        assert [line.split("] ")[1] for line in run.out.splitlines() if line.startswith(f"[{rank} ")] == log


@both_transports
def test_a_link_that_is_closed_again_and_again_costs_no_line(network, transport):
    bed = network(2)
    run = bed.start_job(COUNT, transport=transport).wait_for("[1 h2] 600\n")
    for count in range(1, 4):
        bed.as_root("h2", "pkill -KILL -u tester -x sshd || pkill -KILL -u tester -x sshd-session")
        run.wait_for("h2 is back", count)
    bed.write("go", "")
    expect_every_line_once(run.wait().expect(0), 2)


def test_a_killed_relay_is_redialled(cluster):
    bed = cluster(1)
    run = bed.start_job(COUNT).wait_for("600")
    (relay,) = [p for p in bed.processes("tpurun-agent", "h1") if p.pid != bed.agent("h1").pid]
    relay.kill()
    run.wait_for("h1 is back")
    bed.write("go", "")
    expect_every_line_once(run.wait().expect(0), 1)


@both_transports
def test_a_silence_within_the_limit_costs_nothing_even_if_the_worker_ends_meanwhile(network, transport):
    bed = network(2)
    run = bed.start_job(COUNT, transport=transport, timeouts={"host": "30s"}).wait_for("[1 h2] 600\n")
    bed.cut("h2")
    run.wait_for("h2: it has fallen silent")
    bed.write("go", "")
    run.wait_for("[0 h1] end")
    bed.heal("h2")
    expect_every_line_once(run.wait().expect(0), 2)


@both_transports
def test_a_host_that_stays_silent_is_lost_and_stops_its_own_workers(network, transport):
    bed = network(3)
    run = bed.start_job("echo ready; sleep 1000", transport=transport, timeouts={"host": "3s"}).wait_for(
        "ready", 3
    )
    bed.cut("h2")
    run.wait(clean=False).expect(75)
    assert (run.report["outcome"], run.cause["host"]) == ("host-lost", "h2")
    assert run.states == ["stopped", "lost", "stopped"]
    bed.wait_until_clean()


def test_a_host_that_cannot_be_redialled_is_lost_without_the_long_wait(network):
    bed = network(2)
    run = bed.start_job("echo ready; sleep 1000", timeouts={"host": "1h"}).wait_for("ready", 2)
    bed.as_root("h2", "pkill -KILL '^sshd'")
    assert "connection refused" in run.wait(clean=False).expect(75).cause["message"]
    bed.wait_until_clean()


def test_a_silent_host_does_not_hold_up_an_interrupt(network):
    bed = network(2)
    run = bed.start_job("echo ready; sleep 1000", timeouts={"host": "1h", "kill": "0"}).wait_for("ready", 2)
    bed.cut("h2")
    assert run.signal(signal.SIGTERM).wait(clean=False).expect(143).warnings == ["unconfirmed-stop"]
    wait_until(lambda: not bed.processes(host="h1"), "h1 to be clean")
