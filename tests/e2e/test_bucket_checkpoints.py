"""`checkpoints.to`, against a real S3 server."""

import json
import random
import re
import shutil
import threading
import time

import pytest

from support.google import FakeGoogle
from support.programs import python
from support.saving import TIMEOUTS, events, saving_job, work_folder
from support.tools import path_with_new_torch
from support.waiting import wait_until

TO = {"path": "ckpt/", "to": "s3://bkt/fit"}
LISTS, CONTENTS = "fit/tpurun.1/lists/", "fit/tpurun.1/contents/"
# Each rank's file is its own, and a marker makes a save count at once.
SHARDS = """
def content(step, rank): return f"{step} of {rank}\\n".encode() * 300_000
def store(step):
    os.makedirs(f"ckpt/step-{step}", exist_ok=True)
    with open(path_of(step), "wb") as file: file.write(content(step, RANK))
    tpurun.barrier()
    if RANK == 0: open(f"ckpt/step-{step}/DONE", "w").close()
    tpurun.barrier()
def load():
    step = max((int(path.split("-")[1].split("/")[0]) for path in glob.glob("ckpt/*/DONE")), default=0)
    for rank in range(WORLD) if step else []:
        assert open(path_of(step, rank), "rb").read() == content(step, rank)
    say(f"from {step}")
    tpurun.barrier()
    return step
"""
ONE_MORE = "store(load() + 1)"


def job(bed, source, **keys):
    saving_job(bed, source, SHARDS, **{"checkpoints": TO | {"marker": "DONE"}, **keys})


def starts(run):
    return sorted({line.split("from ")[1] for line in run.lines if "from " in line})


def await_upload(run, count=1):
    wait_until(lambda: len(events(run, "uploaded")) >= count, lambda: f"the upload, after {run!r}")


def shards_moved(server, method):
    moved = [each for each in server.requests if each.method == method and "/contents/" in each.path]
    return sorted(each.host for each in moved if "-0?" not in each.path + "?")


def replace_all(bed):
    for host in bed.hosts:
        bed.replace(host)


# It runs the script as it is, and only holds its first attempt still.
HOLDING = """
import itertools, runpy
from torch.optim.optimizer import register_optimizer_step_pre_hook
steps = itertools.count()
register_optimizer_step_pre_hook(lambda *_: forever() if next(steps) == 15 and os.environ["TPURUN_ATTEMPT"] == "0" else None)
runpy.run_path("trainer.py", run_name="__main__")
"""


def test_a_trainer_outlives_all_its_hosts_and_leaves_its_model_in_the_bucket(s3):
    server = s3(2)
    bed = server.bed
    bed.extra_environment["PATH"] = bed.path(path_with_new_torch())
    bed.copy_example("overnight")
    spec = (bed.work / "bucket.yaml").read_text().replace("my-bucket", "bkt")
    # There is no package index here.
    bed.write("bucket.yaml", re.sub(r"setup:.*activate\n", "forward_env: [PATH]\n", spec, flags=re.DOTALL))
    bed.run("fit.yaml", "-H", "h1,h2", "--set", "name=calm").expect(0)
    flags = ["-H", "h1,h2", "--set", "timeouts={host: 6s, connect: 5s, kill: 1s}"]
    run = bed.start("bucket.yaml", *flags, "--", python(bed, HOLDING, "holding.py"))
    wait_until(lambda: server.names("overnight/tpurun.1/lists/"), lambda: f"a checkpoint, after {run!r}", 180)
    replace_all(bed)
    assert "starting from ckpt/checkpoint-10" in run.wait().expect(0).out
    model = server.get(f"{run.report['run_id']}/out/model.safetensors")
    assert model == (bed.work / "out/model.safetensors").read_bytes()


def test_each_host_sends_its_share_and_fresh_hosts_get_each_file_once(s3):
    server = s3(3)
    bed = server.bed
    job(bed, ONE_MORE)
    assert bed.run("fit.yaml").expect(0).warnings == []
    assert shards_moved(server, "PUT") == ["h1", "h2", "h3"] and server.names("fit/tpurun.1/leases") == []
    assert starts(bed.run("fit.yaml").expect(0)) == ["1"]
    assert shards_moved(server, "GET") == [], "the hosts had it"

    replace_all(bed)
    shutil.rmtree(bed.work / ".state")
    server.requests.clear()
    assert starts(bed.run("fit.yaml").expect(0)) == ["2"]
    assert len(shards_moved(server, "GET")) == 6

    bed.replace("h2")
    server.requests.clear()
    assert starts(bed.run("fit.yaml").expect(0)) == ["3"]
    assert shards_moved(server, "GET") == [], "a peer had it"

    bed.run("fetch", "s3://bkt/fit", "--to", "here").expect(0)
    assert (bed.work / "here/step-4/rank2.pt").read_bytes() == b"4 of 2\n" * 300_000
    bed.run("fetch", "s3://bkt/fit", "--to", "here").expect(0)
    assert (bed.work / "here.1/step-4/DONE").exists(), "a folder that is there is left alone"
    replace_all(bed)
    bed.run("fetch", "ckpt").expect(0)
    assert (bed.work / "code/ckpt/step-4/rank0.pt").exists()
    assert "there is no checkpoint" in bed.run("fetch", "s3://bkt/other").expect(1).err


def test_an_upload_that_is_cut_leaves_the_last_checkpoint_good(s3):
    server = s3(2)
    bed = server.bed
    job(bed, "if load() == 0: store(1); gate(); store(2); forever()")
    run = bed.start("fit.yaml").wait_for("from 0")
    await_upload(run)
    server.fault = lambda request: request.host == "h2" and request.method == "PUT" and "drop"
    bed.write("go", "")
    wait_until(lambda: len(server.names(CONTENTS)) == 4, "the first host's share")
    replace_all(bed)
    server.fault = lambda request: None
    assert starts(run.wait().expect(0)) == ["0", "1"]


def test_it_keeps_a_bounded_number_and_deletes_only_what_it_wrote(s3):
    server = s3(1)
    bed = server.bed
    strangers = ["fit/notes.txt", CONTENTS + "readme", LISTS + "mine", "fit-2/tpurun.1/contents/00-1"]
    for name in strangers:
        server.put(name, b"mine")
    source = """
        for step in range(1, 7):
            store(step); shutil.rmtree(f"ckpt/step-{step - 1}", ignore_errors=True); gate(f"go-{step}")
        sys.exit(1)"""
    job(bed, source, restart=None, env={"RCLONE_S3_LIST_CHUNK": "2", "RCLONE_DRY_RUN": "true"})
    run = bed.start("fit.yaml").wait_for("1 worker")
    for step in range(1, 7):
        wait_until(lambda: len(shards_moved(server, "PUT")) >= step, "the upload")  # noqa: B023
        bed.write(f"go-{step}", "")
    run.wait().expect(1)
    assert set(strangers) <= set(server.names()) and any("marker=" in each.path for each in server.requests)
    assert len(server.names(LISTS)) <= 1 + 3 and len(server.names(CONTENTS)) <= 1 + 4


def test_a_second_run_is_refused_while_the_first_lives_and_goes_on_once_that_is_dead(s3):
    server = s3(2)
    bed = server.bed
    job(bed, "if load() == 0: store(1); forever()", nodes=["h1"], restart=None)
    first = bed.start("fit.yaml").wait_for("from 0")
    await_upload(first)
    name = first.directory.name
    second = bed.run("fit.yaml", "-H", "h2").expect(125)
    assert f"the live run {name} keeps its checkpoints there" in second.err and second.out == ""
    bed.crash("h1")
    assert starts(bed.run("fit.yaml", "-H", "h2").expect(0)) == ["1"]
    first.wait().expect(75)


def test_a_run_that_has_lost_the_prefix_cannot_overwrite_the_one_that_took_it(s3):
    server = s3(2)
    bed = server.bed
    job(bed, "if load() == 0: store(1); gate(); store(7)\nelse: store(2)", nodes=["h1"], restart=None)
    older = bed.start("fit.yaml").wait_for("from 0")
    await_upload(older)
    server.fault = lambda request: request.host == "h1" and "drop"
    bed.run("fit.yaml", "-H", "h2").expect(0)
    server.fault = lambda request: None
    bed.write("go", "")
    assert "has put a newer checkpoint there" in older.wait().expect(0).err
    bed.run("fetch", "s3://bkt/fit").expect(0)
    assert sorted(path.name for path in (bed.work / "checkpoint").iterdir()) == ["step-1", "step-2"]


@pytest.mark.parametrize("how", ["--fresh", "emptied"])
def test_starting_afresh_sets_the_buckets_checkpoint_aside_until_clean(s3, how):
    server = s3(1)
    bed = server.bed
    job(bed, "load(); 'SAVES' in os.environ and store(5)")
    bed.run("fit.yaml", "-e", "SAVES=1").expect(0)
    if how == "emptied":
        shutil.rmtree(work_folder(bed, "h1") / "ckpt")
    run = bed.run("fit.yaml", *[how][: how == "--fresh"]).expect(0)
    assert starts(run) == ["0"] and "in s3://bkt/fit is set aside there" in run.err
    replace_all(bed)
    assert starts(bed.run("fit.yaml").expect(0)) == ["0"] and len(server.names(CONTENTS)) == 2
    assert "2 MiB that was set aside in s3://bkt/fit" in bed.run("clean", "fit.yaml").expect(0).out
    assert server.names(CONTENTS) == []


def test_another_training_on_the_hosts_never_displaces_the_buckets(s3):
    bed = s3(2).bed
    job(bed, "load(); store(int(os.environ['STEP']))")
    bed.run("fit.yaml", "-H", "h2", "-e", "STEP=1000").expect(0)
    bed.run("fit.yaml", "-H", "h1", "-e", "STEP=1", "--set", "checkpoints=ckpt/").expect(0)
    again = ["fit.yaml", "-H", "h1", "-e", "STEP=1001"]
    run = bed.run(*again).expect(125)
    assert "s3://bkt/fit holds another training" in run.err and starts(run) == []
    shutil.rmtree(work_folder(bed, "h1") / "ckpt")
    assert starts(bed.run(*again).expect(0)) == ["1000"]


def test_clearing_out_an_old_folder_keeps_the_later_checkpoint_of_other_hosts(s3):
    bed = s3(2).bed
    job(bed, ONE_MORE)
    for host in ["h1", "h2"]:
        bed.run("fit.yaml", "-H", host).expect(0)
    shutil.rmtree(work_folder(bed, "h1") / "ckpt")
    assert starts(bed.run("fit.yaml", "-H", "h1").expect(0)) == ["2"]


def test_keys_that_may_not_delete_are_refused_from_the_first_run(s3):
    server = s3(1)
    job(server.bed, ONE_MORE)
    server.bed.extra_environment |= server.temporary_keys(["s3:GetObject", "s3:ListBucket", "s3:PutObject"])
    assert "nothing may be deleted there" in server.bed.run("fit.yaml").expect(125).err


def test_an_outage_is_a_warning_that_holds_up_no_restart_and_the_copy_catches_up(s3):
    server = s3(2)
    bed = server.bed
    job(bed, "if load() == 0: gate(); store(1); gate('crash'); sys.exit(1)\ngate('end')")
    run = bed.start("fit.yaml").wait_for("from 0")
    server.fault = lambda request: "drop"
    bed.write("go", "")
    run.wait_for("do not reach their bucket")
    bed.write("crash", "")
    run.wait_for("from 1")
    assert server.names(LISTS) == []
    server.fault = lambda request: None
    await_upload(run)
    bed.write("end", "")
    assert run.wait().expect(0).report["attempts"] == 2
    replace_all(bed)
    assert starts(bed.run("fit.yaml").expect(0)) == ["1"]


def test_fresh_hosts_never_start_from_nothing_because_the_bucket_is_down(s3):
    server = s3(1)
    bed = server.bed
    job(bed, "if load() == 0: store(1); forever()")
    run = bed.start("fit.yaml").wait_for("from 0")
    await_upload(run)
    server.fault = lambda request: "/contents/" in request.path and "drop"
    replace_all(bed)
    run.wait_for("h1: s3://bkt/fit: ")
    server.fault = lambda request: None
    assert run.wait().expect(0).out.count("from 0") == 1 and starts(run) == ["0", "1"]


def test_busy_and_slow_replies_only_cost_time(s3):
    server = s3(2)
    bed = server.bed
    dice = random.Random(1)

    def fault(request):
        time.sleep(dice.choice([0, 0, 0.2]))
        return dice.random() < 0.08 and "busy"

    server.fault = fault
    job(bed, ONE_MORE, timeouts=TIMEOUTS | {"connect": "30s"})
    assert bed.run("fit.yaml").expect(0).warnings == []
    replace_all(bed)
    assert starts(bed.run("fit.yaml").expect(0)) == ["1"]


def test_a_damaged_object_gives_way_to_the_checkpoint_before(s3):
    server = s3(1)
    bed = server.bed
    job(bed, "if load() == 0: store(1); gate(); store(2); gate('end'); sys.exit(1)", restart=None)
    run = bed.start("fit.yaml").wait_for("from 0")
    await_upload(run)
    earlier = server.names(CONTENTS)
    bed.write("go", "")
    bed.write("end", "")
    run.wait().expect(1)
    (newest,) = set(server.names(CONTENTS)) - set(earlier)
    server.put(newest, bytes(len(server.get(newest))))
    replace_all(bed)
    run = bed.run("fit.yaml").expect(0)
    assert starts(run) == ["1"] and "checkpoint-lost" in run.warnings


def test_the_hook_that_deletes_the_hosts_waits_for_the_last_upload(s3):
    server = s3(1)
    bed = server.bed
    job(bed, "load(); gate(); store(1)", hooks={"after": "touch deleted"})
    run = bed.start("fit.yaml").wait_for("from 0")
    server.fault = lambda request: "/contents/" in request.path and "drop"
    bed.write("go", "")
    assert "the newest checkpoint may not be in s3://bkt/fit" in run.wait(clean=False).expect(1).err
    assert not (bed.work / "deleted").exists()
    server.fault = lambda request: None
    bed.await_file("deleted")
    assert len(server.names(LISTS)) == 1
    bed.wait_until_clean()


def test_a_preemption_notice_puts_the_last_save_first(s3):
    server = s3(2)
    bed = server.bed
    google = FakeGoogle(bed)
    google.add_pod(hosts=bed.hosts)
    source = """
        import signal
        stopped = threading.Event(); signal.signal(signal.SIGTERM, lambda *_: stopped.set())
        if load() == 0: store(1); stopped.wait(); store(2); forever()"""
    job(bed, source, tpu="my-pod", restart=None, env={"WORLD_SIZE": "2"})
    bed.write(
        "fit.yaml",
        json.dumps({key: value for key, value in bed.read_json("fit.yaml").items() if key != "nodes"}),
    )
    held, released = [], threading.Event()

    def fault(request):
        if request.method == "PUT" and "/contents/" in request.path and request.host not in held:
            held.append(request.host)
            released.wait()

    server.fault = fault
    try:
        run = bed.start("fit.yaml", "--set", "timeouts.connect=60s")
        wait_until(lambda: len(held) == 2, lambda: f"the first uploads, after {run!r}")
        for vm in google.vms.values():
            vm.update({"preempted": "TRUE"})
        await_upload(run)
        replace_all(bed)
        run.wait().expect(75)
    finally:
        released.set()
        google.close()
    bed.run("fetch", "s3://bkt/fit").expect(0)
    assert (bed.work / "checkpoint/step-2/rank1.pt").exists()
