"""A script's own status is only overruled on hard evidence, and the hook changes nothing that a program can see."""

import signal

import pytest

from support.programs import python

LINGER = {"linger": "1s"}
TRAIN = "python3 -c 'import time; time.sleep(1.5)'"
SAVES_ON_SIGTERM = """
import signal
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.3), save(), sys.exit()))
say("ready"); forever()
"""


@pytest.mark.parametrize(
    ("command", "script", "code"),
    [
        ("python3 raises.py | tee log || true", "", 0),
        ("sh fit.sh", "python3 raises.py | tee log || true", 0),
        ("sh fit.sh | tee log", "python3 raises.py || echo skipped", 0),
        ("bash fit.sh", "exec > >(tee log)\npython3 raises.py || echo skipped", 0),
        ("sh -c 'sh fit.sh | tee log'", "python3 -c 'exit(3)'\n[ $? = 3 ]", 0),
        ("bash fit.sh", "python3 raises.py | tee log\n[ ${PIPESTATUS[0]} = 1 ]", 0),
        ("sh -c 'sh fit.sh | tee log'", "python3 raises.py", 1),
        ("sh fit.sh", "mkdir out || true\n# set -o pipefail\ncd out\npython3 ../raises.py | tee log", 1),
        ("sh fit.sh", "PYTHONPATH=. python3 raises.py | tee log", 1),
        ("sh fit.sh", "unset PYTHONPATH\ntimeout 100 python3 raises.py | tee log", 1),
    ],
)
def test_a_crash_only_counts_if_the_script_could_not_see_it(here, command, script, code):
    python(here, "raise ValueError('no bucket')", "raises.py")
    here.write("fit.sh", script)
    assert here.job(command, restart=1).expect(code).report["attempts"] == 1 + code


@pytest.mark.parametrize(
    "script",
    [
        "vmstat 1 > log & TRAIN",
        "top -b > log & TRAIN",
        "timeout 3 vmstat 1 > log & TRAIN",
        "(sleep 3; exit 4) & TRAIN",
        "TRAIN & p=$!; while kill -0 $p; do ps -p $p; sleep 0.3; done & wait $p",
        "python3 monitor.py | grep . > log & TRAIN; kill $!",
    ],
)
def test_a_helper_beside_the_training_does_not_decide_the_status(here, script):
    python(here, "while True: print(time.time(), flush=True); time.sleep(0.3)", "monitor.py")
    here.job(script.replace("TRAIN", TRAIN)).expect(0)


def test_an_upload_is_not_taken_for_a_loop_that_repeats_the_commands_last_line(here):
    here.job("(sleep 3; touch sent) & echo same; sleep 1.2; echo same", finish={"linger": "100ms"}).expect(0)
    assert (here.work / "sent").exists()


def test_a_monitor_that_ends_by_itself_is_awaited(here):
    here.job("vmstat 1 3 > log &").expect(0)
    assert len((here.work / "log").read_text().splitlines()) == 5


def test_a_program_with_a_status_port_is_no_daemon(here):
    source = """
        import http.server
        server = http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
        threading.Timer(3, server.shutdown).start(); server.serve_forever(); 1 / 0
    """
    here.job(f"nohup {python(here, source)} &", finish=LINGER).expect(1)


@pytest.mark.parametrize(
    "source",
    [
        "import multiprocessing as mp; todo = mp.JoinableQueue(); todo.put(1)\n"
        "mp.Process(target=lambda: (todo.get(), time.sleep(4), todo.task_done()), daemon=True).start()\n"
        "threading.Thread(target=lambda: (todo.join(), save())).start()",
        "from concurrent.futures import *\n"
        "with ProcessPoolExecutor(2) as pool: both = pool.submit(int, 'x'), pool.submit(time.sleep, 4)\n"
        "assert both[0].exception(); save()",
        "from concurrent.futures import *\n"
        "with ProcessPoolExecutor(1) as pool: pool.submit(int, 'x').exception()\n"
        "[each.join() for each in threading.enumerate()[1:]]; save()",
        "sys.excepthook = lambda *_: sys.exit(0); save(); 1 / 0",
        "def leave(*_): raise SystemExit\nsys.excepthook = leave; save(); 1 / 0",
        "import atexit; assert atexit._ncallbacks() == 0; save()",
        "files = set(); sys.settrace(lambda frame, *_: files.add(frame.f_code.co_filename))\n"
        "import multiprocessing.pool, atexit; atexit.register(int)\n"
        "assert not [name for name in list(files) if 'tpurun/' in name and name[0] != '<' and name != __file__], files; save()",
    ],
)
def test_a_healthy_python_ends_as_it_would_alone(here, source):
    here.job(python(here, source), finish=LINGER, outputs="model.bin").expect(0)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_python_that_fails_still_flushes_its_files_and_runs_its_exit_handlers(here, ranks):
    source = """
        import atexit
        if RANK == 1: forever()
        atexit.register(lambda: (time.sleep(1), save())); rows = open("rows", "w"); rows.write("abc"); 1 / 0
    """
    here.job(python(here, source), procs_per_node=ranks).expect(1)
    assert (here.work / "rows").read_text() == "abc" and (here.work / "model.bin").exists()


def test_a_python_without_the_hook_is_mentioned(here):
    assert "without tpurun's hook" in here.job(TRAIN.replace("-c", "-I -c").replace("1.5", "3")).expect(0).err


@pytest.mark.parametrize(
    ("script", "victim"),
    [("timeout 1000 {}", "timeout"), ("{} & wait $!", "python3"), ("PYTHONPATH=. {}", "python3")],
)
def test_a_sigterm_from_outside_is_seen_through_what_surrounds_the_program(here, script, victim):
    run = here.start_job(script.format(python(here, SAVES_ON_SIGTERM))).wait_for("ready")
    pid = here.processes(victim)[0].status("NSpid")
    here.spawn("sh", "-c", f"/bin/kill {pid}; true").wait(clean=False)
    run.wait().expect(75)


def test_a_timeout_of_the_scripts_own_is_no_preemption(here):
    here.job(f"timeout --preserve-status 2 {python(here, SAVES_ON_SIGTERM)}").expect(0)


@pytest.mark.parametrize(("signals", "code"), [([signal.SIGTERM, signal.SIGHUP], 75), ([signal.SIGHUP], 129)])
def test_the_hangup_of_a_shutdown_does_not_cut_a_save_short(here, signals, code):
    run = here.start_job(python(here, SAVES_ON_SIGTERM)).wait_for("ready")
    worker = here.processes("python3")[0]
    for each in signals:
        worker.kill(each)
    run.wait().expect(code)
    assert (here.work / "model.bin").exists() == (code == 75)


def test_a_killed_process_of_a_pool_is_named(here):
    source = """
        import multiprocessing
        def task(i): i and os.kill(os.getpid(), 9)
        multiprocessing.Pool(2).map(task, range(2), 1)
    """
    run = here.job(python(here, source), timeouts={"stall": "3s"}).expect(124)
    assert "was killed by a signal in the middle of a task" in run.cause["message"]


def test_a_crash_is_named_though_a_monitor_holds_the_scripts_pipe_open(here):
    run = here.job("(vmstat 1 & python3 -c '1 / 0') | cat", timeouts={"stall": "3s"}).expect(124)
    assert "crashed with ZeroDivisionError" in run.cause["message"]


def test_a_shard_that_has_finished_is_not_blamed_for_anothers_download(here):
    source = "if RANK == 1: time.sleep(1); raise ConnectionResetError(104, 'Connection reset by peer')"
    assert here.job(python(here, source), procs_per_node=2).expect(1).cause["rank"] == 1


def test_a_script_with_a_trap_can_become_a_privileged_program(network):
    bed = network(1)
    bed.as_root("h1", "install -m 4755 /usr/bin/id privileged")
    bed.write("fit.sh", "trap 'echo stopped' TERM\necho trapped\nsleep 1\nexec ./privileged -u")
    assert bed.job("bash fit.sh", "--no-prefix").expect(0).out == "trapped\n0\n"
