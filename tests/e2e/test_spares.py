"""`spares` and `min_nodes`: going on without a host."""

import pytest

from support.saving import causes, saving_job


@pytest.mark.parametrize(("victim", "hosts"), [("h1", ["h4", "h2", "h3"]), ("h2", ["h1", "h4", "h3"])])
def test_a_spare_takes_a_lost_hosts_ranks_and_files(network, victim, hosts):
    bed = network(4)
    source = "resume() or save_safely(1) or say('safe') or forever()"
    saving_job(
        bed, source, nodes="h[1-3]", spares="h4", setup="touch " + str(bed.work) + "/set-up-$TEST_HOST"
    )
    run = bed.start("fit.yaml").wait_for("safe", 3)
    assert (bed.work / "set-up-h4").exists()
    bed.crash(victim)
    run.wait().expect(0)
    assert all(f"[{rank} {host}] attempt 1 from 1" in run.out for rank, host in enumerate(hosts))
    assert f"h4 takes the place of {victim}" in run.err and causes(run.report) == [("host-lost", victim)]

    time = run.report["time"]
    (lost,) = time["lost"]
    assert (lost["attempt"], lost["kind"]) == (0, "host-lost") and lost["seconds"] > 3
    spent = time["starting"] + time["training"] + lost["seconds"] + time["ending"]
    assert spent == pytest.approx(run.report["seconds"], abs=0.01)


def test_a_host_that_is_the_cause_twice_running_is_replaced(network):
    bed = network(3)
    run = bed.job("[ $TEST_HOST != h2 ]", nodes=["h1", "h2"], spares="h3", restart=5).expect(0)
    assert causes(run.report) == [("exit", "h2")] * 2 and run.report["hosts"] == ["h1", "h3"]


def test_a_bug_that_follows_its_rank_ends_the_run(network):
    bed = network(3)
    run = bed.job("[ $RANK != 1 ]", nodes=["h1", "h2"], spares="h3", restart=50).expect(1)
    assert run.report["attempts"] <= 4


@pytest.mark.parametrize(("down", "hosts"), [("h2", ["h1", "h3"]), ("h3", ["h1", "h2"])])
def test_a_job_starts_while_enough_hosts_are_up(network, down, hosts):
    bed = network(3)
    bed.filter(down, "tcp dport 22 reject with tcp reset")
    run = bed.job("true", nodes=["h1", "h2"], spares="h3").expect(0)
    assert run.report["hosts"] == hosts and run.report["attempts"] == 1 and down in run.err


def test_min_nodes_goes_on_with_fewer_and_takes_a_host_back(network):
    bed = network(3)
    source = """
        step = resume(ranks=2); say(f"{WORLD} ranks")
        if ATTEMPT == 0: save_safely(1); say("safe"); forever()
        if ATTEMPT == 1: gate(); sys.exit(3)
        """
    saving_job(bed, source, min_nodes=2)
    run = bed.start("fit.yaml").wait_for("safe", 3)
    bed.crash("h2")
    run.wait_for("2 ranks", 2)
    bed.reboot("h2")
    run.wait_for("h2 is back")
    bed.write("go", "")
    run.wait().expect(0)
    assert run.out.count("attempt 2 from 1") == 3 and run.report["hosts"] == bed.hosts


def test_below_min_nodes_nothing_starts(network):
    bed = network(3)
    for host in ["h2", "h3"]:
        bed.filter(host, "tcp dport 22 reject with tcp reset")
    assert bed.job("echo began", min_nodes=2).expect(125).out == ""
