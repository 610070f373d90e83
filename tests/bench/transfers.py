"""Large files out to many hosts and back, beside rsync."""

import contextlib
import itertools
import os
import shutil
import statistics

from bench.timing import seconds
from bench.workflow import RSYNC, SSH

from support.namespace_bed import NamespaceBed
from support.table import print_table
from support.waiting import wait_until

MEGABYTE, MEBIBYTE = 10**6, 1 << 20


def write_noise(path, size):
    with path.open("wb") as file:
        for _ in range(size // MEGABYTE + 1):
            file.write(os.urandom(MEGABYTE))
        file.truncate(size)


def spreading():
    rows = []
    with contextlib.closing(NamespaceBed(16)) as bed:
        (bed.work / "code").mkdir()
        for i in range(100):
            write_noise(bed.work / f"code/{i}.bin", MEGABYTE)
        bed.write_spec("true", sync="code")
        bed.shape("h0", "50mbit")
        rsync = ["bash", "-c", RSYNC.format(" ".join(bed.hosts))]
        for name, command in [("tpurun, with its agent", ["tpurun", "fit.yaml"]), ("parallel rsync", rsync)]:
            before = bed.bytes_sent("h0")
            took = seconds(bed, command)
            rows.append([name, f"{took:.1f} s", f"{(bed.bytes_sent('h0') - before) / (100 * MEGABYTE):.2f}"])
    print_table("100 MB to 16 hosts, over an uplink of 50 Mbit/s", ["", "time", "copies on the uplink"], rows)


def peak_memory(bed, *arguments):
    """Of tpurun, and of the largest agent."""
    run, peaks = bed.start(*arguments), {"tpurun": 0, "tpurun-agent": 0}

    def has_ended():
        for process in bed.processes():
            with contextlib.suppress(OSError, StopIteration):
                peaks[process.name] = max(peaks.get(process.name, 0), int(process.status("VmHWM")))
        return run.process.poll() is not None

    wait_until(has_ended, "the transfer", 600)
    run.wait().expect(0)
    return [f"{peaks[name] / 1000:.0f} MB" for name in ["tpurun", "tpurun-agent"]]


def fetching():
    commands = {
        "tpurun fetch": ["tpurun", "fetch", "model"],
        "rsync": ["rsync", "-a", "-e", SSH, "h1:tpurun/fit/model", "code/"],
        "rsync, with AES-GCM": [
            "rsync",
            "-a",
            "-e",
            SSH + " -c aes128-gcm@openssh.com",
            "h1:tpurun/fit/model",
            "code/",
        ],
    }
    times = {name: [] for name in commands}
    with contextlib.closing(NamespaceBed(1)) as bed:
        bed.write("code/empty", "").parent.chmod(0o777)
        bed.job("true", sync="code").expect(0)
        write_noise(bed.home("h1") / "tpurun/fit/model", 1024 * MEBIBYTE)
        # Every order is tried, so that no command gains from its place.
        for order in itertools.permutations(commands.items()):
            for name, command in order:
                os.sync()
                times[name].append(seconds(bed, command))
                (bed.work / "code/model").unlink()
    print_table(
        "Fetching 1 GiB",
        ["", "time"],
        [[name, f"{statistics.median(each):.2f} s"] for name, each in times.items()],
    )


def memory():
    rows = []
    for size in [64, 1024]:
        with contextlib.closing(NamespaceBed(2)) as bed:
            bed.write("code/empty", "")
            write_noise(bed.work / "code/large", size * MEBIBYTE)
            bed.write_spec("true", sync="code")
            rows.append([f"syncing {size} MiB", *peak_memory(bed, "fit.yaml")])
            shutil.rmtree(bed.home("h2") / "tpurun")
            rows.append([f"fetching {size} MiB", *peak_memory(bed, "fetch", "large", "--to", "back")])
    print_table(
        "Peak resident memory with one large file",
        ["", "tpurun", "an agent"],
        sorted(rows, key=lambda row: row[0][0]),
    )


def main():
    spreading()
    fetching()
    memory()
