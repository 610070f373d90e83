"""Checkpoints to a bucket and back beside `rclone copy`, and the start of a run whose hosts have its data."""

import contextlib
import statistics
import subprocess
import time

from bench.timing import medians, seconds
from bench.transfers import write_noise

from support.bed import supplies
from support.buckets import KEYS, S3
from support.namespace_bed import NamespaceBed
from support.table import print_table
from support.waiting import wait_until

GIBIBYTE = 1 << 30
ROUNDS = 3


def rclone_on_each_host(server, source, target):
    bed = server.bed
    (program,) = supplies().glob("lib/tpurun/rclone-*")
    settings = {
        "RCLONE_S3_ENDPOINT": server.direct_url,
        "RCLONE_S3_PROVIDER": "Other",
        "RCLONE_S3_ENV_AUTH": "1",
    }
    began = time.perf_counter()
    copies = [
        subprocess.Popen(
            bed.command_on(host, [program, "-q", "copy", source.format(host), target.format(host)]),
            env={**bed.environment(), **KEYS, **settings},
        )
        for host in bed.hosts
    ]
    assert [copy.wait() for copy in copies] == [0] * len(copies)
    return time.perf_counter() - began


def remove(bed, *names):
    for host in bed.hosts:
        bed.as_root(host, f"cd /home/tester; rm -rf {' '.join(names)}; sync")


def transfers(server):
    """Whole runs, so tpurun's times include its start, its own store, and making the copies last."""
    bed = server.bed
    for host in bed.hosts:
        (bed.home(host) / "shard").mkdir()
        write_noise(bed.home(host) / f"shard/{host}.bin", GIBIBYTE // 2)
        bed.as_root(host, "chown -R tester /home/tester")
    bed.write("code/empty", "")
    samples = []
    for number in range(ROUNDS + 1):
        saves = {"path": "ckpt", "to": f"s3://bkt/saves-{number}", "copies": 0, "restore": "own"}
        bed.write_spec(
            "mkdir -p out; ln ~/shard/* out",
            sync="code",
            outputs=[{"path": "out", "to": f"s3://bkt/out-{number}"}],
        )
        row = [rclone_on_each_host(server, "/home/tester/shard", f":s3:bkt/plain-{number}/{{}}")]
        row.append(seconds(bed, ["tpurun", "fit.yaml"]))
        bed.write_spec("mkdir -p ckpt; ln ~/shard/* ckpt", sync="code", checkpoints=saves)
        row.append(seconds(bed, ["tpurun", "fit.yaml"]))
        remove(bed, "tpurun")
        row.append(rclone_on_each_host(server, f":s3:bkt/plain-{number}/{{}}", "/home/tester/back"))
        remove(bed, "back")
        bed.write_spec("test -s ckpt/$TEST_HOST.bin", sync="code", checkpoints=saves)
        row.append(seconds(bed, ["tpurun", "fit.yaml"]))
        remove(bed, "tpurun")
        for name in server.names():
            server.call("delete_object", Key=name)
        samples.append(row)
    up, outputs, saved, down, restored = (statistics.median(each) for each in zip(*samples[1:], strict=True))
    rows = [
        ["up, as outputs", outputs, up],
        ["up, as a checkpoint", saved, up],
        ["down, as a checkpoint", restored, down],
    ]
    table = [[name, f"{own:.1f} s", f"{peer:.1f} s"] for name, own, peer in rows]
    print_table("2 GiB from four hosts", ["", "tpurun", "rclone copy"], table)


def second_run(server):
    bed = server.bed
    (bed.work / "set").mkdir()
    for i in range(1024):
        write_noise(bed.work / f"set/{i}", 1 << 20)
        server.put(f"set/{i}", (bed.work / f"set/{i}").read_bytes())
    bed.write("code/requirements.txt", "")
    setup = {"run": "sleep 2", "when_changed": ["requirements.txt"]}
    kinds = {
        "neither": {},
        "a folder": {"data": ["set"], "setup": setup},
        "a bucket": {"data": ["s3://bkt/set"], "setup": setup},
    }
    commands = []
    for i, keys in enumerate(kinds.values()):
        bed.write_spec("true", sync="code", **keys).rename(bed.work / f"job{i}.yaml")
        commands.append(["tpurun", f"job{i}.yaml"])
    rows = [[name, f"{took:.2f} s"] for name, took in zip(kinds, medians(bed, commands, 5), strict=True)]
    print_table(
        "A later run on four hosts, with `setup` and 1 GiB of data in 1,024 files",
        ["data from", "time"],
        rows,
    )


def memory(server):
    bed, rows = server.bed, []
    for size in [GIBIBYTE // 4, 4 * GIBIBYTE]:
        outputs = [{"path": "large", "to": "s3://bkt/large"}]
        bed.write_spec(f"truncate -s {size} large", nodes=["h1"], sync="code", outputs=outputs)
        run, peaks = bed.start("fit.yaml"), {"rclone": 0, "tpurun-agent": 0}

        def has_ended(run=run, peaks=peaks):
            for process in bed.processes(host="h1"):
                with contextlib.suppress(OSError, StopIteration):
                    peaks[process.name] = max(peaks.get(process.name, 0), int(process.status("VmHWM")))
            time.sleep(0.1)
            return run.process.poll() is not None

        wait_until(has_ended, "the upload", 600)
        run.wait().expect(0)
        rows.append(
            [f"{size >> 20} MiB", *(f"{peaks[name] / 1000:.0f} MB" for name in ["rclone", "tpurun-agent"])]
        )
    print_table("The most memory on a host while it uploads one file", ["file", "rclone", "agent"], rows)


def main():
    with contextlib.closing(NamespaceBed(4)) as bed, contextlib.closing(S3(bed)) as server:
        bed.extra_environment["AWS_ENDPOINT_URL"] = server.direct_url
        for part in (transfers, second_run, memory):
            part(server)
