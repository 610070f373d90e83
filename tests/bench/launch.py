"""How long it takes to run `true` everywhere, beside mpirun and pdsh at their defaults."""

import contextlib
import statistics
import subprocess
import time

from bench.table import print_table

from support.namespace_bed import NamespaceBed


def seconds(bed, command):
    began = time.perf_counter()
    subprocess.run(
        bed.command_on("h0", command),
        env=bed.environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        check=True,
    )
    return time.perf_counter() - began


def medians(bed, commands, rounds):
    """Interleaved, after a round to warm up, and without the time that entering the bed takes."""
    samples = [[seconds(bed, command) for command in [["true"], *commands]] for _ in range(rounds + 1)][1:]
    entering, *times = (statistics.median(column) for column in zip(*samples, strict=True))
    return [each - entering for each in times]


def launchers(hosts, *command):
    names = ",".join(hosts)
    return [
        ["tpurun", "-H", names, "--", *command],
        ["mpirun", "--tag-output", "-H", names, *command],
        ["pdsh", "-R", "ssh", "-S", "-w", names, *command],
    ]


def compare(label, count, command, rounds):
    with contextlib.closing(NamespaceBed(count)) as bed:
        ours, *peers = medians(bed, launchers(bed.hosts, *command), rounds)
    return [label, *(f"{each:.2f} s" for each in [ours, *peers]), f"{min(peers) / ours:.1f}"]


def main():
    rows = [compare(f"`true` on {count} hosts", count, ["true"], 7) for count in (8, 32)]
    rows.append(compare("a million tagged lines from 4 hosts", 4, ["seq", "-f", "%099g", "250000"], 3))
    print_table("Launching", ["work", "tpurun", "mpirun", "pdsh", "times faster"], rows)

    with contextlib.closing(NamespaceBed(1)) as bed:
        (local,) = medians(bed, [["tpurun", "--", "true"]], 50)
        bed.start_job("seq 1000000; echo ready; sleep 1000").wait_for("ready")
        resident = int(bed.agent("h1").status("VmHWM"))
    rows = [
        ["a local job", f"{local * 1000:.1f} ms"],
        ["an agent's peak resident memory", f"{resident / 1000:.1f} MB"],
    ]
    print_table("tpurun alone", ["what", "measured"], rows)
