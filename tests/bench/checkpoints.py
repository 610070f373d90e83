"""How fast checkpoints move, and what keeping them and the standbys costs the job."""

import contextlib
import re
import statistics
import threading

from bench.delay import far_apart

from support.namespace_bed import NamespaceBed
from support.saving import saving_job
from support.table import print_table
from support.tools import path_with

GIBIBYTE, SHARD = 1 << 30, 100 * 10**6

LARGE_SAVES = f"""
import socket
weights = bytearray(os.urandom(1 << 20) * {GIBIBYTE >> 20})
if RANK == 0:
    os.makedirs("ckpt", exist_ok=True)
    for save in range(3):
        began = time.time()
        with socket.create_connection(("h2", 5000)) as stream:
            stream.sendall(weights); stream.shutdown(socket.SHUT_WR); stream.recv(1)
        say(f"stream {{time.time() - began}}")
        weights[0] = save
        with open("ckpt/model.pt", "wb") as file: file.write(weights); os.fsync(file.fileno())
        began = time.time()
        open("ckpt/DONE", "w").close(); await_copy("ckpt/model.pt")
        say(f"save {{time.time() - began}}")
"""


def drain(server):
    buffer = bytearray(1 << 20)
    for _ in range(3):
        with server.accept()[0] as stream:
            while stream.recv_into(buffer):
                pass


def figures(run, name):
    return [float(each) for each in re.findall(rf"\] {name} (\S+)", run.out)]


def long_link():
    with contextlib.closing(NamespaceBed(2)) as bed, far_apart(bed, "h1", "h2", 0.02):
        threading.Thread(target=drain, args=[bed.listen(5000, "h2")], daemon=True).start()
        keys = {"nodes": "h1", "spares": "h2", "checkpoints": {"path": "ckpt", "marker": "DONE"}}
        saving_job(bed, LARGE_SAVES, timeouts=None, **keys)
        run = bed.run("fit.yaml").expect(0)
        stream, save = (statistics.median(figures(run, name)) for name in ("stream", "save"))
    columns = ["one TCP stream", "a save, until it is safe", "ratio (target 80%)"]
    print_table(
        "1 GiB over a round trip of 20 ms",
        columns,
        [[f"{stream:.2f} s", f"{save:.2f} s", f"{stream / save:.0%}"]],
    )


SHARDED = f"""
if ATTEMPT == 0:
    os.makedirs("ckpt", exist_ok=True)
    with open(f"ckpt/shard{{RANK}}.bin", "wb") as file: file.write(os.urandom({SHARD}))
    tpurun.barrier(); open("ckpt/DONE", "w").close()
    await_copy(f"ckpt/shard{{RANK}}.bin"); tpurun.barrier(); say("safe"); forever()
assert len(open(f"ckpt/shard{{RANK}}.bin", "rb").read()) == {SHARD}
"""


def own_shards():
    rows = []
    for restore in ["own", "all"]:
        with contextlib.closing(NamespaceBed(9)) as bed:
            checkpoints = {"path": "ckpt", "marker": "DONE", "restore": restore}
            saving_job(
                bed, SHARDED, nodes="h[1-8]", spares="h9", checkpoints=checkpoints, timeouts={"host": "6s"}
            )
            run = bed.start("fit.yaml").wait_for("safe", 8)
            hosts = [host for host in bed.hosts if host != "h3"]
            before = [bed.bytes_carried(host) for host in hosts]
            bed.crash("h3")
            (lost,) = run.wait().expect(0).report["time"]["lost"]
            most = max(bed.bytes_carried(host) - known for host, known in zip(hosts, before, strict=True))
        rows.append([restore, f"{most / SHARD:.2f}", f"{lost['restoring']:.1f} s"])
    columns = ["`restore`", "shards on the busiest link (target 2.5 with `own`)", "restoring"]
    print_table("One of 8 hosts, each with a shard of 100 MB, is lost", columns, rows)


STEPPING = """
import os, sys, time, torch
torch.set_num_threads(1)
model, rows, weights = torch.nn.Linear(512, 512), torch.randn(256, 512), bytearray(os.urandom(100 << 20))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
os.makedirs("ckpt", exist_ok=True)
def save(number):
    weights[0] = number
    with open("ckpt/model.pt", "wb") as file: file.write(weights)
    open("ckpt/DONE", "w").close()
def train(name, seconds):
    end, steps = time.time() + seconds, 0
    while time.time() < end: optimizer.zero_grad(); model(rows).square().mean().backward(); optimizer.step(); steps += 1
    print(name, steps / seconds)
train("opening", 10)
for number in range(12): save(number); train("saved", 2); train("calm", 2)
"""


def cost_to_the_job():
    """Runs differ by a tenth, so each is held against its own calm stretches, in which standbys only wait."""
    rows = []
    with contextlib.closing(NamespaceBed(2)) as bed:
        bed.write("job.py", STEPPING)
        kept = {"checkpoints": {"path": "ckpt", "marker": "DONE"}, "restart": 1, "spares": "h2"}
        for name, keys in {"with standbys and copying": kept, "bare": {}}.items():
            command, env = f"python3 {bed.work}/job.py", {"PATH": path_with("torch")}
            run = bed.job(command, nodes="h1", workdir="~", env=env, **keys).expect(0)
            opening, saved, calm = (
                statistics.mean(figures(run, part)) for part in ("opening", "saved", "calm")
            )
            rows.append(
                [name, f"{calm:.0f}", f"{1 - opening / calm:.1%}", f"{(1 - saved / calm) * 2 / 10:.1%}"]
            )
    columns = [
        "job",
        "steps a second, when calm",
        "lost in its first 10 s",
        "lost to 100 MiB every 10 s (target 2%)",
    ]
    print_table("Steps, with a core free", columns, rows)


def main():
    long_link()
    own_shards()
    cost_to_the_job()
