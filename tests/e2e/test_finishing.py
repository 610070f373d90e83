"""Jobs that end well without every process exiting, and the opposite of each rule."""

import os
import time

import pytest

from support.programs import python

LINGER = {"linger": "1s"}
CHIEF = {"when": "chief", **LINGER}


@pytest.mark.parametrize(
    ("leftover", "linger"),
    [
        ("sleep 1000", "1h"),
        ("setsid sleep 1000", "1h"),
        ("(cd /; python3 -m http.server 0; true)", "1h"),
        ("tail -f /dev/null", "1h"),
        ("ssh-agent -s", "1h"),
        ("(while echo gpu 0%; do sleep 1; done)", "1s"),
    ],
)
def test_idle_leftovers_are_ended_and_named(cluster, leftover, linger):
    run = cluster(3).job(f"if [ $RANK = 1 ]; then {leftover} & fi", finish={"linger": linger}).expect(0)
    assert run.warnings == ["leftover"] and "of rank 1 on h2" in run.err


@pytest.mark.parametrize(
    ("leftover", "code"),
    [
        ("(sleep 3; touch uploaded)", 0),
        ("(sleep 3; touch uploaded; exit 4)", 4),
        ("(for i in 1 2 3; do sleep 1; done; touch uploaded)", 0),
        ("nohup python3 -c \"import time; time.sleep(3); open('uploaded', 'w'); 1 / 0\"", 1),
        ("nohup python3 -c \"open('uploaded', 'w'); 1 / 0\"", 1),
    ],
)
def test_a_leftover_that_only_pauses_is_awaited_and_its_failure_counts(here, leftover, code):
    here.job(f"{leftover} &", finish=LINGER).expect(code)
    assert (here.work / "uploaded").exists()


def test_a_leftover_that_waits_for_its_server_is_awaited(network):
    bed = network(0)
    with bed.listen(29870) as server:
        run = bed.start_job(
            "(exec 3<>/dev/tcp/127.0.0.1/29870; read -r code <&3; exit $code) &", finish=LINGER
        )
        with server.accept()[0] as client:
            run.wait_for("at work; waiting")
            client.sendall(b"5\n")
            run.wait().expect(5)


@pytest.mark.parametrize(
    "script",
    [
        "python3 -c 'import time; time.sleep(1000)' & sleep 0.3; kill $!",
        "python3 helper.py & until [ -e up ]; do sleep 0.01; done; kill $!",
        "false & exec sleep 0.3",
    ],
)
def test_a_helper_that_the_script_has_stopped_or_outlived_is_no_failure(here, script):
    source = "import signal; signal.signal(signal.SIGTERM, lambda *_: (time.sleep(1), sys.exit(1))); save('up'); forever()"
    python(here, source, "helper.py")
    here.job(script).expect(0)


@pytest.mark.parametrize(("ending", "code"), [("save()", 0), ("sys.exit(3)", 3)])
def test_a_leftover_at_work_is_awaited_through_its_pauses(cluster, ending, code):
    bed = cluster(1)
    bed.job(python(bed, f"work(1.2); time.sleep(2); {ending}") + " &").expect(code)
    assert (bed.work / "model.bin").exists() == (code == 0)


def test_a_leftover_that_works_beyond_the_limit_is_a_timeout(here):
    assert (
        here.job(python(here, "work(1000)") + " &", finish={"limit": "1s"}).expect(124).cause["kind"]
        == "finish-limit"
    )


@pytest.mark.parametrize(
    ("declaration", "finish"),
    [
        ("sys.exit(0)", {"when": "chief"}),
        ("save('DONE')", {"file": "DONE"}),
        ("say('epoch 12 of 12')", {"line": r"^epoch \d+ of 12$"}),
    ],
)
def test_a_declared_finish_lets_busy_workers_go_on_and_stops_idle_ones(cluster, declaration, finish):
    bed = cluster(3)
    command = python(bed, f"if RANK == 0: {declaration}\nif RANK == 1: work(2.5); save()\nforever()")
    run = bed.job(command, finish={**finish, **LINGER}, outputs="model.bin").expect(0)
    assert run.states[1:] == ["stopped", "stopped"]


def test_a_finish_file_counts_on_a_disk_of_its_own_after_its_writer_has_gone(cluster):
    command = "if [ $RANK = 0 ]; then touch DONE; else sleep 1000; fi"
    cluster(2).job(command, workdir="~", finish={"file": "DONE", **LINGER}).expect(0)


def test_after_a_declared_finish_a_failure_or_endless_work_still_counts(cluster):
    bed = cluster(2)
    bed.job(python(bed, "if RANK == 1: work(2); sys.exit(4)"), finish=CHIEF).expect(4)
    assert (
        bed.job(python(bed, "if RANK == 1: work(1000)"), finish={**CHIEF, "limit": "2s"})
        .expect(124)
        .cause["rank"]
        == 1
    )


def test_an_upload_that_costs_no_cpu_is_not_idleness(cluster):
    bed = cluster(2)
    source = """
        import socket, subprocess
        if RANK == 1:
            server = socket.create_server(("127.0.0.1", 0))
            client = socket.create_connection(server.getsockname())
            receiver = server.accept()[0]
            for _ in range(30):
                client.sendall(bytes(20000)); receiver.recv(20000, socket.MSG_WAITALL); time.sleep(0.1)
            say("uploaded")
    """
    assert bed.job(python(bed, source), finish=CHIEF).expect(0).lines == ["[1 h2] uploaded"]


def test_done_speaks_for_one_worker_alone(cluster):
    bed = cluster(3)
    source = "import tpurun\nif RANK < 2: tpurun.done()\nif RANK == 0: forever()\nif RANK == 1: sys.exit(9)\ntime.sleep(3); say('slept')"
    run = bed.job(python(bed, source), finish=LINGER).expect(0)
    assert run.states == ["stopped", "failed", "succeeded"] and "failed-after-done" in run.warnings
    bed.job("tpurun-ctl done; sleep 1000", finish=LINGER).expect(0)
    bed.job("tpurun-ctl done; sleep 1000", finish={**LINGER, "when": "all"}, timeouts={"stall": "3s"}).expect(
        124
    )


CHILDREN = """
    import multiprocessing, tpurun
    def first(): tpurun.done(); sys.exit({first})
    def second(): time.sleep(0.2); {second}
    children = [multiprocessing.Process(target=target) for target in (first, second)]
    for child in children: child.start()
    for child in children: child.join()
    sys.exit(max(child.exitcode for child in children))
"""
DONE = "python3 -c 'import ctypes, sys, time, tpurun; tpurun.done(); {}'"


@pytest.mark.parametrize(
    ("first", "second", "code"), [(0, "1 / 0", 1), (1, "1 / 0", 1), (0, "sys.exit(3)", 3), (9, "pass", 0)]
)
def test_done_does_not_speak_for_a_sibling(here, first, second, code):
    here.job(python(here, CHILDREN.format(first=first, second=second))).expect(code)


@pytest.mark.parametrize(
    ("script", "code"),
    [
        (DONE.format("") + "; python3 -c '1 / 0'", 1),
        (DONE.format("") + "; exit 3", 3),
        (DONE.format("") + "; sleep 3; exit 3", 3),
        (DONE.format("sys.exit(1)") + " || true; python3 -c '1 / 0'", 1),
        ("sh -c 'tpurun-ctl done; true'; exit 5", 5),
        ("sh -c 'tpurun-ctl done; exit 5' | cat", 0),
        ("tpurun-ctl done; python3 -c '1 / 0'; true", 0),
        (DONE.format("sys.exit(9)") + "; true", 0),
        (DONE.format("ctypes.string_at(0)") + " 2>&1 | tee log", 0),
        (DONE.format("time.sleep(1000)") + " | tee log", 0),
    ],
)
def test_done_speaks_for_a_script_only_where_that_passes_its_status_on(here, script, code):
    here.job(script, finish=LINGER).expect(code)


def test_a_program_that_is_done_raises_and_hangs_still_ends(here):
    source = """
        import tpurun
        def doze():
            while True: time.sleep(0.2)
        say("finished"); tpurun.done(); threading.Thread(target=doze).start(); 1 / 0
    """
    run = here.job(python(here, source), finish={"line": "^finished", **LINGER}).expect(0)
    assert "failed-after-done" in run.warnings


@pytest.mark.parametrize("command", ["sleep 1000", "exec 3> DONE; echo half >&3; sleep 1000"])
def test_an_old_or_open_finish_file_declares_nothing(cluster, command):
    bed = cluster(2)
    future = time.time() + 86400
    os.utime(bed.write("DONE", "from an earlier run", 0o666), (future, future))
    bed.job(
        f"[ $RANK = 0 ] || exec sleep 1000; {command}",
        finish={"file": "DONE", **LINGER},
        timeouts={"stall": "4s"},
    ).expect(124)


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("echo new > old.bin; mkdir -p out/a; touch out/a/x.pt", None),
        ("echo new > old.bin", "out/*/*.pt is missing"),
        (
            "mkdir -p out/a; touch out/a/x.pt",
            "old.bin is older than this run, or an earlier attempt has left it unfinished",
        ),
        ("mkdir -p out/a; touch out/a/x.pt; sleep 1000 > old.bin &", "old.bin was still open for writing"),
    ],
)
def test_outputs_must_have_been_written_in_this_run(cluster, command, problem):
    bed = cluster(2)
    future = time.time() + 86400
    os.utime(bed.write("old.bin", "old", 0o666), (future, future))
    run = bed.job(
        f"[ $RANK = 1 ] || exit 0\n{command}", outputs=["old.bin", {"path": "out/*/*.pt", "fetch": False}]
    )
    assert run.expect(1).cause["message"] == f"the output {problem}" if problem else run.expect(0)


def test_services_are_ready_first_and_stopped_last(cluster):
    bed = cluster(2)
    server = python(
        bed,
        "import socket; time.sleep(1); s = socket.create_server(('', 29876)); save('port'); forever()",
        "server.py",
    )
    services = [
        {"name": "mesh", "command": "TPURUN_RANK=0 " + server, "ready": {"port": 29876}},
        {
            "name": "board",
            "command": "sleep 0.5; touch line.$TEST_HOST; echo up${RANK-}; sleep 1000",
            "where": "all",
            "ready": {"line": "^up$"},
        },
    ]
    run = bed.job(
        "ls line.h1 line.h2 >/dev/null; grep -q ':74B4 ' /proc/net/tcp || [ $RANK = 1 ]", services=services
    ).expect(0)
    assert run.lines == ["[board h1] up", "[board h2] up"] and run.warnings == []


def test_a_service_that_dies_or_never_gets_ready_fails_the_job(cluster):
    bed = cluster(1)
    dies = {"name": "ps", "command": "until [ -e up ]; do sleep 0.05; done; exit 6"}
    assert (
        "the service ps on h1" in bed.job("touch up; sleep 1000", services=[dies]).expect(6).cause["message"]
    )
    bed.job("sleep 1000", services=[{"command": "true"}]).expect(1)
    never = {"command": "sleep 1000", "ready": {"line": "up"}}
    assert bed.job("true", services=[never], timeouts={"stall": "1s"}).expect(124).states == ["not-started"]


def test_work_that_cannot_be_seen_is_never_idle(here):
    here.write("docker", "#!/bin/sh\nsleep 3\necho finished\n", 0o755)
    run = here.job("./docker run", timeouts={"stall": "1s"}).expect(0)
    assert run.warnings[0] == "unseen-work" and "finished" in run.out
