"""Seeded jobs of real shell and Python, whose right ending is known from how they were put together.

A job is a few ranks. Each runs a chain of steps, each step under a wrapper, and at most one step of the job goes
wrong. Every step that has work before it leaves a mark when that work is done, so a success can be checked
against the disk.
"""

import random
import shlex
from dataclasses import dataclass

from support.programs import PRELUDE

LINGER = 1
PAUSE = 2.5  # Longer than `finish.linger`.
SPEC = {"finish": {"linger": f"{LINGER}s", "limit": "25s"}, "timeouts": {"stall": "12s", "kill": "2s"}}
HEAD = f"""{PRELUDE}
import atexit, itertools, multiprocessing, queue, signal, tpurun
from concurrent.futures import ProcessPoolExecutor
PAUSE = {PAUSE}
def mark(): save(sys.argv[1])
def children(*targets):
    started = [multiprocessing.Process(target=target) for target in targets]
    for child in started: child.start()
    for child in started: child.join()
    sys.exit(max(child.exitcode for child in started))
def spin():
    for frame in itertools.cycle("/-|"): os.write(2, f"{{frame}} 38 MB uploaded\\r".encode()); time.sleep(0.2)
"""


@dataclass(frozen=True)
class Step:
    """`text` is Python, or shell if it begins with `$`, where MARK stands for the step's mark."""

    name: str
    text: str
    status: int = 0
    is_last: bool = False  # What follows it in a script would never run.


HEALTHY = [
    Step("works", "work(0.05); mark()"),
    Step("pauses", "time.sleep(PAUSE); mark()"),
    Step("prints steps", "for i in range(5): say(f'step {i} loss 0.31'); time.sleep(0.4)\nmark()"),
    Step("has children", "children(lambda: time.sleep(0.3), mark)"),
    Step("says done, and exits", "mark(); tpurun.done()"),
    Step("uploads in a thread", "threading.Thread(target=lambda: (time.sleep(PAUSE), mark())).start()"),
    Step(
        "backs off in a daemon thread",
        "todo = queue.Queue(); todo.put(1); atexit.register(todo.join)\n"
        "threading.Thread(target=lambda: (threading.Event().wait(PAUSE), mark(), todo.task_done()), daemon=True).start()",
    ),
    Step(
        "is held by a thread", "mark(); threading.Thread(target=threading.Event().wait).start()", is_last=True
    ),
    Step(
        "handles its pool's exception",
        "with ProcessPoolExecutor(2) as pool:\n"
        "  bad, slow = pool.submit(int, 'x'), pool.submit(time.sleep, PAUSE); bad.exception(); slow.result()\nmark()",
    ),
    Step("says done, and hangs", "mark(); tpurun.done(); forever()", is_last=True),
    Step("says done, and raises", "mark(); tpurun.done(); 1 / 0", is_last=True),
    Step("says done, and spins", "mark(); tpurun.done(); atexit.register(spin)", is_last=True),
    Step("stops its own helper", "$ sleep 1000 & touch MARK; kill $!"),
    Step("leaves a sleep", "$ touch MARK; (setsid sleep 1000 >/dev/null 2>&1 &)"),
    Step("leaves a server", "$ touch MARK; (python3 -m http.server 0 >/dev/null 2>&1 &)"),
    Step("leaves an upload", f"$ (sleep {PAUSE}; touch MARK) >/dev/null 2>&1 &"),
    Step("says done in a script", "$ sh -c 'touch MARK; tpurun-ctl done; exit 5'", is_last=True),
]
FAULTY = [
    Step("raises", "1 / 0", 1),
    Step("pauses, and exits 3", "time.sleep(PAUSE); sys.exit(3)", 3),
    Step("crashes", "import ctypes; ctypes.string_at(0)", 139),
    Step("raises, and hangs", "threading.Thread(target=forever).start(); 1 / 0", 1),
    Step("has one child that is done, and one that raises", "children(tpurun.done, lambda: 1 / 0)", 1),
    Step(
        "has a pool whose task raises",
        "with ProcessPoolExecutor(2) as pool: pool.submit(time.sleep, 1000); pool.submit(int, 'x')",
        1,
    ),
    Step("deadlocks", "threading.Event().wait()", 124),
    Step("spins", "spin()", 124),
    Step("spins in an exit handler", "atexit.register(spin)", 124),
    Step("waits for the mesh with nothing saved", "mesh_line(); forever()", 124),
    Step("retries for ever", "$ while :; do echo $(date +%T) error, retrying; sleep 1; done", 124),
    Step("fails in a script", "$ sleep 0.3; sh -c 'exit 7'", 7),
    Step("leaves an upload that fails", f"$ (sleep {PAUSE}; exit 4) >/dev/null 2>&1 &", 4, is_last=True),
    Step(
        "leaves a program that never ends",
        "$ nohup python3 -c 'import time; time.sleep(1000)' >/dev/null 2>&1 &",
        124,
        is_last=True,
    ),
]
WRAPPERS = [
    "{}",
    "{} 2>&1 | tee -a .log",
    "( {} )",
    "bash -e -c {quoted}",
    "timeout 1000 bash -e -c {quoted}",
]


@dataclass
class Job:
    story: list
    command: str
    ranks: int
    files: dict
    marks: list
    status: int
    culprit: "int | None"


def generate(seed):
    dice = random.Random(seed)
    ranks = dice.randint(1, 3)
    fault = dice.choice(FAULTY) if dice.random() < 0.5 else None
    job = Job([], "", ranks, {}, [], fault.status if fault else 0, dice.randrange(ranks) if fault else None)
    for rank in range(ranks):
        steps = dice.choices([step for step in HEALTHY if not step.is_last], k=dice.randint(0, 2))
        steps.append(fault if rank == job.culprit else dice.choice(HEALTHY))
        commands = []
        for index, step in enumerate(steps):
            # Hidden files do not count as saved work.
            name = f".{seed}-{rank}-{index}"
            command = f"python3 {name}.py {name}"
            if step.text.startswith("$"):
                command = step.text[2:].replace("MARK", name)
            else:
                job.files[name + ".py"] = HEAD + step.text
            wrapper = "{}" if step.text.startswith("$") else dice.choice(WRAPPERS)
            commands.append(wrapper.format(command, quoted=shlex.quote(command)))
            job.marks.append(name)
            job.story.append(f"rank {rank} {step.name}, as `{wrapper}`")
        job.command += f"if [ $TPURUN_RANK = {rank} ]; then\n" + "\n".join(commands) + "\nfi\n"
    return job


def trial(bed, seed):
    """Runs the seed's job, asserts that it ended rightly, and returns its status."""
    job = generate(seed)
    for name, text in job.files.items():
        bed.write(name, text)
    run = bed.job(job.command, procs_per_node=job.ranks, **SPEC)
    # The run's output goes with the bed.
    story = f"{job.story} {run!r}"
    assert run.code == job.status, story
    if job.status == 0:
        assert [mark for mark in job.marks if not (bed.work / mark).exists()] == [], story
    elif job.status != 124:
        assert run.cause["rank"] == job.culprit, story
    return run.code
