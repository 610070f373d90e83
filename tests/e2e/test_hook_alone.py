"""What the hook tells the agent, with the test in the agent's place. These need no host."""

import os
import re
import signal
import socket
import subprocess
import sys
import uuid

import pytest

from support.bed import BUILD, REPOSITORY
from support.waiting import PATIENCE, wait_until

TELL_HOLDER = 58


class Hooked:
    def __init__(self, folder, source):
        (folder / "python").symlink_to(REPOSITORY / "runtime/python")
        (folder / "lib").symlink_to(BUILD / "lib")
        name = uuid.uuid4().hex
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind("\0" + name)
        self.socket.settimeout(PATIENCE)
        environment = {
            "TPURUN_CONTROL": name,
            "PYTHONPATH": folder / "python",
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        command = [sys.executable, "-c", "import atexit, threading, time, tpurun\n" + source]
        self.process = subprocess.Popen(command, env=environment, cwd=folder, start_new_session=True)

    def next(self, *verbs):
        while not (message := self.socket.recv(4096)[1:].decode()).startswith(verbs):
            pass
        return message

    def holder(self):
        self.process.send_signal(TELL_HOLDER)
        return self.next("held")

    def close(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.socket.close()


@pytest.fixture
def hooked(tmp_path):
    started = []
    yield lambda source: started.append(Hooked(tmp_path, source)) or started[-1]
    for each in started:
        each.close()


@pytest.mark.parametrize(
    ("timeout", "told"),
    [
        ("1000", "held timed the exit handler flush, in wait at [^;]*; the thread .*"),
        ("None", "held untimed the exit handler flush, in wait at [^;]*"),
    ],
    ids=["timed", "untimed"],
)
def test_a_daemon_thread_in_a_timed_wait_may_still_be_working(hooked, timeout, told):
    python = hooked(
        f"threading.Thread(target=threading.Event().wait, args=({timeout},), daemon=True).start()\n"
        "def flush(): tpurun.heartbeat(); threading.Event().wait()\n"
        "atexit.register(flush)"
    )
    python.next("heartbeat")
    # A signal may find either thread still on its way into its wait, or the main one still in the last answer.
    wait_until(lambda: re.fullmatch(told, python.holder()), told)


def test_the_sender_of_a_sigterm_is_told_and_the_programs_handler_runs(hooked):
    python = hooked(
        "import signal, sys; signal.signal(15, lambda *_: sys.exit(7)); tpurun.heartbeat(); time.sleep(1000)"
    )
    python.next("heartbeat")
    python.process.terminate()
    assert int(python.next("sigterm", "ended").split()[1]) == os.getpid()
    assert python.next("ended").startswith("ended 7")


def test_the_return_of_a_mesh_rendezvous_is_told(hooked, tmp_path):
    (tmp_path / "xla_model.py").write_text("def rendezvous(tag): pass")
    python = hooked("import xla_model; xla_model.rendezvous('tag')")
    assert [python.next("mesh", "ended") for _ in range(2)] == ["meshing", "meshed"]


def test_a_pools_tasks_and_its_open_exception_are_told(hooked):
    python = hooked(
        "from concurrent.futures import *\n"
        "import os, signal\n"
        "pool = ProcessPoolExecutor(1)\n"
        "futures = [pool.submit(int, text) for text in ('1', 'x')]\n"
        "signal.signal(signal.SIGUSR1, lambda *_: futures[1].exception())\n"
        "pool.submit(time.sleep, 1000).result()"
    )
    messages = set()
    while not any(message.startswith("pool awaited ValueError") for message in messages) or len(messages) < 4:
        messages.add(python.next("rest", "pool awaited"))
    assert {"rest new", "rest returned", "rest raised"} < messages
    python.process.send_signal(signal.SIGUSR1)
    assert python.next("pool") == "pool"


@pytest.mark.parametrize(("call", "told"), [("pass", "captured"), ("isend()", "heartbeat")])
def test_the_recorder_rests_during_a_capture_and_after_a_captured_send(hooked, call, told):
    python = hooked(
        "import sys, types, _tpurun_recorder\n"
        "class Graph: capture_begin = capture_end = lambda self: None\n"
        "sys.modules['torch'] = types.SimpleNamespace(cuda=types.SimpleNamespace(CUDAGraph=Graph))\n"
        "c10d = types.SimpleNamespace(_check_single_tensor=lambda: None)\n"
        "def isend(): c10d._check_single_tensor()\n"
        "_tpurun_recorder._pause_for_graphs(c10d)\n"
        f"Graph().capture_begin(); {call}; Graph().capture_end(); tpurun.heartbeat()"
    )
    assert [python.next("captur", "heartbeat") for _ in range(2)] == ["capturing", told]
