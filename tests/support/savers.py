"""A seeded job saves on real hosts and meets a fault. It does all of it on a shared disk too, which is the yardstick."""

import contextlib
import json
import random

from support.namespace_bed import NamespaceBed
from support.saving import saving_job

SAVER = """
import hashlib, pathlib, signal
DISKS = ["ckpt", f"{WORK}/shared"]
PARTS = [(0, stem) for stem in stems] + [(rank, f"rank{rank}.pt") for rank in range(WORLD) if shards]
ALL = PARTS + [(0, last_file)] * bool(last_file)
def name_of(step, stem): return layout.format(step=step, word=hashlib.md5(bytes(step)).hexdigest()[:8], stem=stem)
def sealed(step, stem):
    body = f"{step:08} {stem} ".ljust(size, "x")
    return body + hashlib.md5(body.encode()).hexdigest()
def step_in(path):
    text = path.read_text()
    return int(text[:8]) if text[-32:] == hashlib.md5(text[:-32].encode()).hexdigest() else None
def resumes_at(disk):
    for step in range(40, 0, -1):
        found = [step_in(path) for _, stem in ALL if (path := pathlib.Path(disk, name_of(step, stem))).exists()]
        if found: return found[0] if found == found[:1] * len(ALL) else None
    return 0
def on_both(deed):
    global deeds_left
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    results = [deed(disk) for disk in DISKS]
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    deeds_left -= step > copied
    if deeds_left == 0 and RANK == victim:
        time.sleep(delay)
        mark("fault"); forever() if loses_host else os.kill(os.getpid(), 9)
    return dict(zip(DISKS, results))
def opened(disk, name, mode="w"):
    os.makedirs(os.path.dirname(f"{disk}/{name}"), exist_ok=True)
    return open(f"{disk}/{name}", mode)
def put(name, text):
    draft = name + ".part" * renames
    files = on_both(lambda disk: opened(disk, draft))
    on_both(lambda disk: (files[disk].write(text[:len(text) // 2]), files[disk].flush()))
    time.sleep(pause / 4)
    on_both(lambda disk: (files[disk].write(text[len(text) // 2:]), files[disk].close()))
    if renames: on_both(lambda disk: os.rename(f"{disk}/{draft}", f"{disk}/{name}"))
def remove(disk, step):
    if "/" in layout and RANK == 0: shutil.rmtree(os.path.dirname(f"{disk}/{name_of(step, 'x')}"), ignore_errors=True)
    if "/" not in layout and "step" in layout:
        for rank, stem in ALL:
            if rank == RANK: os.remove(f"{disk}/{name_of(step, stem)}")

if ATTEMPT:
    import json
    places = [*pathlib.Path("ckpt").rglob("*"), *pathlib.Path(".tpurun").glob("*/ckpt/aside/**/*")]
    texts = {path.read_text() for path in places if path.is_file()}
    own = [path for path in pathlib.Path(DISKS[1]).rglob("*") for rank, stem in ALL if rank == RANK and stem in path.name]
    gone = [path.name for path in own if path.read_text() not in texts]
    say("found " + json.dumps([RANK, resumes_at("ckpt"), resumes_at(DISKS[1]), gone]))
    sys.exit()
step = 0
if RANK == 0 and log: logs = on_both(lambda disk: opened(disk, "history", log))
for step in range(1, 40):
    time.sleep(step_time)
    if RANK == 0 and log: on_both(lambda disk: (logs[disk].write(f"{step}\\n"), logs[disk].flush()))
    if RANK == 0 and status: on_both(lambda disk: pathlib.Path(opened(disk, "progress").name).write_text(str(step)))
    for rank, stem in PARTS:
        if rank == RANK: put(name_of(step, stem), sealed(step, stem)); time.sleep(pause)
    tpurun.barrier()
    if RANK == 0 and last_file: put(name_of(step, last_file), sealed(step, last_file))
    if kept and step > kept: on_both(lambda disk: remove(disk, step - kept))
    if step == copied: await_listed([signature(f"ckpt/{name_of(step, stem)}") for rank, stem in ALL if rank == RANK])
    on_both(lambda disk: None)
    tpurun.barrier()
"""


def habits_of(seed):
    dice = random.Random(seed)
    ranks, shards = dice.randint(1, 3), dice.random() < 0.5
    names = dice.choice([["model.pt", "optim.pt"], ["weights.npz", "cursor.jsonl"], ["a.out", "state.log"]])
    layout = dice.choice(["{stem}", "{step}.{stem}", "step-{step}/{stem}", "tmp{word}/{stem}"])
    return {
        "ranks": ranks,
        "shards": shards,
        "stems": names[: dice.randint(0 if shards else 1, 2)],
        "layout": layout,
        "last_file": dice.choice(["", "", "DONE", "" if "}." in layout else ".metadata"]),
        "renames": dice.random() < 0.3,
        "size": dice.choice([40, 2_000, 300_000]),
        "kept": dice.randint(0, 2),
        "log": dice.choice(["", "", "a", "w"]),
        "status": dice.random() < 0.3,
        "step_time": dice.choice([0.01, 0.3, 0.6]),
        "pause": dice.choice([0, 0.02, 0.3]),
        "copied": dice.randint(1, 3),
        "victim": dice.randrange(ranks),
        "deeds_left": dice.randint(1, 14),
        "delay": dice.choice([0, 0, 0.2]),
        "loses_host": dice.random() < 0.3 and ranks > 1,
    }


def trial(seed):
    """Says how tpurun has done against the yardstick. Fails an assertion if it has broken a rule."""
    habits = habits_of(seed)
    ranks, copied = habits["ranks"], habits["copied"]
    with contextlib.closing(NamespaceBed(ranks + 1)) as bed:
        folder = {"path": "ckpt", "marker": "*DONE"} if habits["last_file"] == "DONE" else "ckpt"
        keys = {"nodes": bed.hosts[:ranks], "spares": bed.hosts[ranks:], "checkpoints": folder}
        saving_job(bed, f"globals().update({habits!r})" + SAVER, **keys)
        run = bed.start("fit.yaml")
        if habits["loses_host"]:
            bed.await_file("fault")
            bed.crash(bed.hosts[habits["victim"]])
        run.wait().expect(0)
        found = [json.loads(line.partition("found ")[2]) for line in run.out.splitlines() if "found " in line]
        story = f"{habits} {run!r}"
    _, step, yardstick, _ = found[0]
    assert [each[1] for each in found] == [step] * ranks, "hosts differ: " + story
    assert step is not None or yardstick is None, "a mixed state: " + story
    assert step is None or step >= copied, "behind the last copy: " + story
    if habits["loses_host"]:
        return "has lost a host, and resumes" if step else "finds a torn save, as the yardstick does"
    assert not any(each[3] for each in found), "a file is gone: " + story
    if yardstick is None:
        return "resumes where the yardstick cannot" if step else "finds a torn save, as the yardstick does"
    assert step >= yardstick - 1 or habits["step_time"] < 0.1, "more than one behind: " + story
    return "resumes as late as the yardstick" if step >= yardstick else "is behind the yardstick"
