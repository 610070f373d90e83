"""A detached run restarts, takes spares and keeps checkpoints with nobody attached."""

import json
import re
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from support.bed import REPOSITORY
from support.programs import python
from support.saving import EXCLUSIVE, SAFETY, TIMEOUTS, causes, saving_job
from support.tools import path_with
from support.waiting import PATIENCE, wait_until


def leftovers(bed, *hosts):
    return [path for host in hosts for path in bed.home(host).glob(".cache/tpurun/spool/*")]


# It runs a script as it is, and only holds it still at the two moments at which the test strikes.
HOLDING = """
import runpy, torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
ATTEMPT, steps = int(os.environ["TPURUN_ATTEMPT"]), 0
def hold(name): open(f"{WORK}/{name}", "w").close(); forever()
def on_step(*_):
    global steps
    steps += 1
    if steps == 15 and ATTEMPT < 2 and RANK == 0:
        saved = 10 * (ATTEMPT + 1)
        names = [f"checkpoint-{saved}/trainer_state.json", *(f"checkpoint-{saved}/rng_state_{rank}.pth" for rank in range(4))]
        await_listed([name.encode() for name in (names if "trainer" in sys.argv[1] else [f"step-{saved}/.metadata"])])
    if steps == 17 and ATTEMPT == 1 and RANK == 0: hold("training")
def save(value, file, *rest, real=torch.save, **options):
    if ATTEMPT == 0 and RANK == 2 and steps > 15: hold("saving")
    real(value, file, *rest, **options)
register_optimizer_step_pre_hook(on_step)
torch.save = save
runpy.run_path(sys.argv[1], run_name="__main__")
"""


@pytest.mark.parametrize(
    ("script", "starts"),
    [
        ("trainer.py", ["None", "ckpt/checkpoint-10", "ckpt/checkpoint-20"]),
        ("sharded.py", ["step 0", "step 10", "step 20"]),
    ],
)
def test_a_real_job_outlives_the_workstation_a_rank_and_the_chief(network, script, starts):
    bed = network(6)
    bed.extra_environment = {"PATH": bed.path(path_with("transformers"))}
    bed.copy_example("overnight")
    python(bed, f"WORK = {str(bed.work)!r}" + SAFETY + HOLDING, "holding.py")
    calm = bed.run("fit.yaml", "--set=name=calm", "--set=restart=0", "--", f"python3 {script}").expect(0)
    (weights,) = set(re.findall(r"weights (\w+)", calm.out))

    flags = ["--set", "timeouts={host: 8s, connect: 5s, kill: 1s}", "--", f"python3 holding.py {script}"]
    started = bed.detach(*flags)
    bed.await_file("saving")
    for process in bed.rank_processes(2, "python3"):
        process.kill()
    bed.await_file("training")
    bed.crash("h1")
    wait_until(lambda: not bed.processes(), "the end", 3 * PATIENCE)

    run = bed.run("attach").expect(0)
    assert causes(started.report) == [("signal", "h3"), ("host-lost", "h1")]
    assert started.report["hosts"] == ["h5", "h2", "h3", "h4"]
    assert re.findall(r"\[1 h2\] starting from (.*)", run.out) == starts
    assert re.findall(r"weights (\w+)", run.out) == [weights] * 4
    assert leftovers(bed, *bed.hosts[1:]) == []


@pytest.mark.parametrize("victims", [["h1"], ["h3"], ["h1", "h2"]])
def test_the_side_of_a_partition_that_cannot_be_sure_stops(network, victims):
    bed = network(5)
    source = EXCLUSIVE + "if resume() == 0: save_safely(1); mark(f'safe{RANK}'); forever()"
    saving_job(bed, source, nodes="h[1-3]", spares="h[4-5]", checkpoints={"path": "ckpt", "copies": 2})
    started = bed.detach()
    for rank in range(3):
        bed.await_file(f"safe{rank}")
    bed.split(victims)
    wait_until(lambda: {p.host for p in bed.processes()} <= set(victims), "the majority to finish")
    assert not any(bed.processes("python3", host) for host in victims)
    for host in victims:
        bed.heal(host)
    run = bed.start("attach").wait(clean=False).expect(0)
    assert run.out.count("attempt 1 from 1") == 3 and started.report["attempts"] == 2
    assert not (bed.work / "overlap").exists() and not set(victims) & set(started.report["hosts"])
    bed.wait_until_clean()


def test_a_host_that_comes_back_after_the_end_keeps_nothing_running(network):
    bed = network(3)
    command = "[ $TPURUN_ATTEMPT = 1 ] || sleep 1000"
    bed.write_spec(command, nodes="h[1-2]", spares="h3", restart=1, timeouts=TIMEOUTS)
    bed.detach()
    bed.cut("h1")
    bed.start("attach").wait(clean=False).expect(0)
    bed.heal("h1")
    bed.wait_until_clean()


@pytest.mark.parametrize("hosts", [1, 2])
def test_restarts_are_used_up_with_nobody_attached(network, hosts):
    bed = network(hosts)
    saving_job(bed, "gate(); save_safely(resume() + 1); RANK or sys.exit(7); forever()", restart=2)
    started = bed.detach()
    bed.write("go", "")
    bed.wait_until_clean()
    assert json.loads(bed.run("status", "--json").expect(0).out)["exit_code"] == 7
    assert bed.run("attach").expect(7).out.count("attempt 2 from 2") == hosts
    assert causes(started.report) == [("exit", "h1")] * 2 and leftovers(bed, *bed.hosts) == []


def test_a_later_attempt_can_be_looked_at_and_stopped(network):
    bed = network(3)
    saving_job(bed, "gate(); ATTEMPT or sys.exit(7); say('again'); mark(f'again{RANK}'); forever()")
    started = bed.detach()
    bed.write("go", "")
    bed.await_file("again2")
    now = json.loads(bed.start("status", "--json").wait(clean=False).expect(0).out)
    assert (now["outcome"], now["attempts"]) == ("running", 2)
    assert "again" in bed.start("logs").wait(clean=False).expect(0).out
    bed.start("stop").wait(clean=False).expect(0)
    bed.wait_until_clean()
    assert (started.report["exit_code"], started.report["attempts"]) == (143, 2)


def test_hooks_and_fetching_do_not_wait_for_attach(network):
    bed = network(2)
    hooks = {"before_attempt": "echo $TPURUN_ATTEMPT >>before", "after": "cat code/model >after"}
    saving_job(bed, "gate(); ATTEMPT or sys.exit(7); RANK or save('model')", outputs="model", hooks=hooks)
    bed.start("-d", "fit.yaml").wait(clean=False).expect(0)
    bed.write("go", "")
    bed.wait_until_clean()
    assert (bed.work / "before").read_text() == "0\n1\n" and (bed.work / "after").read_text() == "weights"
    bed.run("attach").expect(0)


def test_the_workstation_restarts_a_run_that_has_lost_its_majority(network):
    bed = network(2)
    saving_job(bed, "resume() or save_safely(1) or mark(f'safe{RANK}') or forever()")
    started = bed.start("-d", "fit.yaml").wait(clean=False).expect(0)
    bed.await_file("safe1")
    bed.crash("h1")
    bed.reboot("h1")
    assert bed.start("attach").wait(clean=False).expect(0).out.count("attempt 1 from 1") == 2
    assert causes(started.report) == [("host-lost", "h1")]
    bed.wait_until_clean()


def test_detach_lets_go_of_a_running_job(network):
    bed = network(2)
    saving_job(bed, "say(f'attempt {ATTEMPT}'); gate(); ATTEMPT or sys.exit(7)")
    run = bed.start("fit.yaml").wait_for("attempt 0", 2)
    bed.start("detach").wait(clean=False).expect(0)
    assert "tpurun attach" in run.wait(clean=False).expect(75).err
    bed.end_watchers()
    bed.write("go", "")
    bed.wait_until_clean()
    bed.run("attach").expect(0)
    assert (run.directory / "rank-1.log").read_text() == "attempt 0\nattempt 1\n"
    bed.run("detach").expect(2)


def test_a_job_that_could_not_go_on_alone_stays_attached(network):
    bed = network(2)
    run = bed.start_job("echo up; sleep 1000").wait_for("up", 2)
    bed.filter("h1", "tcp dport 20000-28999 reject with tcp reset")
    refusal = bed.start("detach").wait(clean=False)
    assert refusal.code != 0 and "cannot reach the chief" in refusal.err
    run.signal(signal.SIGTERM).wait().expect(143)


@pytest.mark.parametrize("flags", [[], ["-d"]])
def test_the_manuals_webhook_hears_of_a_stall_a_restart_and_the_end(network, flags):
    bed = network(1)
    heard = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    server = HTTPServer(None, Webhook, bind_and_activate=False)
    server.socket.close()
    server.socket = bed.listen(8099)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    bed.extra_environment = {"WEBHOOK": "http://127.0.0.1:8099/"}
    hook = re.search(r"  notify: (.*)", (REPOSITORY / "docs/long-runs.md").read_text())[1]
    command = """case $TPURUN_ATTEMPT in 0) sleep 1000;; *) echo '"$(touch owned)"' >&2; exit 3;; esac"""
    timeouts = {**TIMEOUTS, "stall": "4s"}
    bed.start_job(command, *flags, restart=1, timeouts=timeouts, hooks={"notify": hook}).wait(clean=False)
    bed.wait_until_clean()
    server.shutdown()
    server.server_close()
    assert [(each["event"], each["exit_code"]) for each in heard] == [
        ("stall", None),
        ("restart", 124),
        ("end", 3),
    ]
    assert "rank 0 on h1" in heard[2]["text"] and not (bed.work / "owned").exists()


def test_a_notification_that_fails_changes_no_status(here):
    assert here.job("true", hooks={"notify": "exit 9"}).expect(0).warnings == ["hook"]
