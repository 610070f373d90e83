"""What being watched costs a job."""

import contextlib
import time

from support.namespace_bed import NamespaceBed
from support.programs import python
from support.table import print_table

# The same interpreter in the same worker, in turns with and without the hook.
START_TIMES = """
import statistics, subprocess
bare = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
def start(env):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", "pass"], env=env, check=True)
    return time.perf_counter() - began
print(statistics.median(start(os.environ) - start(bare) for _ in range(200)))
"""
WATCHED_SECONDS = 10


def agent_load(bed):
    """Of 8 workers that wait on sockets, which is the state that takes the closest look."""
    source = "import socket; s = socket.create_server(('', 0)); say('ready'); s.accept()"
    run = bed.start_job(python(bed, source), procs_per_node=8).wait_for("ready", 8)
    agent = bed.agent("h1")
    before = agent.cpu_seconds()
    time.sleep(WATCHED_SECONDS)
    used = agent.cpu_seconds() - before
    run.process.terminate()
    run.wait()
    return used / WATCHED_SECONDS


def main():
    with contextlib.closing(NamespaceBed(1)) as bed:
        hook = float(bed.job(python(bed, START_TIMES), "--no-prefix").expect(0).out)
        rows = [
            ["the hook, on a Python's start and exit", f"{hook * 1000:.1f} ms"],
            ["an agent that watches 8 workers", f"{agent_load(bed):.2%} of a core"],
        ]
    print_table("Watching", ["what", "measured"], rows)
