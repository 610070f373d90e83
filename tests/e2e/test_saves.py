"""`checkpoints` is never worse than a shared disk: jobs that save in all kinds of ways, and what people do."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support.namespace_bed import UID
from support.saving import STORE, events, saving_job, work_folder
from support.waiting import wait_until

SMALL = """
def put(name, text):
    os.makedirs(os.path.dirname("ckpt/" + name), exist_ok=True)
    with open("ckpt/" + name, "w") as file: file.write(str(text))
def get(name): return open("ckpt/" + name).read() if os.path.exists("ckpt/" + name) else None
def die(): tpurun.barrier(); RANK or os.kill(os.getpid(), 9); forever()
os.makedirs("ckpt", exist_ok=True)
"""


def job(bed, source, **keys):
    saving_job(bed, source, prelude=SMALL, **keys)


def everywhere(bed, text, *flags):
    run = bed.run("fit.yaml", *flags).expect(0)
    assert run.out.count(f"] {text}\n") == len(bed.hosts), run
    return run


@pytest.mark.parametrize(
    "log", ["open('ckpt/progress.txt', 'w')", "open('ckpt/metrics.json', 'a')", "sys.stdout"]
)
def test_a_file_that_stays_open_holds_no_save_back(network, log):
    bed = network(3)
    source = f"""
        if ATTEMPT: say(f"from {{get('model.pt')}}"); sys.exit()
        log = {log}
        for step in range(1, 4) if RANK == 0 else []:
            print(step, file=log, flush=True)
            put("draft", step); os.rename("ckpt/draft", "ckpt/model.pt"); await_copy("ckpt/model.pt")
        RANK or mark("saved"); forever()
        """
    job(
        bed, source, nodes="h[1-2]", spares="h3", command="mkdir -p ckpt; python3 job.py | tee ckpt/train.txt"
    )
    run = bed.start("fit.yaml")
    bed.await_file("saved")
    bed.crash("h1")
    assert run.wait().expect(0).out.count("from 3") == 2


STATES = {
    "sqlite": """
        import sqlite3; db = sqlite3.connect("ckpt/state.db"); db.execute("create table if not exists t (step)")
        def read(): return db.execute("select count(*) from t").fetchone()[0]
        def commit(step): db.execute("insert into t values (?)", [step]); db.commit()
        """,
    "mapped": """
        import mmap
        get("state") or put("state", "\\0")
        with open("ckpt/state", "r+b") as file: state = mmap.mmap(file.fileno(), 1)
        def read(): return state[0]
        def commit(step): state[0] = step
        """,
}


@pytest.mark.parametrize("state", STATES)
def test_a_job_whose_only_state_stays_open_finds_it_as_it_last_stood(network, state):
    bed = network(1)
    source = """
        first = read(); say(f"from {first}")
        for step in range(first + 1, first + 31): commit(step); time.sleep(0.02)
        ATTEMPT == 2 or os.kill(os.getpid(), 9 if ATTEMPT else 11)
        """
    job(bed, STATES[state] + source)
    assert [line.split()[-1] for line in bed.run("fit.yaml").expect(0).out.splitlines()] == ["0", "30", "60"]


@pytest.mark.parametrize("marker", [{}, {"marker": "optim.pt"}])
@pytest.mark.parametrize(
    "folder", ["''", "f'step-{step}/'", "'qwzx yvbn hgfd plmk trew'.split()[step - 1] + '/'"]
)
def test_a_kill_between_two_files_gives_the_save_before(network, folder, marker):
    bed = network(2)
    source = f"""
        def folder(step): return {folder}
        if ATTEMPT: say(f"{{get(folder(4) + 'model.pt')}} {{get(folder(4) + 'optim.pt')}} {{get(folder(4) + 'cursor.jsonl')}} {{len(glob.glob('ckpt/**/model.pt', recursive=True))}}"); sys.exit()
        for step in range(1, 6) if RANK == 0 else []:
            put("progress.json", step)
            for name in ["cursor.jsonl", "model.pt", "optim.pt"][:2 if step == 5 else 3]: put(folder(step) + name, step * 1001)
            await_copy("ckpt/" + folder(step) + name) if step < 5 else None
        die()
        """
    job(bed, source, checkpoints={"path": "ckpt", **marker})
    run = everywhere(bed, f"4004 4004 4004 {1 if folder == chr(39) * 2 else 4}")
    assert "checkpoint-torn" in run.warnings
    assert [path.read_text() for path in (work_folder(bed, "h1") / STORE).glob("aside/**/model.pt")] == [
        "5005"
    ]


def test_half_of_a_first_save_is_not_called_safe_and_stays(network):
    bed = network(2)
    job(
        bed,
        "ATTEMPT and (say(f'has {get(\"model.pt\")}') or sys.exit()); RANK or put('model.pt', 1); gate(); die()",
    )
    run = bed.start("fit.yaml").wait_for("started in")

    def status():
        return json.loads(bed.start("status", "--json").wait(clean=False).out)

    checkpoint = wait_until(lambda: status()["checkpoint"], "a copy")
    assert (checkpoint["rests_on"], checkpoint["safe"], status()["checkpoint_age"]) == ("rest", False, None)
    assert "safe" not in bed.start("status").wait(clean=False).out
    bed.write("go", "")
    assert run.wait().expect(0).out.count("has 1") == 2


@pytest.mark.parametrize(
    "save",
    [
        "put('model_rank0.pt', step)",
        "put('model_rank0.pt', step); step % 2 or put(f'epoch_{step}.pt', step)",
        "put(f's-{step}/__0_0.distcp', step); put(f's-{step}/__0.metadata', ''); put('model_rank0.pt', step)",
        "put(f's-{step}/training_args.bin', step); put('model_rank0.pt', step)",
    ],
)
def test_the_last_save_counts_whatever_it_looks_like(network, save):
    bed = network(2)
    source = f"""
        if ATTEMPT: say(f"from {{get('model_rank0.pt')}}"); sys.exit()
        for step in range(1, 5) if RANK == 0 else []: {save}
        RANK or await_copy("ckpt/model_rank0.pt")  # A file that is seen open just before a kill is in doubt.
        die()
        """
    # All four saves take a millisecond, and writes are only counted once a new folder is being watched.
    job(bed, source, setup="mkdir -p ckpt")
    assert everywhere(bed, "from 4").warnings == []


@pytest.mark.parametrize("victim", ["h1", "h2"])
def test_a_job_that_saves_every_10_ms_resumes_from_a_recent_save(network, victim):
    bed = network(3)
    source = """
        if ATTEMPT: say(f"recent {int(get('model.pt') or 0) >= 100}"); sys.exit()
        for step in range(1, 100_000) if RANK == 0 else []:
            put("draft", step); os.rename("ckpt/draft", "ckpt/model.pt"); time.sleep(0.01)
            if step == 100: before = newest_list()
            if step > 100 and newest_list() > (before[0], before[1] + 2): mark("saved")
        forever()
        """
    job(bed, source, nodes="h[1-2]", spares="h3")
    run = bed.start("fit.yaml")
    bed.await_file("saved")
    bed.crash(victim)
    assert run.wait().expect(0).out.count("recent True") == 2


def test_a_torn_folder_goes_aside_whole_and_the_others_keep_their_dates(network):
    bed = network(2)
    source = """
        if ATTEMPT: say(" ".join(sorted(os.listdir("ckpt"), key=lambda name: os.path.getmtime("ckpt/" + name)))); sys.exit()
        for step in [8, 9, 10, 11] if RANK == 0 else []:
            put(f"step-{step}/metrics.csv", step); put(f"step-{step}/debug.txt", step)
            os.utime(f"ckpt/step-{step}", (step, step))
            step == 11 or put(f"step-{step}/model.pt", step) or os.utime(f"ckpt/step-{step}", (step, step))
        die()
        """
    job(bed, source, checkpoints={"path": "ckpt", "exclude": "debug.txt"})
    everywhere(bed, "step-8 step-9 step-10")
    aside = (work_folder(bed, "h1") / STORE).glob("aside/*/step-11/*")
    assert sorted(path.name for path in aside) == ["debug.txt", "metrics.csv"]


def test_what_setup_makes_stays_after_a_torn_run(network):
    bed = network(2)
    job(bed, "resume(); save_safely(1); RANK or write(2); die()", restart=None)
    bed.run("fit.yaml").expect(137)
    job(bed, "say(f'{resume()} {os.path.isdir(\"ckpt/sub\")}')", setup="mkdir -p ckpt/sub")
    everywhere(bed, "1 True")


def small_disk(bed, host, size):
    bed.as_root(
        host,
        f"mkdir -p /home/tester/tpurun; mount -t tmpfs -o size={size},uid={UID} tmpfs /home/tester/tpurun",
    )


def test_the_store_gives_way_to_the_job(network):
    bed = network(2)
    for host in bed.hosts:
        small_disk(bed, host, "10m")
    source = """
        first = max([int(name[2:]) for name in os.listdir("ckpt")], default=0); say(f"from {first}"); tpurun.barrier()
        for step in range(first + 1, first + 6) if RANK == 0 else []:
            before = newest_list(); put(f"s-{step}", str(step % 10) * 3_000_000); await_list(before)
            step > 1 and os.remove(f"ckpt/s-{step - 1}")
        """
    job(bed, source, restart=None)
    everywhere(bed, "from 0")
    everywhere(bed, "from 5")


def test_shards_that_do_not_fit_on_one_host_stay_where_they_are(network):
    bed = network(3)
    for host in bed.hosts:
        small_disk(bed, host, "10m")
    job(bed, "say(f'own {len(get(f\"rank{RANK}\") or [])}'); put(f'rank{RANK}', str(RANK) * 4_000_000)")
    everywhere(bed, "own 0")
    run = everywhere(bed, "own 4000000")
    assert "MiB short of the other hosts' files" in run.err and "aside" not in run.err


def test_the_latest_run_wins_on_hosts_that_have_not_met(network):
    bed = network(2)
    job(bed, "say(f'from {get(\"model\")}'); tpurun.barrier(); RANK or put('model', HOST)")
    for host in ["h1", "h1", "h2"]:
        bed.run("fit.yaml", "-H", host).expect(0)
    everywhere(bed, "from h2")


@pytest.mark.parametrize("fault", ["kill", "crash"])
@pytest.mark.parametrize("edit", ["cp -p ../mine ckpt/model", "rm ckpt/*"])
def test_what_a_person_does_after_a_bad_end_is_respected(network, fault, edit):
    bed = network(2)
    source = "say(f'from {get(\"model\")}'); tpurun.barrier(); os.path.exists(f'{WORK}/go') and sys.exit()\n"
    job(
        bed,
        source + "RANK or put('model', 1) or await_copy('ckpt/model') or say('saved'); forever()",
        restart=None,
    )
    subprocess.run(
        ["sh", "-c", "mkdir tpurun; printf 77 >tpurun/mine; chmod 777 tpurun"], cwd=bed.home("h1"), check=True
    )
    run = bed.start("fit.yaml").wait_for("saved")
    run.signal(signal.SIGKILL) if fault == "kill" else bed.crash("h1")
    run.wait(clean=False)
    bed.wait_until_clean()
    if fault == "crash":
        bed.reboot("h1")
    bed.run("exec", "fit.yaml", "-H", "h1", "--", edit).expect(0)
    bed.write("go", "")
    everywhere(bed, "from 77" if "cp" in edit else "from None")


def test_another_jobs_saves_in_a_shared_folder_stay(network):
    bed = network(2, shared_home=True)
    job(bed, "resume() or save_safely(1) or say('saved') or forever()", restart=None)
    run = bed.start("fit.yaml").wait_for("saved", 2)
    bed.crash("h2")
    run.wait().expect(75)
    bed.reboot("h2")
    for rank in range(2):
        path = work_folder(bed, "h1") / f"ckpt/step-7/rank{rank}.pt"
        path.parent.mkdir(exist_ok=True)
        path.write_text("7\n" * 1000)
    job(bed, "resume()")
    assert bed.run("fit.yaml").expect(0).out.count("from 7") == 2


def test_the_loss_of_all_disks_is_named(network):
    bed = network(1)
    job(bed, "resume(); ATTEMPT or save_safely(1) or save_safely(2) or say('saved') or forever()")
    run = bed.start("fit.yaml").wait_for("saved")
    wait_until(lambda: events(run, "checkpoint"), "the news")
    bed.crash("h1")
    shutil.rmtree(bed.home("h1") / "tpurun")
    bed.reboot("h1")
    assert "checkpoint-lost" in run.wait().expect(0).warnings and "checkpoints.here" in run.err


def test_a_folder_that_is_a_shared_mount_is_not_copied_to_every_host(network):
    bed = network(3)
    (bed.work / "share").mkdir()
    (bed.work / "share").chmod(0o777)
    for host in bed.hosts:
        bed.as_root(
            host,
            f"cd /home/tester; install -d -o {UID} tpurun tpurun/fit tpurun/fit/ckpt; mount --bind {bed.work}/share tpurun/fit/ckpt",
        )
    source = """
        assert not glob.glob("ckpt/.*")
        if resume() == 0: save_safely(1); save_safely(2); RANK == 1 or write(3); die()
        """
    job(bed, source)
    assert bed.run("fit.yaml").expect(0).out.count("attempt 1 from 2") == 3
    assert [host for host in bed.hosts if any((work_folder(bed, host) / STORE).glob("contents/*"))] == ["h1"]


def test_resuming_another_recipe_warns_and_fresh_sets_it_aside(network):
    bed = network(2)
    job(
        bed,
        "say(f'from {get(\"model\")}'); tpurun.barrier(); RANK or get('model') or put('model', os.environ['LR'])",
    )
    first = everywhere(bed, "from None", "-e", "LR=3").directory.name
    assert everywhere(bed, "from 3", "-e", "LR=3").warnings == []
    run = everywhere(bed, "from 3", "-e", "LR=5")
    assert run.warnings == ["checkpoint-resumed"] and all(
        word in run.err for word in [first, "$LR", "--fresh"]
    )
    everywhere(bed, "from None", "-e", "LR=5", "--fresh")
    assert everywhere(bed, "from 5", "-e", "LR=5").warnings == []
    assert [path.read_text() for path in (work_folder(bed, "h1") / STORE).glob("aside/*/model")] == ["3"]
    assert "freed 2 B that was set aside" in bed.run("clean", "fit.yaml").expect(0).out
    everywhere(bed, "from 5", "-e", "LR=5")


def test_clean_frees_the_copies_of_a_folder_that_has_been_removed(network):
    bed = network(2)
    job(bed, "resume(); RANK or put('model', 'w' * 2048)", checkpoints={"path": "ckpt", "here": True})
    bed.run("fit.yaml").expect(0)
    assert "--checkpoints frees them" in bed.run("clean", "fit.yaml").expect(0).out
    bed.run("exec", "fit.yaml", "--", "rm -rf ckpt").expect(0)
    assert "KiB in the copies of ckpt" in bed.run("clean", "fit.yaml").expect(0).out
    assert not [
        *bed.root.glob("h*/home/tester/tpurun/fit/.tpurun/*/ckpt/contents/*"),
        *bed.work.glob(".state/*/checkpoints.1/*"),
    ]


@pytest.mark.parametrize("helps", [True, False])
def test_the_checkpoint_before_is_tried_once_and_the_newer_put_back(network, helps):
    bed = network(2)
    source = f"""
        say = lambda text, say=say: say(text[10:])  # So that the failures read alike.
        step = resume()
        if step == 0: save_safely(1); save_safely(2); die()
        if RANK == 0 and (step == 2 or not {helps}): os._exit(3)
        tpurun.barrier()
        """
    job(bed, source, restart=9)
    run = bed.run("fit.yaml").expect(0 if helps else 3)
    assert [line[-1] for line in run.out.splitlines() if line.startswith("[0")] == list("0221")
    assert "the checkpoint before is tried" in run.err
    assert (work_folder(bed, "h2") / "ckpt/step-2/rank0.pt").exists() == (not helps)


def test_a_failed_restart_without_the_key_names_it(network):
    assert "`checkpoints`" in network(2).job("exit 3", restart=1).expect(3).cause["hint"]


def test_a_store_of_format_2_opens_whole(network):
    """ef5b793 has saved steps 1 and 2 on two hosts, and rank 0 alone has written step 3 and a log."""
    bed = network(2)
    subprocess.run(
        ["tar", "xf", Path(__file__).with_name("format2") / "checkpoints.tar.gz", "-C", bed.root], check=True
    )
    subprocess.run(["chown", "-R", f"{UID}:{UID}", bed.home("h1"), bed.home("h2")], check=True)
    job(bed, "say(f'{resume()} {get(\"train.log\").strip()}')")
    everywhere(bed, "2 a log")
    assert list((work_folder(bed, "h1") / STORE).glob("aside/*/step-3/rank0.pt"))


@pytest.mark.parametrize(("draft", "attempts"), [("ckpt/draft", 2), ("ckpt/last.pt", 3)])
def test_a_save_that_shrinks_for_good_is_taken(network, draft, attempts):
    bed = network(1)
    source = f"""
        os.makedirs("ckpt", exist_ok=True)
        first = int(open("ckpt/last.pt").read(1)) if os.path.exists("ckpt/last.pt") else 0
        for step in range(first + 1, 4):
            with open({draft!r}, "w") as file: file.write(str(step) * (300_000 if step < 3 else 30_000))
            os.replace({draft!r}, "ckpt/last.pt")
            await_copy("ckpt/last.pt") if step < 3 else sys.exit(3)
    """
    saving_job(bed, source, restart={"max": 2, "exit_codes": [3]})
    assert bed.run("fit.yaml").expect(0).report["attempts"] == attempts
