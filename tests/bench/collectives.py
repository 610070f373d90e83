"""Float32 all-reduce beside Open MPI, MPICH and Gloo, and beside what moving the bytes alone costs."""

import collections
import contextlib
import os
import shutil
import statistics
import subprocess
from pathlib import Path

from bench.plot import plot_ratios

from support.bed import REPOSITORY
from support.namespace_bed import NamespaceBed
from support.table import print_table
from support.tools import path_with

SIZES = [8, 256, 4 << 10, 32 << 10, 256 << 10, 2 << 20, 16 << 20, 64 << 20]
LAYOUTS = {"2 ranks on one host": (1, 2), "2 ranks on two hosts": (2, 1), "4 ranks on two hosts": (2, 2)}
PEERS = ["Open MPI", "Open MPI, yielding", "MPICH", "Gloo"]
ROUNDS = int(os.environ.get("ROUNDS", "5"))
HERE = Path(__file__).parent


def build(bed):
    source = ["-std=c++17", "-O2", HERE / "all_reduce.cpp"]
    ours = "c++ -std=c++17 -O2 all_reduce.cpp $(pkg-config --cflags --libs tpurun) -o"
    for name in ["all_reduce.cpp", "bare_exchange.h", "all_reduce_torch.py"]:
        shutil.copy(HERE / name, bed.work)
    bed.run("--", f"{ours} ours; {ours} bare -DBARE").expect(0)
    for kind in ["openmpi", "mpich"]:
        subprocess.run([f"mpicxx.{kind}", "-DWITH_MPI", *source, "-o", bed.work / kind], check=True)


def commands(bed, hosts, each):
    """Without --bind-to none, Open MPI would put two hosts' ranks on one core; without UCX_TLS, MPICH would
    take two hosts for one machine."""
    slots = ",".join(f"{host}:{each}" for host in bed.hosts[:hosts])
    tpurun = ["tpurun", "-q", "--no-prefix", "-H", slots]
    open_mpi = ["mpirun.openmpi", "-H", slots, *(["--bind-to", "none"] if hosts > 1 else [])]
    across = ["-genv", "UCX_TLS", "tcp,self"] if hosts > 1 else []
    return {
        "tpurun": [*tpurun, "--", "./ours"],
        "Open MPI": [*open_mpi, "./openmpi"],
        "Open MPI, yielding": [*open_mpi, "--mca", "mpi_yield_when_idle", "1", "./openmpi"],
        "MPICH": ["mpirun.mpich", "-hosts", slots, "-n", str(hosts * each), *across, "./mpich"],
        "torch": [*tpurun, "-e", f"PATH={path_with('torch')}", "--", "python3", "all_reduce_torch.py"],
        "limit": [*tpurun, "--", "./bare"],
    }


def measure(bed, hosts, each, only=None):
    """The median microseconds for each tool and size."""
    samples = collections.defaultdict(list)
    for _ in range(ROUNDS):
        for tool, command in commands(bed, hosts, each).items():
            run = (
                bed.spawn(*command, *map(str, SIZES)).wait(clean=False).expect(0)
                if tool in (only or [tool])
                else None
            )
            for size, taken, *backend in (
                line.split() for line in (run.lines if run else []) if line[:1].isdigit()
            ):
                name = {"gloo": "Gloo", "tpurun": "through torch"}[backend[0]] if backend else tool
                samples[name, int(size)].append(float(taken))
    return {key: statistics.median(values) for key, values in samples.items()}


def size_name(size):
    return f"{size >> 20} MiB" if size >= 1 << 20 else f"{size >> 10} KiB" if size >= 1 << 10 else f"{size} B"


def figure(microseconds):
    return (
        f"{microseconds:,.0f}"
        if microseconds >= 100
        else f"{microseconds:.2g}"
        if microseconds < 1
        else f"{microseconds:.3g}"
    )


def main():
    ratios = {}
    with contextlib.closing(NamespaceBed(2)) as bed:
        build(bed)
        for layout, (hosts, each) in LAYOUTS.items():
            times = measure(bed, hosts, each)
            native = [min(times[peer, size] for peer in PEERS) / times["tpurun", size] for size in SIZES]
            torch = [times["Gloo", size] / times["through torch", size] for size in SIZES]
            rows = [
                [tool, *(figure(times[tool, size]) for size in SIZES), ""]
                for tool in ["tpurun", *PEERS, "through torch", "limit"]
            ]
            for name, values in [("best peer / tpurun", native), ("Gloo / through torch", torch)]:
                rows.append(
                    [name, *(f"{value:.2f}" for value in values), f"{statistics.geometric_mean(values):.2f}"]
                )
            print_table(f"{layout}, in microseconds", ["", *map(size_name, SIZES), "geometric mean"], rows)
            ratios[layout] = native, torch
    plot_ratios(ratios, list(map(size_name, SIZES)), REPOSITORY / "docs/all-reduce.svg")
