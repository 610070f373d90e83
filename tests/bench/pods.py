"""A job in Kubernetes' pods, beside `kubectl apply` of the same Job."""

import contextlib
import json
import statistics
import time

from bench.recovery import DDP, LONGEST_RECOVERY

from support.kubernetes import OwnCluster, Space
from support.table import print_table
from support.tools import path_with
from support.waiting import wait_until

ROUNDS = 3
# It notes the time, and the age of its container.
STAMP = "echo $(date +%s.%N) $(cut -d' ' -f1 /proc/uptime) $(cut -d' ' -f22 /proc/1/stat) >>/mnt/stamps"
TRAIN = "python3 /mnt/train.py /mnt /mnt/ckpt"


def apply(space, pods, command, env=None):
    # The second command keeps the shell as the first process, which no signal from inside can kill.
    script = f"export RANK=$JOB_COMPLETION_INDEX; {command}; exit $?".replace("$(", "$$(")
    variables = [{"name": name, "value": value} for name, value in (env or {}).items()]
    container = {
        "name": "main",
        "image": space.cluster.image,
        "command": ["sh", "-c", script],
        "env": variables,
    }
    pod = {
        "restartPolicy": "Never",
        "subdomain": "plain",
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
    }
    job = {"completionMode": "Indexed", "completions": pods, "parallelism": pods, "backoffLimitPerIndex": 9}
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {"job-name": "plain"}}
    items = [
        {"apiVersion": "batch/v1", "kind": "Job", "spec": {**job, "template": {"spec": pod}}},
        {"apiVersion": "v1", "kind": "Service", "spec": service},
    ]
    items = [{**item, "metadata": {"name": "plain"}} for item in items]
    space.admin("apply", "-f", "-", text=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))


def clear(space):
    space.admin("delete", "jobs,services", "--all", "--cascade=foreground")
    space.wait_until_empty()


def rows_of(path):
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def time_start(space, pods, start):
    """The seconds until the last pod's command runs: since the call, and since the last container began."""
    stamps = space.cluster.share / "stamps"
    stamps.unlink(missing_ok=True)
    began = time.time()
    start()
    wait_until(lambda: len(rows_of(stamps)) == pods, "every pod's command")
    at, uptime, ticks = (max(map(float, column)) for column in zip(*rows_of(stamps), strict=True))
    return at - began, uptime - ticks / 100


def starts(space, pods):
    def run(**wish):
        space.bed.write("code/word", str(time.time()))
        space.job(STAMP, kubernetes={"pods": pods, **wish}).expect(0)

    samples = []
    for _ in range(ROUNDS):
        plain, _ = time_start(space, pods, lambda: apply(space, pods, STAMP))
        clear(space)
        before = len(space.cluster.calls_by(space.user))
        fresh, after_pods = time_start(space, pods, run)
        calls = len(space.cluster.calls_by(space.user)) - before
        space.wait_until_empty()
        samples.append([plain, fresh, after_pods, calls])
    run(keep="5m")
    for sample in samples:
        sample.append(time_start(space, pods, lambda: run(keep="5m"))[0])
    clear(space)
    plain, fresh, after_pods, calls, kept = map(statistics.median, zip(*samples, strict=True))
    return [pods, *(f"{each:.2f} s" for each in (plain, fresh, after_pods, kept)), calls]


def recover(space):
    """The seconds from killing rank 1 to the next step."""
    steps = space.cluster.share / "steps"
    wait_until(lambda: len(rows_of(steps)) > 100, "training", LONGEST_RECOVERY)
    wait_until(lambda: 2 < int(rows_of(steps)[-1][1]) % 20 < 10, "a step soon after a save")
    (worker,) = [
        each for each in space.bed.processes() if each.env.get("RANK") == "1" and each.has_open("/mnt/steps")
    ]
    struck, last = time.time(), int(rows_of(steps)[-1][1])
    worker.kill()

    # A new pod's worker may have the same process id, so a restart is known by the step that it goes back to.
    def first_again():
        rows = [(float(at), int(step)) for at, step, _ in rows_of(steps)]
        return next((at for at, step in rows if at > struck and step <= last), None)

    return wait_until(first_again, "a step", LONGEST_RECOVERY) - struck


def recoveries(space):
    share = space.cluster.share
    (share / "train.py").write_text(DDP)
    env = {"PATH": path_with("torch"), "TEST_BED": str(space.bed.root), "TEST_HOST": "pod"}

    samples = []
    for _ in range(ROUNDS):
        (share / "steps").unlink(missing_ok=True)
        run = space.start_job(TRAIN, env=env, restart=1)
        ours = recover(space)
        space.bed.start("stop", "--now").wait(clean=False)
        run.wait()
        clear(space)
        (share / "steps").unlink()
        apply(
            space,
            2,
            TRAIN,
            {**env, "WORLD_SIZE": "2", "MASTER_ADDR": "plain-0.plain", "MASTER_PORT": "29500"},
        )
        samples.append([ours, recover(space)])
        clear(space)
    ours, theirs = map(statistics.median, zip(*samples, strict=True))
    return [f"{ours:.2f} s", f"{theirs:.1f} s", f"{theirs / ours:.0f}"]


def main():
    with contextlib.closing(OwnCluster()) as cluster, contextlib.closing(Space(cluster)) as space:
        head = [
            "pods",
            "kubectl apply",
            "tpurun",
            "after the pods run (target 1 s)",
            "an edit, with `keep` (target 1 s)",
        ]
        print_table("Starting in pods", [*head, "calls to the API"], [starts(space, pods) for pods in (2, 8)])
        print_table("A killed rank of DDP", ["tpurun", "Kubernetes", "ratio (target 5)"], [recoveries(space)])
