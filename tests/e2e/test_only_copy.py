"""Results outlive their host, and the machines outlive the only copy."""

import os
import random
import signal

import pytest

from support.namespace_bed import UID
from support.programs import python
from support.saving import TIMEOUTS, saving_job
from support.waiting import wait_until

NOISE = random.Random(1).randbytes(4_000_000)
HOOKS = {"after": "echo $TPURUN_OUTCOME >>deleted", "notify": "echo $TPURUN_EVENT >>events"}


def noisy_job(bed, **keys):
    bed.write("code/empty", "").parent.chmod(0o777)
    (bed.work / "code/noise").write_bytes(NOISE)
    usual = {"sync": "code", "outputs": "model", "hooks": HOOKS, "timeouts": TIMEOUTS}
    bed.write_spec("cp noise model", **{**usual, **keys})


def start_slow_fetch(bed):
    bed.shape("h1", "4mbit")
    run = bed.start("fit.yaml")
    wait_until(lambda: any(bed.work.glob(".state/tpurun/runs/*/run.drafts/*")), "the fetch")
    return run


def command(bed, *words):
    return bed.start(*words).wait(clean=False)


def assert_held(bed, run):
    name = run.directory.name
    assert all(text in run.err for text in ["still up", f"tpurun fetch {name}", f"tpurun stop {name}"]), run
    assert not (bed.work / "deleted").exists() and (bed.work / "events").read_text() == "unfetched\n"


@pytest.mark.parametrize("then", ["fetch", "attach", "watcher", "stop"])
def test_the_hook_waits_for_room_on_this_machine(network, then):
    bed = network(1)
    noisy_job(bed, outputs={"path": "model", "to": "small"})
    bed.as_root("h0", f"mkdir small; mount -t tmpfs -o size=1m,uid={UID} tmpfs small")
    run = command(bed, "fit.yaml").expect(1)
    assert_held(bed, run)
    assert "hook waits" in command(bed, "ls").out
    name = run.directory.name
    command(bed, "rm", name).expect(1)
    assert "nobody has fetched" in command(bed, "fit.yaml", "--set", "hooks={}").expect(125).err
    command(bed, "fetch", name).expect(1)
    if then == "attach":
        bed.end_watchers()
    if then != "stop":
        bed.as_root("h0", "mount -o remount,size=9m small")
    if then != "watcher":
        command(bed, then, name).expect(0)
    bed.wait_until_clean()
    assert (bed.work / "deleted").read_text() == ("failed\n" if then == "stop" else "succeeded\n")
    bed.run("attach", name).expect(1 if then == "stop" else 0)
    assert bed.as_root("h0", "ls small").split() == ([] if then == "stop" else ["model"])


@pytest.mark.parametrize("watcher", ["lives", "has gone"])
@pytest.mark.parametrize("first", ["stop", "attach", "fetch"])
def test_stop_only_gives_outputs_up_once_the_user_has_heard_that_they_wait(network, first, watcher):
    bed = network(1)
    noisy_job(bed, outputs={"path": "model", "to": "small"})
    bed.as_root("h0", f"mkdir small; mount -t tmpfs -o size=1m,uid={UID} tmpfs small")
    command(bed, "-d", "fit.yaml").expect(0)
    wait_until(lambda: "hook waits" in command(bed, "ls").out, "the hook to wait")
    if watcher == "has gone":
        bed.end_watchers()
    assert "still up" in command(bed, first).err and not (bed.work / "deleted").exists()
    assert "given up" in command(bed, "stop").expect(0).err
    bed.wait_until_clean()
    assert (bed.work / "deleted").read_text() == "failed\n"


def test_the_hook_waits_for_more_files_than_can_be_fetched(network):
    bed = network(1)
    noisy_job(bed, outputs="out/")
    run = command(bed, "fit.yaml", "--", "mkdir out; cd out; seq 30001 | xargs touch").expect(1)
    assert_held(bed, run)
    command(bed, "stop").expect(0)
    bed.wait_until_clean()
    assert (bed.work / "deleted").read_text() == "failed\n"


def test_the_hook_waits_after_one_sigterm(network):
    bed = network(1)
    noisy_job(bed)
    run = start_slow_fetch(bed).signal(signal.SIGTERM).wait(clean=False).expect(143)
    assert_held(bed, run)
    bed.shape("h1", None)
    bed.wait_until_clean()
    assert (bed.work / "code/model").read_bytes() == NOISE and (
        bed.work / "deleted"
    ).read_text() == "succeeded\n"


@pytest.mark.parametrize("comes_back", [True, False])
def test_the_hook_waits_for_a_silent_host_until_restart_wait(network, comes_back):
    bed = network(1)
    noisy_job(bed, restart={"max": 0, "wait": "10m" if comes_back else "20s"})
    run = start_slow_fetch(bed)
    bed.cut("h1")
    assert_held(bed, run.wait(clean=False).expect(1))
    bed.shape("h1", None)
    if comes_back:
        bed.heal("h1")
    bed.await_file("deleted")
    bed.wait_until_clean()
    assert (bed.work / "code/model").exists() == comes_back


def test_the_hook_waits_for_the_copy_here(network):
    bed = network(1)
    noisy_job(bed, outputs=[], checkpoints={"path": "ckpt", "here": True})
    folder = ".state/tpurun/checkpoints.1"
    bed.as_root(
        "h0",
        f"install -d -o {UID} .state .state/tpurun {folder}; mount -t tmpfs -o size=1m,uid={UID} tmpfs {folder}",
    )
    run = command(bed, "fit.yaml", "--", "mkdir ckpt; cp noise ckpt/model").expect(1)
    assert_held(bed, run)
    bed.as_root("h0", f"mount -o remount,size=9m {folder}")
    bed.wait_until_clean()
    assert (bed.work / "deleted").read_text() == "succeeded\n"


def test_ctrl_c_during_a_fetch_does_not_change_how_the_job_ended(network):
    bed = network(1)
    noisy_job(bed, hooks={})
    run = start_slow_fetch(bed).signal(signal.SIGINT).wait(clean=False).expect(130)
    bed.shape("h1", None)
    bed.wait_until_clean()
    bed.run("fetch").expect(0)
    bed.run("attach").expect(0)
    assert run.report["outcome"] == "succeeded" and (bed.work / "code/model").read_bytes() == NOISE


NIGHT = """
def put(name, text):
    os.makedirs("ckpt", exist_ok=True)
    with open("ckpt/" + name, "w") as file: file.write(text)
if RANK == 0:
    if ATTEMPT == 0: put("best.ckpt", "best")
    os.makedirs("ckpt", exist_ok=True)
    log = open(f"ckpt/events.out.tfevents.{ATTEMPT}", "a"); print("loss", file=log, flush=True)
    put("last.ckpt", f"last {ATTEMPT}"); await_listed([signature("ckpt/last.ckpt"), b"tfevents"]); mark("saved")
ATTEMPT or gate()
"""


@pytest.mark.parametrize("chief_is_lost", ["in the night", "after the end", "for good"])
def test_outputs_in_the_checkpoint_folder_outlive_the_chief(network, chief_is_lost):
    bed = network(3)
    keys = {"nodes": "h[1-2]", "spares": "h3"} if chief_is_lost == "in the night" else {"restart": None}
    saving_job(bed, NIGHT, outputs="ckpt", **keys)
    bed.detach()
    bed.await_file("saved")
    if chief_is_lost == "after the end":
        bed.write("go", "")
        bed.wait_until_clean()
    bed.crash("h1")
    bed.wait_until_clean()
    bed.run("attach").expect(75 if chief_is_lost == "for good" else 0)
    found = {path.name: path.read_text() for path in (bed.work / "code/ckpt").iterdir()}
    last = int(chief_is_lost == "in the night")
    logs = {f"events.out.tfevents.{attempt}": "loss\n" for attempt in {0, last}}
    assert found == {"best.ckpt": "best", "last.ckpt": f"last {last}", **logs}
    if chief_is_lost == "after the end":
        bed.run("fetch", "--to", "again").expect(0)
        assert (bed.work / "again/ckpt/best.ckpt").read_text() == "best"


def test_a_host_that_was_down_at_the_first_attach_refuses_no_later_run(network):
    bed = network(2)
    gate = f"until [ -e {bed.work}/go ]; do sleep 0.05; done; [ $RANK = 1 ] || echo m >model"
    bed.write_spec(gate, sync=".", outputs="model", timeouts=TIMEOUTS)
    name = bed.detach().out.strip()
    bed.write("go", "")
    bed.wait_until_clean()
    bed.cut("h1")
    command(bed, "attach").expect(75)
    bed.end_watchers()
    bed.heal("h1")
    bed.run("attach").expect(0)
    bed.run("rm", name).expect(0)
    bed.run("fit.yaml").expect(0)


@pytest.mark.parametrize("keys", [{"workdir": "~"}, {"sync": ".", "timeouts": {"job": "2s"}}])
def test_no_run_overwrites_what_a_detached_one_has_left_unfetched(network, keys):
    bed = network(1)
    ending = "sleep 1000" if "sync" in keys else f"until [ -e {bed.work}/go ]; do sleep 0.05; done"
    bed.write_spec(f"echo $TPURUN_RUN_ID >model; {ending}", outputs="model", **keys)
    name = bed.detach().out
    bed.write("go", "")
    bed.wait_until_clean()
    assert "nobody has fetched" in bed.run("fit.yaml").expect(125).err
    bed.run("attach", name.strip())
    assert (bed.work / "model").read_text() == name


def test_a_sweep_without_to_keeps_every_model_through_rm(cluster):
    bed = cluster(1)
    bed.write("code/empty", "").parent.chmod(0o777)
    bed.write_spec('echo "$@" >model', sync="code", outputs="model")
    names = [command(bed, "-d", "--queue", "fit.yaml", "--append", "--", rate).out.strip() for rate in "123"]
    command(bed, "attach", *names).expect(0)
    bed.wait_until_clean()
    bed.run("rm", *names).expect(0)
    assert sorted(path.read_text() for path in (bed.work / "code").rglob("model")) == ["1\n", "2\n", "3\n"]


def test_a_name_with_a_host_added_takes_no_other_files_place(network):
    bed = network(2)
    bed.job("echo $TEST_HOST >m.csv; [ $RANK = 1 ] || echo own >m.h2.csv", sync=".", outputs="*.csv").expect(
        0
    )
    found = {path.name: path.read_text() for path in bed.work.glob("*.csv")}
    assert found == {"m.csv": "h1\n", "m.h2.csv": "own\n", "m.h2.h2.csv": "h2\n"}


def test_rm_only_removes_a_folder_that_the_run_has_made(cluster):
    bed = cluster(1)
    bed.run("exec", "-H", "h1", "--", "mkdir -p ~/proj/code; echo mine >~/proj/code/train.py").expect(0)
    name = bed.job("true", workdir="~/proj/{run}/../code").expect(0).directory.name
    bed.run("rm", name).expect(0)
    assert (bed.home("h1") / "proj/code/train.py").exists()


@pytest.mark.parametrize(("mode", "lines", "code"), [("w", 1, 1), ("a", 1, 0), ("w", 40, 0)])
def test_a_daemon_threads_file_counts_if_it_is_a_log(cluster, mode, lines, code):
    bed = cluster(1)
    source = f"""
        os.makedirs("out", exist_ok=True); save("out/config.json")
        began = threading.Event()
        def store():
            with open("out/load", "{mode}") as file:
                for line in range({lines}): print(line, file=file, flush=True); time.sleep(0.1)
                began.set(); forever()
        threading.Thread(target=store, daemon=True).start(); began.wait()
        """
    bed.job(python(bed, source), sync=".", outputs="out/").expect(code)
    assert sorted(os.listdir(bed.work / "out")) == ["config.json", "load.partial" if code else "load"]


def test_a_link_to_a_log_elsewhere_is_no_warning(cluster):
    bed = cluster(1)
    keys = {"sync": ".", "workdir": "~/runs/{run}", "outputs": "wandb"}
    run = bed.job(
        "mkdir wandb; echo 1 >wandb/run.wandb; ln -s ~/.cache/core.log wandb/debug.log", **keys
    ).expect(0)
    assert run.warnings == [] and "debug.log" in run.err
    bed.run("rm", run.directory.name).expect(0)


def test_a_keeper_ends_the_workers_of_an_agent_that_is_held_up(network):
    bed = network(2)
    run = bed.start_job("echo up; sleep 1000", timeouts=TIMEOUTS).wait_for("] up", 2)
    agent = bed.agent("h2")
    agent.kill(signal.SIGSTOP)
    wait_until(lambda: not bed.processes("sleep", "h2"), "the lease's end")
    agent.kill(signal.SIGCONT)
    assert run.wait(clean=False).expect(75).cause["host"] == "h2"
    bed.wait_until_clean()


def test_a_run_that_is_refused_leaves_the_live_ones_machines_alone(network):
    bed = network(1)
    noisy_job(bed)
    live = bed.start("fit.yaml", "--", "echo up; sleep 1000").wait_for("up")
    command(bed, "fit.yaml").expect(125)
    assert not (bed.work / "deleted").exists()
    assert "does not stop" in command(bed, "stop").expect(0).err
    live.signal(signal.SIGTERM).wait().expect(143)
