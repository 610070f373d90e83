"""The commands that read stored runs, on few and small ones and on many and large ones."""

import contextlib
import os
import shutil

from bench.timing import medians, seconds

from support.namespace_bed import NamespaceBed
from support.table import print_table

LINE = "step 123456 of 999999, loss 0.123456, learning rate 0.000123, 1234.5 samples a second, 12.3 GiB used"


def time_commands(bed, runs, log_bytes, outputs):
    bed.write("code/train.py", "pass").parent.chmod(0o777)
    plain = bed.job("true", sync="code", procs_per_node=4).expect(0).directory
    owner = plain.stat()
    for number in range(runs):
        copy = plain.with_name(f"old-{number:04}")
        shutil.copytree(plain, copy)
        os.chown(copy, owner.st_uid, owner.st_gid)
        for file in copy.iterdir():
            os.chown(file, owner.st_uid, owner.st_gid)
    command = f"mkdir -p out; seq {outputs} | (cd out; split -l1 -a5); yes {LINE} | head -c {log_bytes} || :"
    bed.write_spec(command, sync="code", outputs="out/", logs={"limit": "off"})
    times = {"the run itself": seconds(bed, ["tpurun", "fit.yaml", "--logs=none"])}
    reading = ["ls", "ls --json", "ls --made code/out/xaaaaa", "status", "status --json", "logs | head -1"]
    reading += [
        "logs -t | head -1",
        "logs --rank 0",
        "logs",
        "logs -t",
        "diff",
        "fetch",
        "plan fit.yaml",
        "check fit.yaml",
    ]
    commands = [["sh", "-c", f"tpurun {each}"] for each in reading]
    times |= zip(reading, medians(bed, commands, 3), strict=True)
    times["rm, of all"] = seconds(bed, ["tpurun", "rm", "--older-than=1ms"])
    return times


def main():
    columns = []
    for sizes in [(5, 1 << 10, 3), (5000, 1 << 30, 30_000)]:
        with contextlib.closing(NamespaceBed(1)) as bed:
            columns.append(time_commands(bed, *sizes))
    rows = [
        [name.replace("|", "\\|"), *(f"{column[name]:.3f} s" for column in columns)] for name in columns[0]
    ]
    print_table("Reading runs (target 0.2 s for ls, status and logs)", ["command", "small", "large"], rows)
