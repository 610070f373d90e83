"""How much of a real job's time goes to faults, beside torchrun, and what keeping checkpoints costs."""

import contextlib
import itertools
import os
import re
import statistics
import time

from support.namespace_bed import NamespaceBed
from support.programs import python
from support.saving import saving_job
from support.table import print_table
from support.tools import path_with
from support.waiting import wait_until

# Both launchers get this long to notice a hung rank or a lost host.
PATIENCE = 10
STEP, BETWEEN_FAULTS, LONGEST_RECOVERY = 0.1, 60, 180
ROUNDS = int(os.environ.get("ROUNDS", "2"))
FAULTS = ["killed rank", "hung rank", "lost host"]

TRAINING = f"""
import datetime, os, sys, time, torch, torch.distributed as dist
work, folder = sys.argv[1:]
dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=int(os.environ["GROUP_TIMEOUT"])))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))
optimizer, step = torch.optim.SGD(model.parameters(), lr=0.01), 0
if os.path.exists(folder + "/last.pt"):
    step, state = torch.load(folder + "/last.pt"); model.load_state_dict(state)
while not os.path.exists(work + "/enough"):
    step += 1
    if dist.get_rank() == 1 and os.path.exists(work + "/hang"): os.remove(work + "/hang"); time.sleep(1000)
    optimizer.zero_grad(); model(torch.randn(8, 256)).square().mean().backward(); optimizer.step()
    time.sleep({STEP})
    if dist.get_rank() > 0: continue
    with open(work + "/steps", "a") as log: log.write(f"{{time.time()}} {{step}} {{os.getpid()}}\\n")
    if step % 20 == 0:
        os.makedirs(folder, exist_ok=True)
        torch.save((step, model.state_dict()), folder + "/last.tmp"); os.rename(folder + "/last.tmp", folder + "/last.pt")
"""


def start_tpurun(bed):
    timeouts = {"host": f"{PATIENCE - 3}s", "stall": f"{PATIENCE}s", "kill": "1s"}
    env = {"PATH": path_with("torch"), "GROUP_TIMEOUT": 1800}
    keys = {
        "nodes": bed.hosts[:3],
        "spares": bed.hosts[3:],
        "workdir": "~",
        "checkpoints": "ckpt",
        "restart": 100,
    }
    command = f"python3 {bed.work}/train.py {bed.work} ckpt"
    bed.start_job(command, "-d", env=env, timeouts=timeouts, **keys).wait(clean=False).expect(0)
    bed.end_watchers()
    return lambda: None  # It brings in a spare by itself.


def start_torchrun(bed):
    """Returns what replaces a lost host. The rendezvous is on a host that is never lost.

    A spare only starts when it is needed. Spares that wait in the rendezvous take turns with the members
    after a fault, and each turn restarts the workers.
    """
    conf = "keep_alive_interval=2,keep_alive_max_attempt=3,join_timeout=3600"
    flags = f"--nnodes 3 --max-restarts 100 --rdzv-backend c10d --rdzv-endpoint h1:29400 --rdzv-conf {conf}"
    # Without the last variable, a restarted group reads the addresses of the one before it.
    env = f"PATH={path_with('torch')} GROUP_TIMEOUT={PATIENCE} TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1"
    command = f"cd {bed.work}; {env} torchrun {flags} train.py {bed.work} {bed.work}/ckpt"
    unused = iter(bed.hosts)

    def add_host():
        bed.spawn("ssh", next(unused), command)

    for _ in range(3):
        add_host()
    return add_host


def steps(bed):
    path = bed.work / "steps"
    rows = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
    return [(float(at), int(step), pid) for at, step, pid in rows]


def strike(bed, fault, replace_host):
    workers = [
        p for p in bed.processes() if "LOCAL_RANK" in p.env and p.host != "h1" and "keeper" not in p.name
    ]
    worker = max(workers, key=lambda p: p.pid)
    if fault == "killed rank":
        worker.kill()
    elif fault == "hung rank":
        bed.write("hang", "")
    else:
        bed.crash(worker.host)
        replace_host()


def night(start):
    """Returns the time from each fault to the next step, by kind, and the share of time that was training."""
    recoveries = {fault: [] for fault in FAULTS}
    with contextlib.closing(NamespaceBed(3 + ROUNDS)) as bed:
        bed.write("train.py", TRAINING)
        replace_host = start(bed)
        wait_until(lambda: len(steps(bed)) > 100, "training", 180)
        calm = steps(bed)
        began, first, _ = calm[-1]
        pace = statistics.median(b[0] - a[0] for a, b in itertools.pairwise(calm))
        for fault in FAULTS * ROUNDS:
            pids = {pid for _, _, pid in steps(bed)}
            struck = time.time()
            strike(bed, fault, replace_host)
            try:
                again = wait_until(
                    lambda pids=pids: [at for at, _, pid in steps(bed) if pid not in pids],
                    "a step",
                    LONGEST_RECOVERY,
                )
            except AssertionError:
                # Not to recover is a result too.
                recoveries[fault].append(f"over {LONGEST_RECOVERY} s")
                break
            recoveries[fault].append(f"{again[0] - struck:.1f} s")
            time.sleep(max(struck + BETWEEN_FAULTS - time.time(), 5))
        ended, (_, last, _) = time.time(), steps(bed)[-1]
    return recoveries, (last - first) * pace / (ended - began)


def own_part():
    """From a rank's death to the start of the next attempt's last process, for a job that starts at once."""
    rows = []
    for flags in [[], ["-d"]]:
        with contextlib.closing(NamespaceBed(6)) as bed:
            source = """
                say(f"began {ATTEMPT} {time.time()}"); save_safely(resume() + 1)
                if ATTEMPT == 10: sys.exit()
                if RANK == 1: say(f"died {ATTEMPT} {time.time()}"); os.kill(os.getpid(), 9)
                forever()
                """
            saving_job(bed, source, nodes=bed.hosts[:4], spares=bed.hosts[4:], restart=10, timeouts=None)
            run = bed.start("fit.yaml", *flags).wait(clean=False).expect(0)
            if flags:
                bed.end_watchers()
                bed.wait_until_clean()
                run = bed.run("attach").expect(0)

            def moment(what, attempt, run=run):
                return max(map(float, re.findall(rf"{what} {attempt} (\S+)", run.out)))

            gaps = [moment("began", i + 1) - moment("died", i) for i in range(10)]
        rows.append(
            [
                "by the hosts" if flags else "by tpurun",
                f"{statistics.median(gaps):.2f} s",
                f"{max(gaps):.2f} s",
            ]
        )
    print_table(
        "From a killed rank to the next attempt's processes", ["restarted", "median", "slowest"], rows
    )


SAVING = """
import hashlib
weights, began, steps = bytearray(os.urandom(100 << 20)), time.time(), 0
for save in range(3):
    weights[0] = save
    if RANK == 0:
        os.makedirs("ckpt", exist_ok=True)
        with open("ckpt/model.pt", "wb") as file: file.write(weights)
    while time.time() < began + 10 * (save + 1):
        hashlib.sha256(memoryview(weights)[: 4 << 20]); steps += 1
say(f"steps {steps}")
"""


def cost_of_copying():
    """Two ranks keep both cores busy, and the chief saves 100 MiB every 10 s."""
    counts = {False: [], True: []}
    with contextlib.closing(NamespaceBed(2)) as bed:
        command = python(bed, SAVING).replace("job.py", f"{bed.work}/job.py")
        for keeps in [False, True] * 3:
            run = bed.job(
                f"rm -rf ckpt; {command}", workdir="~", **({"checkpoints": "ckpt"} if keeps else {})
            ).expect(0)
            counts[keeps].append(sum(map(int, re.findall(r"steps (\d+)", run.out))))
    without, with_copies = (statistics.median(counts[keeps]) for keeps in (False, True))
    row = [f"{without:.0f}", f"{with_copies:.0f}", f"{1 - with_copies / without:.1%}"]
    print_table("Steps in 30 s", ["without `checkpoints`", "with", "slower by"], [row])


def main():
    rows = []
    for name, start in {"tpurun": start_tpurun, "torchrun": start_torchrun}.items():
        recoveries, share = night(start)
        rows.append([name, *(", ".join(recoveries[fault]) for fault in FAULTS), f"{share:.0%}"])
        print(*rows[-1], flush=True)
    print_table("From a fault to the next step", ["launcher", *FAULTS, "time spent training"], rows)
    own_part()
    cost_of_copying()
