"""A host of the other architecture, under qemu-user, in one job with a host of this one."""

import os
import platform
import subprocess
from pathlib import Path

import pytest

from support.bed import BUILD, REPOSITORY
from support.tools import skip

OTHER = "x86_64" if platform.machine() == "aarch64" else "aarch64"


@pytest.fixture
def mixed(network):
    """Its host h2 says that it is of the other kind, and the kernel runs such programs through qemu."""
    if not (BUILD / OTHER / "tpurun-agent").exists():
        skip("needs the cross compiler")
    bed = network(2)
    bed.write("uname", f'#!/bin/sh\n[ "$1" = -sm ] && echo Linux {OTHER} || exec /bin/uname "$@"\n', 0o755)
    bed.write("arch", OTHER + "\n")
    name = f"tpurun-test-{os.getpid()}"
    rule = Path(f"/usr/lib/binfmt.d/qemu-{OTHER}.conf").read_text().splitlines()[-1]
    bed.write("rule", rule.replace(f":qemu-{OTHER}:", f":{name}:", 1))
    bed.as_root(
        "h2",
        """
        mount -t tmpfs tmpfs /usr/local/bin; cp uname /usr/local/bin
        [ ! -e /proc/sys/kernel/arch ] || mount --bind arch /proc/sys/kernel/arch
        mount --mkdir -t binfmt_misc none /run/binfmt; cat rule >/run/binfmt/register
        """,
    )
    yield bed
    bed.as_root("h2", f"echo -1 >/run/binfmt/{name}")


def test_hosts_of_both_architectures_reduce_together(mixed):
    for host, compiler, build in [("h1", "g++", BUILD), ("h2", f"{OTHER}-linux-gnu-g++", BUILD / OTHER)]:
        source = REPOSITORY / "configs/regression/train.cpp"
        flags = [
            "-std=c++20",
            f"-I{REPOSITORY}/runtime/include",
            f"-L{build}/lib",
            "-ltpurun",
            "-static-libstdc++",
        ]
        subprocess.run([compiler, source, *flags, "-o", mixed.work / f"train-{host}"], check=True)
    mixed.job(
        "tpurun-ctl barrier && ./train-$(hostname)",
        procs_per_node=2,
        env={"QEMU_LD_PREFIX": f"/usr/{OTHER}-linux-gnu"},
    ).expect(0)
    agents = [
        next(mixed.home(host).glob(".cache/tpurun/*/tpurun-agent")).read_bytes() for host in mixed.hosts
    ]
    assert agents == [(build / "tpurun-agent").read_bytes() for build in (BUILD, BUILD / OTHER)]

    cause = mixed.job("[ $RANK = 0 ] || exit 7; sleep 1000").expect(7).cause
    assert cause["host"] == "h2"
