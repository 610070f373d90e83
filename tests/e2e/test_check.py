"""`require`'s versions, and `tpurun check`."""

import re

import pytest

ACTIVATE = "export PYTHONPATH=$PWD/site/$TEST_HOST"


def install(bed, package, versions):
    for host, version in versions.items():
        bed.write(
            f"site/{host}/{package}-{version}.dist-info/METADATA", f"Name: {package}\nVersion: {version}\n"
        )


@pytest.mark.parametrize(
    ("require", "host", "words"),
    [
        ({"same": ["python", "flax"]}, "h1", "h1: it has flax 0.4.9, but 2 hosts have 0.4.30"),
        ({"packages": {"flax": ">=0.4.10"}}, "h1", "h1: it has flax 0.4.9, and `require` asks for >=0.4.10"),
        ({"packages": ["flax", "optax>=0.1"]}, "h3", "h3: optax is not installed"),
        ({"same": "optax"}, "h3", "h3: it has no optax, but 2 hosts have 0.2"),
        ({"same": "nowhere"}, "h1", "h1, h2, h3: nowhere is not installed"),
        ({"packages": {"python": 2.7}}, "h1", "asks for 2.7"),
    ],
)
def test_the_odd_host_is_named_before_any_worker_starts(cluster, require, host, words):
    bed = cluster(3)
    install(bed, "flax", {"h1": "0.4.9", "h2": "0.4.30", "h3": "0.4.30"})
    install(bed, "optax", {"h1": "0.2", "h2": "0.2"})
    run = bed.job("touch started", activate=ACTIVATE, require=require).expect(125)
    assert (run.cause["kind"], run.cause["host"]) == ("version", host) and words in run.err
    assert not (bed.work / "started").exists()


def test_versions_are_those_that_the_command_would_get(here):
    here.write("venv/bin/python", '#!/bin/sh\nPYTHONPATH=$SITE exec python3 "$@"\n', 0o755)
    here.write("site/vendored.py", "__version__ = '1.5'")
    keys = {"env": {"SITE": "$PWD/site"}, "require": {"same": "python", "packages": {"vendored": "~=1.2"}}}
    here.job("venv/bin/python -c pass", **keys).expect(0)
    here.job("python3 -c pass", **keys).expect(125)


def test_check_passes_sound_hosts_and_runs_nothing(cluster):
    bed = cluster(2)
    bed.write_spec("touch started")
    run = bed.run("check", "fit.yaml").expect(0)
    assert re.search(r"^h2 +ok +ok +3\.\d+\.\d+ +\d+ CPUs? +[\d.]+ .iB +[\d.]+ .iB +ok", run.out, re.M), (
        run.out
    )
    assert "2 hosts checked: 0 problems" in run.out and not (bed.work / "started").exists()


def test_check_reports_every_problem_at_once(network):
    bed = network(5)
    install(bed, "jax", {"h1": "0.5", "h2": "0.5", "h4": "0.6"})
    for host in ["h1", "h2", "h4", "h5"]:
        bed.as_root(host, "mkdir /tmp/job; mount -t tmpfs -o size=2G tmpfs /tmp/job")
    bed.as_root("h1", "mount -o remount,size=1M /tmp/job; mount -o remount,size=64M /dev/shm")
    bed.as_root(
        "h2",
        f"nft 'add table ip f; add chain ip f i {{ type filter hook input priority 0; ip saddr {bed.address('h4')} reject; }}'; sysctl -q net.ipv6.conf.all.disable_ipv6=1",
    )
    activate = f"[ $TEST_HOST != h5 ] || ls /no/venv; export PYTHONPATH={bed.work}/site/$TEST_HOST"
    bed.write_spec("true", nodes=[*bed.hosts, "ghost"], workdir="/tmp/job", activate=activate)
    run = bed.run("check", "fit.yaml").expect(125)
    for line in [
        "problem: h1: the work folder's disk has only 1 MiB free",
        "warning: h1: /dev/shm has only 64 MiB free",
        "problem: h3: cannot use the work folder /tmp/job",
        "problem: h4: it cannot reach h2",
        "warning: h4: it has jax 0.6, but 2 hosts have 0.5",
        "problem: h5: `activate` failed with status 2: ls: cannot access",
        "problem: ghost: no such host name",
    ]:
        assert re.search(re.escape(line) + ".*\n  remedy: .", run.out), run.out
