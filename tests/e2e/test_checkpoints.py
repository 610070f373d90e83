"""`checkpoints`: every attempt finds the last whole save, on every host."""

import json
import os
import shutil

import pytest

from support.saving import STORE, causes, events, saving_job, work_folder
from support.waiting import wait_until

LAYOUTS = {
    "a folder for each save": "",
    "overwritten in place": 'def path_of(step, rank=RANK): return f"ckpt/rank{rank}.pt"',
}


@pytest.mark.parametrize("shared_home", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_save_that_one_rank_never_finished_is_moved_aside(network, layout, shared_home):
    bed = network(3, shared_home=shared_home)
    source = f"""
        {LAYOUTS[layout]}
        if resume() == 0:
            save_safely(1); save_safely(2)
            if RANK != 1: write(3)
            tpurun.barrier()
            if RANK == 1: sys.exit(3)
            forever()
        """
    saving_job(bed, source)
    run = bed.run("fit.yaml").expect(0)
    assert run.out.count("attempt 1 from 2") == 3 and "checkpoint-torn" in run.warnings
    (aside,) = (work_folder(bed, "h3") / STORE).glob("aside/**/rank2.pt")
    assert aside.read_text() == "3\n" * 1000
    assert not (work_folder(bed, "h3") / "ckpt/step-3").exists()


@pytest.mark.parametrize("death", ["os.kill(os.getpid(), 9)", "raise OSError('disk')"])
def test_a_file_that_is_cut_short_is_no_checkpoint(network, death):
    bed = network(2)
    source = f"""
        {LAYOUTS["overwritten in place"]}
        if resume() == 0:
            save_safely(1)
            if RANK == 0: write(2)
            tpurun.barrier()
            if RANK == 0: forever()
            with open(path_of(2), "w") as file:
                file.write("2\\n" * 400); file.flush(); {death}
        """
    saving_job(bed, source)
    assert bed.run("fit.yaml").expect(0).out.count("attempt 1 from 1") == 2


def test_a_job_that_deletes_before_it_saves_loses_nothing(network):
    bed = network(2)
    source = """
        if resume() == 0:
            save_safely(1)
            shutil.rmtree("ckpt/step-1"); tpurun.barrier(); sys.exit(3)
        """
    saving_job(bed, source)
    assert bed.run("fit.yaml").expect(0).out.count("attempt 1 from 1") == 2


def test_saves_in_the_background_are_copied_and_old_ones_do_not_pile_up(network):
    bed = network(3)
    source = """
        for step in range(resume() + 1, 9):
            tpurun.barrier()
            saving = threading.Thread(target=write, args=[step]); saving.start()
            if RANK == 0: shutil.rmtree(f"ckpt/step-{step - 2}", ignore_errors=True)
            saving.join(); await_copy(path_of(step))
        if ATTEMPT == 0: tpurun.barrier(); sys.exit(3)
        say(" ".join(sorted(os.listdir("ckpt"))))
        """
    saving_job(bed, source)
    run = bed.run("fit.yaml").expect(0)
    assert run.out.count("attempt 1 from 8") == 3 and run.out.count("] step-7 step-8\n") == 3
    assert all(len(list((work_folder(bed, host) / STORE).glob("contents/*"))) <= 2 for host in bed.hosts)


def test_a_new_run_resumes_until_the_folder_is_removed(network):
    bed = network(2)
    saving_job(bed, "write(resume() + 1)", restart=None)
    for step in range(3):
        assert bed.run("fit.yaml").expect(0).out.count(f"from {step}") == 2
    for host in bed.hosts:
        shutil.rmtree(work_folder(bed, host) / "ckpt")
    assert bed.run("fit.yaml").expect(0).out.count("from 0") == 2


def test_status_shows_the_age_of_the_last_safe_checkpoint(network):
    bed = network(2)
    saving_job(bed, "resume(); gate('save'); save_safely(1); write(2); gate()")
    run = bed.start("fit.yaml").wait_for("from 0", 2)

    def age():
        return json.loads(bed.start("status", "--json").wait(clean=False).out)["checkpoint_age"]

    assert age() is None
    bed.write("save", "")
    assert wait_until(age, "a checkpoint") > 0
    assert "the last safe checkpoint" in bed.start("status").wait(clean=False).out
    bed.write("go", "")
    assert "next-save" in [event["rests_on"] for event in events(run.wait().expect(0), "checkpoint")]
    assert (run.report["checkpoint"]["rests_on"], run.report["checkpoint"]["safe"]) == ("success", True)


@pytest.mark.parametrize("damaged", [["h1"], ["h1", "h2"]])
def test_a_damaged_copy_is_never_restored(network, damaged):
    bed = network(2)
    saving_job(bed, "resume() or save_safely(1) or save_safely(2) or sys.exit(3)", restart=None)
    bed.run("fit.yaml").expect(3)
    for host in damaged:
        for path in work_folder(bed, host).rglob("*"):
            if path.is_file() and path.read_bytes() == b"2\n" * 1000:
                times = path.stat()
                path.write_text("7\n" * 1000)
                os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    run = bed.run("fit.yaml").expect(0)
    assert run.out.count(f"from {3 - len(damaged)}") == 2
    assert ("checkpoint-lost" in run.warnings) == (len(damaged) == 2)


def test_with_here_a_checkpoint_outlives_every_host(network):
    bed = network(4)
    saving_job(
        bed,
        "resume() or save_safely(1) or forever()",
        nodes=["h1", "h2"],
        spares=["h3", "h4"],
        checkpoints={"path": "ckpt", "copies": 0, "here": True},
    )
    run = bed.start("fit.yaml")
    wait_until(lambda: any(bed.work.glob(".state/tpurun/checkpoints.1/*/lists/*-1")), lambda: repr(run))
    bed.crash("h1")
    bed.crash("h2")
    assert run.wait().expect(0).out.count("attempt 1 from 1") == 2
    assert run.report["hosts"] == ["h3", "h4"]


def test_a_checkpoint_that_went_with_its_only_host_is_not_passed_over_in_silence(network):
    bed = network(3)
    keys = {"nodes": ["h1", "h2"], "spares": "h3", "checkpoints": {"path": "ckpt", "copies": 0}}
    source = """
        if ATTEMPT: sys.exit(glob.glob("ckpt/*") != ["ckpt/rank0.pt"])
        os.makedirs("ckpt", exist_ok=True)
        with open(f"ckpt/rank{RANK}.pt", "w") as file: file.write(str(RANK))
        await_copy(f"ckpt/rank{RANK}.pt"); say("safe"); forever()
        """
    saving_job(bed, source, **keys)
    run = bed.start("fit.yaml").wait_for("safe", 2)
    bed.crash("h2")
    assert "checkpoint-lost" in run.wait().expect(0).warnings and "what is left of ckpt" in run.err
    assert causes(run.report) == [("host-lost", "h2")]


def test_what_a_stopped_job_saves_on_its_way_out_is_kept(network):
    bed = network(2)
    source = """
        import signal
        signal.signal(signal.SIGTERM, lambda *_: write(5) or sys.exit())
        resume() or say("ready") or forever()
        """
    saving_job(bed, source)
    run = bed.start("fit.yaml").wait_for("ready", 2)
    bed.run("stop").expect(0)
    run.wait().expect(143)
    assert bed.run("fit.yaml").expect(0).out.count("from 5") == 2
