"""How a Python's main program ended, and that the hook changes nothing else."""

import pytest

from support.programs import python

HOLD = "threading.Thread(target=threading.Event().wait, name='holder').start()\n"
SLEEP = "threading.Thread(target=forever).start()\n"
LINGER = {"linger": "1s"}


@pytest.mark.parametrize(
    ("source", "code"),
    [
        (HOLD, 0),
        ("import atexit, queue; atexit.register(queue.Queue().get)", 0),
        ("from concurrent.futures import *; ThreadPoolExecutor().submit(threading.Event().wait)", 0),
        (HOLD + "raise SystemExit(4)", 4),
    ],
)
def test_an_untimed_wait_in_the_shutdown_is_ended_with_the_true_status(cluster, source, code):
    bed = cluster(2)
    run = bed.job(python(bed, "if RANK == 0: sys.exit()\n" + source), finish=LINGER).expect(code)
    assert run.warnings == ["hung-shutdown"]


@pytest.mark.parametrize(
    "source",
    [
        "threading.Thread(target=upload).start()",
        "import atexit; done = threading.Event(); atexit.register(done.wait)\n"
        "threading.Thread(target=lambda: (upload(), done.set()), daemon=True).start()",
        "import atexit, queue; work = queue.Queue(); work.put(1); atexit.register(work.join)\n"
        "threading.Thread(target=lambda: (threading.Event().wait(4), say('uploaded'), work.task_done()), daemon=True).start()",
    ],
)
def test_a_thread_that_backs_off_is_left_to_finish(here, source):
    command = python(here, "def upload(): time.sleep(4); say('uploaded')\n" + source)
    assert "uploaded" in here.job(command, finish=LINGER).expect(0).out


def test_when_all_does_not_end_a_shutdown(here):
    assert (
        "the thread holder" in here.job(python(here, HOLD), finish={**LINGER, "when": "all"}).expect(124).err
    )


@pytest.mark.parametrize("wrapper", ["{}", "{}; echo after"], ids=["own process", "under a script"])
@pytest.mark.parametrize(("ending", "code"), [("raise ValueError('bad batch')", 1), ("sys.exit(3)", 3)])
def test_a_python_that_fails_and_then_hangs_gives_its_status(here, wrapper, ending, code):
    run = here.job(wrapper.format(python(here, SLEEP + ending)), finish=LINGER).expect(code)
    assert run.states == ["failed"] and run.report["ranks"][0]["exit_code"] == code


@pytest.mark.parametrize("letter", ["\\udce9", "\\ud800"], ids=["a raw byte", "half a pair"])
def test_an_exception_is_told_whatever_its_text(here, letter):
    command = python(here, SLEEP + f"raise ValueError('bad caf{letter}')")
    assert "ValueError: bad caf" in here.job(command, finish=LINGER).expect(1).cause["message"]


@pytest.mark.parametrize(
    "source",
    [
        "try: sys.exit(3)\nexcept SystemExit: pass",
        "try: sys.exit(3)\nexcept SystemExit as e: kept = e",
        "def main():\n  try: sys.exit(3)\n  except SystemExit: raise SystemExit(0)\nmain()",
        "try: sys.exit(3)\nexcept SystemExit: sys.exit(0)",
        "threading.Thread(target=sys.exit, args=(3,)).start()",
        "import code; code.InteractiveInterpreter().runsource('1 / 0')",
        "import pickle\nclass Holder: leave = sys.exit\nassert pickle.loads(pickle.dumps(sys.exit)) is sys.exit\nHolder().leave(0)",
        "os.closerange(3, 100)",
        "os.execvp('true', ['true'])",
    ],
)
def test_what_only_looks_like_a_failure_is_none(here, source):
    slow_exit = "import atexit; atexit.register(time.sleep, 0.3)\n"
    assert here.job(python(here, slow_exit + source)).expect(0).warnings == []


@pytest.mark.parametrize(
    ("script", "code", "warnings"),
    [
        ("python3 raises.py | tee log", 1, []),
        ("python3 -c 'raise SystemExit(3)' | tee log", 1, []),
        ("python3 -c 'raise SystemExit(0)' | tee log", 0, []),
        ("python3 mistyped.py 2>&1 | tee log", 1, []),
        # The agent must have seen the Python alive, to know of its pipe.
        ("python3 -c 'import os, tpurun; tpurun.barrier(); os.kill(os.getpid(), 9)' | tee log", 1, []),
        ("python3 -c 'import os; os.kill(os.getpid(), 9)'; echo finished", 0, ["crash-passed-over"]),
        ("x=$(python3 -c 'raise SystemExit(3)')\ntrue", 0, []),
        ("python3 -c 'import os; os.system(\"python3 raises.py | cat\")'", 0, ["crash-passed-over"]),
        ("python3 crashes.py 2>&1 | tee log", 1, []),
        ("python3 raises.py || python3 -c pass", 0, ["crash-passed-over"]),
        ("python3 raises.py | tee log; python3 -c pass", 0, ["crash-passed-over"]),
        ("x=$(python3 raises.py)\ntrue", 0, ["crash-passed-over"]),
        ("python3 -c 'import sys; sys.exit(1)' || true", 0, []),
        ("python3 -c 'import sys; sys.exit(3)' & python3 -c pass & wait", 0, ["crash-passed-over"]),
    ],
)
def test_a_crash_that_a_script_hides(here, script, code, warnings):
    python(here, "raise ValueError('bad batch')", "raises.py")
    python(here, "import ctypes; ctypes.string_at(0)", "crashes.py")
    here.write("fit.sh", script)
    assert here.job("sh fit.sh").expect(code).warnings == warnings


def test_the_users_own_sitecustomize_still_loads(here):
    here.write("site/sitecustomize.py", "MINE = 'mine'")
    command = "python3 -c 'import sitecustomize, tpurun; print(sitecustomize.MINE, tpurun.world_size())'"
    assert (
        here.job(command, "--no-prefix", env={"PYTHONPATH": f"{here.work}/site"}).expect(0).out == "mine 1\n"
    )


SPINNER = """
    import atexit, itertools
    def upload():
        for frame in itertools.cycle("/-\\\\|"): os.write(2, f"{frame} 38 MB of 38 MB uploaded\\r".encode()); time.sleep(0.2)
    atexit.register(upload)
    say("trained")
"""


@pytest.mark.parametrize(("finish", "code"), [({"limit": "6s"}, 124), ({"line": "^trained"}, 0)])
def test_a_trackers_spinner_is_named_and_bounded(here, finish, code):
    run = here.job(python(here, SPINNER), finish={**LINGER, **finish}).expect(code)
    assert "held by the exit handler upload" in run.err
