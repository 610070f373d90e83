"""Small Python workers, written inside the tests."""

import textwrap

MESH_LINE = "mesh_service.cc:208] Waiting to connect to client mesh master (300 seconds) localhost:54541"

PRELUDE = f"""
import os, sys, threading, time
RANK = int(os.environ["TPURUN_RANK"])
def say(text): os.write(1, (text + "\\n").encode())
def mesh_line(): os.write(2, b"{MESH_LINE}\\n")
def forever(): time.sleep(1000)
def save(path="model.bin"):
    with open(path, "w") as file: file.write("weights")
def work(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end: pass
def wait_for(path):
    while not os.path.exists(path): time.sleep(0.1)
"""


def python(bed, source, name="job.py"):
    """Writes the program, and returns the command that runs it."""
    bed.write(name, PRELUDE + textwrap.dedent(source))
    return f"python3 {name}"
