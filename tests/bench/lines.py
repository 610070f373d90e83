"""A million tagged lines from four hosts, and how soon a job with a failed worker is over."""

import contextlib
import random
import re
import time
from statistics import median

from bench.peers import peers, tpurun
from bench.timing import seconds

from support.namespace_bed import NamespaceBed
from support.table import print_table

LINES = 1_000_000
WHOLE_LINE = re.compile(
    rb"^(?:\[\d h\d\] |\[\d,\d\]<stdout>:|\[\d\] |h\d: |\[default0\]:)INFO [^I\n]{92}/s$", re.MULTILINE
)
ROUNDS = 9
# These are far behind, and slow.
FEWER_ROUNDS = {"MPICH": 3, "pdsh": 1, "clush": 1, "torchrun": 1}


def training_log(lines):
    """Lines of 100 bytes with random figures, so that they compress no better than a real log."""
    dice = random.Random(0)
    return "".join(
        f"INFO {step / 40:012.6f} step {step:06} loss {dice.random():.8f} accuracy {dice.random():.8f}"
        f" grad_norm {dice.random():.8f} {dice.random() * 9:.5f} it/s\n"
        for step in range(lines)
    )


def logging(bed):
    """The lines are ready in a file, so that making them is no part of the time."""
    bed.write("lines", training_log(LINES // len(bed.hosts)))
    command = ["cat", str(bed.work / "lines")]
    commands = {"tpurun": tpurun(bed.hosts, command), **peers(bed.hosts, command, False)}
    commands |= {f"{name}, tuned": each for name, each in peers(bed.hosts, command, True).items()}
    seconds(bed, tpurun(bed.hosts, ["true"]))
    times, broken = {name: [] for name in commands}, {}
    for round_number in range(ROUNDS):
        for name, each in commands.items():
            if round_number >= FEWER_ROUNDS.get(name.removesuffix(", tuned"), ROUNDS):
                continue
            with (bed.root / "console").open("w+b") as console:
                times[name].append(seconds(bed, each, console))
                console.seek(0)
                broken[name] = max(broken.get(name, 0), LINES - len(WHOLE_LINE.findall(console.read())))
    ours = median(times["tpurun"])
    rows = [
        [name, f"{median(t):.2f} s", f"{median(t) / ours:.1f}", f"{broken[name]:,}"]
        for name, t in times.items()
    ]
    print_table(
        "A million tagged lines from 4 hosts", ["", "time", "times tpurun's (target 2)", "lost or torn"], rows
    )


def failing(bed):
    script = bed.write(
        "fail.sh",
        """
        #!/bin/bash
        [ $HOSTNAME = h3 ] || exec sleep 1000
        sleep 1; echo $EPOCHREALTIME >"${0%/*}/failed"; exit 7
        """,
        0o755,
    )
    commands = {
        "tpurun": tpurun(bed.hosts, [str(script)]),
        "Open MPI": peers(bed.hosts, [str(script)], True)["Open MPI"],
    }
    delays = {name: [] for name in commands}
    for _ in range(5):
        for name, command in commands.items():
            bed.spawn(*command).wait(clean=False).expect(7)
            delays[name].append(time.time() - float((bed.work / "failed").read_text()))
    rows = [[name, f"{median(each):.2f} s", f"{max(each):.2f} s"] for name, each in delays.items()]
    print_table(
        "From a worker's failure to the launcher's exit (target 0.5 s)", ["", "median", "slowest"], rows
    )


def main():
    with contextlib.closing(NamespaceBed(4)) as bed:
        logging(bed)
        failing(bed)
