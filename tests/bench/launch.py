"""How long it takes to run `true` everywhere, beside the peers at their defaults and tuned."""

import contextlib
import shutil
from statistics import median

from bench.peers import peers, tpurun
from bench.timing import medians, seconds

from support.bed import BUILD, supplies
from support.namespace_bed import NamespaceBed
from support.table import print_table

ROUNDS = {8: 3, 32: 3, 128: 1}
# Each torchrun takes seconds of CPU to import PyTorch.
MOST_HOSTS_FOR_TORCHRUN = 8


def first_run(bed):
    for host in bed.hosts:
        shutil.rmtree(bed.home(host) / ".cache", ignore_errors=True)
    return seconds(bed, tpurun(bed.hosts, ["true"]))


def measure(bed, rounds):
    """Maps each row's name to its median. tpurun and the floor are quick, and run between all the others."""
    ours = {
        "tpurun": tpurun(bed.hosts, ["true"]),
        "bare libssh2": [
            "bare-login",
            bed.user,
            "/home/tester/.ssh/id_ed25519",
            *map(bed.address, bed.hosts),
        ],
    }
    samples = {"tpurun": [], "tpurun, first run": [], "bare libssh2": []}
    for round_number in range(rounds):
        for tuned in (False, True):
            samples["tpurun, first run"].append(first_run(bed))
            for index, (name, command) in enumerate(peers(bed.hosts, ["true"], tuned).items()):
                if name == "torchrun" and (len(bed.hosts) > MOST_HOSTS_FOR_TORCHRUN or round_number > 0):
                    continue
                for own_name, own_command in ours.items() if index % 2 == 0 else ():
                    samples[own_name].append(seconds(bed, own_command))
                samples.setdefault(name + (", tuned" if tuned else ""), []).append(seconds(bed, command))
    return {name: median(times) for name, times in samples.items()}


def ratios(times):
    others = {name: time for name, time in times.items() if not name.startswith(("tpurun", "bare"))}
    return {
        "fastest peer / tpurun (target 3)": min(t for name, t in others.items() if "tuned" not in name)
        / times["tpurun"],
        "fastest tuned peer / tpurun (over 1)": min(t for name, t in others.items() if "tuned" in name)
        / times["tpurun"],
        "tpurun / bare libssh2 (at most 1.1)": times["tpurun"] / times["bare libssh2"],
        "first run / warm (at most 1.5)": times["tpurun, first run"] / times["tpurun"],
    }


def main():
    shutil.copy(BUILD / "tests/bare-login", supplies() / "bin")
    columns = []
    for count, rounds in ROUNDS.items():
        with contextlib.closing(NamespaceBed(count)) as bed:
            times = measure(bed, rounds)
        columns.append(
            {n: f"{t:.2f} s" for n, t in times.items()} | {n: f"{r:.2f}" for n, r in ratios(times).items()}
        )
    rows = [[name, *(column.get(name, "") for column in columns)] for name in columns[0]]
    print_table("Launching `true`", ["", *(f"{count} hosts" for count in ROUNDS)], rows)

    with contextlib.closing(NamespaceBed(1)) as bed:
        (local,) = medians(bed, [["tpurun", "--", "true"]], 50)
        bed.start_job("seq 1000000; echo ready; sleep 1000").wait_for("ready")
        resident = int(bed.agent("h1").status("VmHWM"))
    rows = [
        ["a local job", f"{local * 1000:.1f} ms"],
        ["an agent's peak resident memory", f"{resident / 1000:.1f} MB"],
    ]
    print_table("tpurun alone", ["what", "measured"], rows)
