"""Small jobs that save checkpoints, on hosts that share no disk."""

import json
import textwrap

from support.programs import python

# A host is given up in seconds, and a busy test machine still loses none.
TIMEOUTS = {"host": "3s", "connect": "3s", "kill": "1s"}
STORE = ".tpurun/checkpoints.1/ckpt"

SAFETY = f"""
import glob
def newest_list():
    return max((tuple(map(int, name.split("-"))) for name in os.listdir("{STORE}/lists") if "." not in name))
def await_list(before):
    while newest_list() == before: time.sleep(0.02)
def signature(path):
    import struct
    status = os.stat(path)
    return path.removeprefix("ckpt/").encode() + struct.pack("=Iqq", status.st_mode, status.st_size, status.st_mtime_ns)
def await_listed(signatures):
    # A list is only stored after all its copies.
    import subprocess
    while True:
        before = newest_list()
        unpack = "tail -c +10 {STORE}/lists/%d-%d | zstd -dq" % before
        listed = subprocess.run(unpack, shell=True, capture_output=True).stdout
        if all(each in listed for each in signatures): return
        await_list(before)
def await_copy(path): await_listed([signature(path)])
"""

SAVING = """
import shutil, tpurun
ATTEMPT, WORLD, HOST = int(os.environ["TPURUN_ATTEMPT"]), int(os.environ["WORLD_SIZE"]), os.environ["TEST_HOST"]
def path_of(step, rank=RANK): return f"ckpt/step-{step}/rank{rank}.pt"
def write(step, share=1):
    os.makedirs(os.path.dirname(path_of(step)), exist_ok=True)
    with open(path_of(step), "w") as file: file.write(f"{step}\\n" * int(1000 * share))
def save_safely(step):
    tpurun.barrier(); write(step)
    with open(f"{WORK}/signature-{RANK}", "wb") as file: file.write(signature(path_of(step)))
    tpurun.barrier()
    await_listed([open(f"{WORK}/signature-{rank}", "rb").read() for rank in range(WORLD)])
    tpurun.barrier()
def resume(ranks=None):
    # Like most programs it trusts the newest save, and needs every rank's file of it.
    step = max((int(open(path).readline()) for path in glob.glob("ckpt/**/*.pt", recursive=True)), default=0)
    for rank in range(ranks or WORLD) if step else []:
        assert open(path_of(step, rank)).read() == f"{step}\\n" * 1000, "a torn checkpoint"
    say(f"attempt {ATTEMPT} from {step}")
    tpurun.barrier()
    return step
def mark(name): open(f"{WORK}/{name}", "w").close()
def gate(name="go"): wait_for(f"{WORK}/{name}")
"""


# A rank holds a lock for as long as it lives, so another attempt can tell whether one is left.
EXCLUSIVE = """
import fcntl
for name in glob.glob(f"{WORK}/lock-*"):
    if not name.endswith(f"-{ATTEMPT}"):
        try: fcntl.flock(open(name), fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError: mark("overlap")
lock = open(f"{WORK}/lock-{RANK}-{ATTEMPT}", "w"); fcntl.flock(lock, fcntl.LOCK_EX)
import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)
"""


def saving_job(bed, source, prelude="", command="python3 job.py", **keys):
    """Writes fit.yaml."""
    python(
        bed, f"WORK = {str(bed.work)!r}" + SAFETY + SAVING + prelude + textwrap.dedent(source), "code/job.py"
    )
    (bed.work / "code").chmod(0o777)
    usual = {"sync": "code", "checkpoints": "ckpt/", "restart": 5, "timeouts": TIMEOUTS}
    bed.write_spec(command, **{k: v for k, v in {**usual, **keys}.items() if v is not None})


def work_folder(bed, host):
    return bed.home(host) / "tpurun/fit"


def causes(report):
    return [(each["cause"]["kind"], each["cause"]["host"]) for each in report["earlier_attempts"]]


def events(run, kind):
    lines = (run.directory / "events.jsonl").read_text().splitlines()
    return [event for event in map(json.loads, lines) if event["event"] == kind]
