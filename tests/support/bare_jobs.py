"""Seeded launch scripts, whose right ending is the one that they have in a bare shell.

Each is run bare and under tpurun, and must give the same status and files. Then a hang or a crash is planted in its
training, and must be named. The shapes are those of public training repositories.
"""

import random
import re
import shlex

SPEC = {"finish": {"linger": "1s", "limit": "30s"}, "timeouts": {"stall": "6s", "kill": "2s"}}
HEAD = """
import os, sys, time
def mark():
    with open(sys.argv[1] + ".out", "w") as file: file.write(sys.argv[1])
def steps(count=4):
    for i in range(count): print("step", i, flush=True); time.sleep(0.4)
"""
PROGRAMS = [
    "mark()",
    "steps(); mark()",
    "time.sleep(2); mark()",
    "for i in range(16): open(sys.argv[1] + '.out', 'a').write(f'{i}\\n'); print('200 OK'); time.sleep(0.5)",
    "import threading; worker = threading.Thread(target=lambda: (steps(), mark())); worker.start(); worker.join()",
    "import threading; threading.Timer(2, mark).start()",
    "import atexit; atexit.register(lambda: (time.sleep(2), mark()))",
    "import asyncio\nasync def main(): await asyncio.gather(asyncio.sleep(2), asyncio.to_thread(steps))\nasyncio.run(main()); mark()",
    "import multiprocessing\nwith multiprocessing.Pool(2) as pool: pool.map(time.sleep, [0.1, 2])\nmark()",
    "from concurrent.futures import ProcessPoolExecutor\n"
    "with ProcessPoolExecutor(2) as pool: both = pool.submit(int, 'x'), pool.submit(time.sleep, 2)\n"
    "both[0].exception() and mark()",
    "import subprocess; subprocess.run([sys.executable, '-c', '1 / 0']); mark()",
    "import signal; signal.signal(15, lambda *_: sys.exit(1)); steps(); mark()",
]
# These fail, and the shell around them knows.
ERRANDS = [
    "{} || true",
    "{} | tee -a errand.log || echo skipped",
    "if ! {}; then echo failed >failed.out; fi",
    "status=0; {} || status=$?; echo $status >status.out",
    "set +e; {} | cat; echo ${{PIPESTATUS[0]}} >piped.out; set -e",
    "for try in 1 2; do {} && break; sleep 0.2; done; true",
    "( {} & wait )",
]
FAILURES = ["mark(); raise ValueError('no bucket')", "mark(); sys.exit(3)", "mark(); os.kill(os.getpid(), 9)"]
# These pass the training's status on.
WRAPPERS = [
    "{}",
    "{} >train.log 2>&1",
    "{} 2>&1 | tee -a train.log",
    "{} | tail -1",
    "( {} )",
    "PYTHONPATH=. {}",
    "timeout 1000 {}",
    "nohup {} >train.log 2>&1 & wait $!",
    "{} & p=$!; while ps -p $p >/dev/null; do sleep 1; done; wait $p",
    "pids=(); {} & pids+=($!); for p in ${{pids[@]}}; do wait $p; done",
    "result=$({})",
    "flock train.lock {}",
    "sh -e -c {quoted}",
]
# What never ends by itself lets go of descriptor 9, so that the bare shell's run does not wait for it.
BESIDE = [
    ("", ""),
    ("set -x", ""),
    ("exec > >(tee -a all.log) 2>&1", ""),
    ("trap 'echo $? >trap.out' EXIT", ""),
    ("vmstat 1 9>&- &", ""),
    ("top -b -d 5 >top.log 9>&- &", ""),
    ("timeout 3 vmstat 1 >vm.log &", ""),
    ("python3 monitor.py 9>&- & m=$!", "kill $m"),
    ("python3 monitor.py 9>&- | grep . >monitor.log 9>&- & m=$!", "kill $m"),
    ('python3 server.py 9>&- & trap "kill $!" EXIT', ""),
    ("python3 server.py 9>&- & m=$!", "ps -o pid= -p $m | awk '{print \"kill -9 \" $1}' | sh"),
    ("python3 server.py 9>&- &", "pkill -P $$ -f server.py"),
    ("", "(sleep 2; echo sent >upload.out) >/dev/null 2>&1 &"),
    (
        "",
        "nohup python3 -c \"import time; time.sleep(2); open('late.out', 'w')\" >late.log 2>&1 & echo $! >late.pid",
    ),
    ("", "trap 'trap - TERM; kill 0' EXIT"),
    ("", "exit 5"),
]
FILES = {
    "monitor.py": "import time\nwhile True: print('gpu 0%', flush=True); time.sleep(0.5)",
    "server.py": "import socket; socket.create_server(('127.0.0.1', 0)).accept()",
    "bare.py": """
import os, signal, subprocess, sys
read, write = os.pipe(); os.dup2(write, 9); os.close(write)
shell = subprocess.Popen(["bash", "-e", "-o", "pipefail", "-c", sys.argv[1]], pass_fds=[9], start_new_session=True)
os.close(9); status = shell.wait(); os.read(read, 1)
try: os.killpg(shell.pid, signal.SIGKILL)
except ProcessLookupError: pass
sys.exit(status if status >= 0 else 128 - status)
""",
}
PLANTS = {
    "hang": "steps(); import queue; queue.Queue().get()",
    "crash": "steps(1); raise KeyError('planted')",
}


def generate(seed):
    """The script, and its programs by their names."""
    dice = random.Random(seed)
    before, after = dice.choice(BESIDE)
    programs = {
        "train": dice.choice(PROGRAMS),
        "errand": dice.choice(FAILURES),
        "prepare": dice.choice(PROGRAMS[:3]),
    }
    train = "python3 train.py train"
    lines = [
        before,
        dice.choice(["", "python3 prepare.py prepare"]),
        dice.choice(WRAPPERS).format(train, quoted=shlex.quote(train)),
        after if dice.random() < 0.5 else None,
        dice.choice(["", *ERRANDS]).format("python3 errand.py errand"),
    ]
    lines.append(after if None in lines else "")
    script = "\n".join(filter(None, lines))
    # A helper that is left running would hold the pipe open for ever, in a bare shell too.
    piped = "" if "9>&-" in before else " 2>&1 | tee job.log"
    return (
        dice.choice([script, "bash -e -o pipefail fit.sh", "bash -e -o pipefail fit.sh" + piped]),
        script,
        programs,
    )


def lay_out(bed, folder, script, programs):
    for name, text in {
        **FILES,
        "fit.sh": script,
        **{f"{k}.py": HEAD + v for k, v in programs.items()},
    }.items():
        bed.write(f"{folder}/{name}", text + "\n")
    (bed.work / folder).chmod(0o777)
    return str(bed.work / folder)


def results(bed, folder):
    return {path.name: path.read_text() for path in (bed.work / folder).glob("*.out")}


def trial(bed, seed):
    """Asserts that the seed's job ends as in a bare shell, and that a fault in it is named. Returns the fault."""
    command, script, programs = generate(seed)
    story = f"{command}\n{script}\n{programs}\n"
    bare = bed.spawn("env", "-C", lay_out(bed, "bare", script, programs), "python3", "bare.py", command)
    run = bed.start_job(command, workdir=lay_out(bed, "own", script, programs), **SPEC).wait(clean=False)
    assert (run.code, results(bed, "own")) == (bare.wait().code, results(bed, "bare")), story + repr(run)

    # With both in the background, a monitor's output into a pipe cannot be told from a second training's.
    plant = (
        "crash" if seed % 2 or ("| grep" in script and re.search(r"train.py train.* & ", script)) else "hang"
    )
    run = bed.job(command, workdir=lay_out(bed, plant, script, {**programs, "train": PLANTS[plant]}), **SPEC)
    assert run.code == (124 if plant == "hang" else 1), story + plant + repr(run)
    assert ("train.py" if plant == "hang" else "planted") in str(run.cause), story + plant + repr(run)
    return plant
