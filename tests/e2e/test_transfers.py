"""Files from host to host, `tpurun fetch`, and transfers that are slow or cut."""

import os
import random
import shutil
import signal

import pytest

from support.waiting import wait_until

SIZE = 4_000_000
NOISE = random.Random(1).randbytes(SIZE)
PEERS = "tcp dport 20000-28999"


def synced(bed):
    return [(bed.home(host) / "tpurun/fit/noise").read_bytes() == NOISE for host in bed.hosts]


def with_noise(bed):
    bed.write("code/empty", "").parent.chmod(0o777)
    (bed.work / "code/noise").write_bytes(NOISE)
    return bed


def staged_bytes(bed, host):
    try:
        return sum(path.stat().st_size for path in bed.home(host).glob("tpurun/fit/.tpurun/staging/*"))
    except FileNotFoundError:
        return 0


def drafts(bed):
    return [*bed.work.rglob(".tpurun-*"), *bed.work.glob(".state/tpurun/runs/*/run.drafts*/*")]


def drafted_bytes(bed):
    return sum(path.stat().st_size for path in drafts(bed))


def test_the_code_and_the_agent_cross_the_uplink_once(network):
    bed = with_noise(network(6))
    bed.job("true", sync="code").expect(0)
    (agent,) = bed.home("h1").glob(".cache/tpurun/*/tpurun-agent")
    assert all(synced(bed)) and bed.bytes_sent("h0") < 1.2 * SIZE + agent.stat().st_size


def test_a_host_that_has_the_code_gives_it_to_one_whose_copy_differs(network):
    bed = with_noise(network(3))
    bed.job("true", sync="code").expect(0)
    (bed.home("h1") / "tpurun/fit/noise").write_bytes(bytes(SIZE))
    for host in ["h2", "h3"]:
        shutil.rmtree(bed.home(host) / "tpurun")
    assert bed.job("true", sync="code").expect(0).warnings == ["sync-kept"]
    assert synced(bed) == [False, True, True]


@pytest.mark.parametrize("fate", ["drop", "reject"])
def test_hosts_that_cannot_reach_each_other_get_everything_directly(network, fate):
    bed = with_noise(network(4))
    for host in bed.hosts:
        bed.filter(host, f"{PEERS} {fate}")
    run = bed.job("true", sync="code")
    assert all(synced(bed)) and "gets them from here" in run.err


@pytest.mark.parametrize("fate", ["drop", "reject with tcp reset"])
def test_a_relay_that_dies_midway_is_replaced_by_the_direct_way(network, fate):
    bed = with_noise(network(3))
    bed.job("true").expect(0)
    bed.shape("h0", "8mbit")
    run = bed.start_job("true", sync="code", timeouts={"stall": "8s"})
    wait_until(lambda: all(staged_bytes(bed, host) > 0 for host in bed.hosts), "the first blocks")
    for host in bed.hosts:
        bed.filter(host, f"{PEERS} {fate}")
    run.wait_for("gets them from here")
    bed.shape("h0", None)
    for host in bed.hosts:
        bed.filter(host, None)
    run.wait().expect(0)
    assert all(synced(bed))


def test_an_interrupted_sync_leaves_nothing(network):
    bed = with_noise(network(2))
    bed.job("true").expect(0)
    bed.shape("h0", "8mbit")
    run = bed.start_job("true", sync="code")
    wait_until(lambda: all(staged_bytes(bed, host) > 0 for host in bed.hosts), "the first blocks")
    run.signal(signal.SIGINT).wait(clean=False).expect(130)
    bed.wait_until_clean()
    for host in bed.hosts:
        left = {path.name for path in (bed.home(host) / "tpurun/fit").rglob("*")}
        assert left == {".tpurun", "project", "lock", "runs"}


def test_a_slow_link_that_moves_is_no_timeout(network):
    bed = network(2)
    bed.job("true").expect(0)
    bed.write("code/empty", "").parent.chmod(0o777)
    (bed.work / "code/noise").write_bytes(NOISE[:550_000])
    bed.shape("h0", "500kbit")
    command = "[ $TPURUN_RANK = 1 ] || head -c 300000 noise >model"
    assert "from another host" not in bed.job("true", sync="code", timeouts={"stall": "3s"}).expect(0).err
    bed.shape("h1", "500kbit")
    bed.job(command, sync="code", outputs="model", timeouts={"stall": "3s"}).expect(0)
    assert (bed.work / "code/model").read_bytes() == NOISE[:300_000]


@pytest.mark.parametrize("cut", ["connections", "agent", "interrupt", "kill"])
def test_a_fetch_that_is_cut_resumes(network, cut):
    bed = with_noise(network(1))
    bed.job("true", sync="code").expect(0)
    bed.shape("h1", "8mbit")
    before = bed.bytes_sent("h1")
    run = bed.start_job("cp noise model", sync="code", outputs="model")
    wait_until(lambda: drafted_bytes(bed) > SIZE / 2, "half of it")
    if cut == "connections":
        bed.drop_connections("h1")
    elif cut == "agent":
        for process in bed.processes("tpurun-agent", "h1"):
            process.kill()
    else:
        run.signal(signal.SIGINT if cut == "interrupt" else signal.SIGKILL).wait(clean=False)
        assert run.code != 0 and sorted(os.listdir(bed.work / "code")) == ["empty", "noise"]
        run = bed.start("fetch")
    run.wait(clean=False).expect(0)
    bed.wait_until_clean()
    assert (bed.work / "code/model").read_bytes() == NOISE and drafts(bed) == []
    assert bed.bytes_sent("h1") - before < 1.55 * SIZE


@pytest.mark.parametrize("flags", [[], ["-d"]])
def test_fetch_while_the_job_runs_and_afterwards(cluster, flags):
    bed = cluster(2)
    bed.job("mkdir out; echo old >out/stale", sync=".").expect(0)
    command = f"""
        echo $TPURUN_RANK >out/rank$TPURUN_RANK; mkdir -p 'my notes'; echo n >'my notes/a'; exec 3>out/log; echo 1 >&3
        touch {bed.work}/ready$TPURUN_RANK; until [ -e {bed.work}/go ]; do sleep 0.05; done; echo 2 >&3
        """
    run = bed.start_job(command, *flags, sync=".", outputs="out")
    wait_until(lambda: len(list(bed.work.glob("ready*"))) == 2, "both workers")
    name = run.directory.name
    assert "still open" in bed.start("fetch").wait(clean=False).expect(0).err
    assert sorted(os.listdir(bed.work / "out")) == ["log.partial", "rank0", "rank1"]
    bed.start("fetch", name, "my notes/", "--to", "elsewhere").wait(clean=False).expect(0)
    assert (bed.work / "elsewhere/my notes/a").read_text() == "n\n"
    bed.write("go", "")
    run.wait(clean=False).expect(0)
    bed.wait_until_clean()

    (bed.work / "out/rank1").unlink()
    bed.run("fetch", name).expect(0)
    assert sorted(os.listdir(bed.work / "out")) == ["log", "rank0", "rank1"]
    assert "here already" in bed.run("fetch").expect(0).err
    assert "no host has a file nothing" in bed.run("fetch", "nothing").expect(1).err
    bed.run("fetch", "../fit").expect(2)


@pytest.mark.parametrize("ssh", ['exec /usr/bin/ssh "$@"', "exit 255"])
def test_a_large_fetch_tries_the_systems_ssh_and_does_without_it(network, ssh):
    bed = network(1)
    bed.write(
        "bin/ssh",
        f'#!/bin/sh\ncase "$*" in *Ciphers=aes128-gcm*) touch tried; {ssh};; esac\nexec /usr/bin/ssh "$@"',
        0o755,
    )
    bed.write_spec("truncate -s 70M model", sync=".", outputs="model")
    bed.run("fit.yaml", env={"PATH": f"{bed.work}/bin:{bed.path()}"}).expect(0)
    assert (bed.work / "tried").exists() and (bed.work / "model").stat().st_size == 70 << 20


def test_fetch_never_brings_what_a_later_run_wrote(cluster):
    bed = cluster(1)
    first = bed.job("echo first >model", sync=".", outputs="model").expect(0).directory.name
    bed.job("echo second >model", sync=".", outputs="model").expect(0)
    assert "written again" in bed.run("fetch", first, "--to", "old").expect(1).err
    assert not (bed.work / "old/model").exists()


def test_fetch_keeps_a_local_file_that_differs(cluster):
    bed = cluster(1)
    bed.write("train.py", "as it ran")
    directory = bed.job("true", sync=".").expect(0).directory
    bed.write("train.py", "edited since")
    assert "is kept in" in bed.run("fetch", "train.py").expect(0).err
    assert (directory / "replaced" / directory.name / "train.py").read_text() == "edited since"
