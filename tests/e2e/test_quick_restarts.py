"""What a restart does not wait for or do again: a lost host's workers, `setup`, `sync`, shards and compiling."""

import itertools
import re
import signal
from pathlib import Path

import pytest

from support.saving import causes, events, saving_job, work_folder
from support.tools import path_with
from support.waiting import wait_until

# Each rank notes the time for as long as it runs, and would save on SIGTERM.
TICKING = """
import signal
signal.signal(signal.SIGTERM, lambda *_: mark(f"woke-{HOST}") or sys.exit(1))
ticks = open(f"{WORK}/ticks-{ATTEMPT}-{HOST}", "w", buffering=1)
say(f"began {ATTEMPT}")
while not os.path.exists(f"{WORK}/enough"): ticks.write(f"{time.monotonic()}\\n"); time.sleep(0.01)
"""


def ticks(bed, attempt, host):
    path = bed.work / f"ticks-{attempt}-{host}"
    return [float(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def is_frozen(bed, host):
    return any(each.status("State").startswith("T") for each in bed.processes("python3", host))


@pytest.mark.parametrize("flags", [(), ("-d",)])
@pytest.mark.parametrize("victim", ["h1", "h2"])
def test_a_host_that_is_cut_off_has_frozen_when_it_is_called_lost(network, flags, victim):
    bed = network(4)
    timeouts = {"host": "3s", "connect": "3s", "kill": "10m"}
    saving_job(bed, TICKING, nodes="h[1-3]", spares="h4", timeouts=timeouts)
    run = bed.start("fit.yaml", *flags)
    if flags:
        run.wait(clean=False).expect(0)
    wait_until(lambda: all(len(ticks(bed, 0, host)) > 100 for host in bed.hosts[:3]), "training")
    bed.cut(victim)
    # Nobody could have waited for `timeouts.kill`.
    wait_until(lambda: ticks(bed, 1, "h4"), "the next attempt")
    bed.heal(victim)
    wait_until(lambda: not bed.processes("python3", victim), "the end of its worker")
    bed.write("enough", "")
    (bed.start("attach") if flags else run).wait(clean=not flags).expect(0)
    assert causes(run.report) == [("host-lost", victim)]
    assert ticks(bed, 0, victim)[-1] < ticks(bed, 1, "h4")[0] and not (bed.work / f"woke-{victim}").exists()
    (lost,) = run.report["time"]["lost"]
    assert lost["noticing"] > 3 and lost["seconds"] == pytest.approx(
        sum(lost[part] for part in ("redone", "noticing", "restoring", "starting")), abs=0.01
    )


def test_a_frozen_host_that_was_not_lost_is_thawed(network):
    bed = network(2)
    saving_job(bed, TICKING, nodes="h1", spares="h2", timeouts={"host": "8s"})
    run = bed.start("fit.yaml").wait_for("began 0")
    # While its agent is held up, its keeper freezes the worker by itself. tpurun is held up too, and so counts
    # none of that as silence.
    agent = bed.agent("h1")
    run.signal(signal.SIGSTOP)
    agent.kill(signal.SIGSTOP)
    wait_until(lambda: is_frozen(bed, "h1"), "the freeze")
    run.signal(signal.SIGCONT)
    agent.kill(signal.SIGCONT)
    before = len(ticks(bed, 0, "h1"))
    wait_until(lambda: len(ticks(bed, 0, "h1")) > before + 10, "the thaw")
    bed.write("enough", "")
    assert run.wait().expect(0).report["attempts"] == 1


def test_a_host_that_no_other_could_replace_is_never_frozen(network):
    bed = network(1)
    saving_job(bed, TICKING, restart={"max": 1, "wait": "1s"})
    run = bed.start("fit.yaml").wait_for("began 0")
    bed.cut("h1")
    bed.await_file("woke-h1")
    run.wait(clean=False)
    assert max(b - a for a, b in itertools.pairwise(ticks(bed, 0, "h1"))) < 3


@pytest.mark.parametrize("keys", [{}, {"hooks": {"before_attempt": "true"}}], ids=["one agent", "new agents"])
@pytest.mark.parametrize("flags", [(), ("-d",)])
def test_setup_is_not_repeated(network, flags, keys):
    bed = network(2)
    saving_job(bed, "sys.exit(3 + ATTEMPT if ATTEMPT < 2 else 0)", setup="mkdir clone", **keys)
    run = bed.start("fit.yaml", *flags).wait(clean=not flags).expect(0)
    assert not flags or bed.run("attach").expect(0)
    assert run.report["attempts"] == 3


def test_setup_is_repeated_after_a_reboot_and_for_other_code(network):
    bed = network(2)
    source = "say(f'began {ATTEMPT}'); ATTEMPT == 2 or gate(f'go-{ATTEMPT}') or sys.exit(3)"
    saving_job(
        bed,
        source,
        setup=f"echo $TPURUN_ATTEMPT >>{bed.work}/$TEST_HOST",
        sync={"from": "code", "refresh": True},
    )
    run = bed.start("fit.yaml").wait_for("began 0", 2)
    bed.crash("h2")
    bed.reboot("h2")
    run.wait_for("began 1", 2)
    bed.write("code/more.py", "")
    bed.write("go-1", "")
    run.wait().expect(0)
    assert [(bed.work / host).read_text().split() for host in bed.hosts] == [["0", "2"], ["0", "1", "2"]]


SHARDS = """
import pathlib
def shard(rank): return bytes([rank + 1]) * (3 << 20)
if ATTEMPT == 0:
    os.makedirs("ckpt", exist_ok=True)
    pathlib.Path(f"ckpt/note{RANK}.txt").write_text("note")
    pathlib.Path(f"ckpt/shard{RANK}.bin").write_bytes(shard(RANK))
    await_copy(f"ckpt/shard{RANK}.bin"); tpurun.barrier(); say("safe"); forever()
"""


def test_under_own_a_host_gets_another_shard_when_a_python_opens_it(network):
    bed = network(4)
    source = """
        import subprocess
        def is_here(rank): return subprocess.run(["cat", f"ckpt/shard{rank}.bin"], capture_output=True).stdout == shard(rank)
        assert len(os.listdir("ckpt")) == 6 and [is_here(rank) for rank in range(3)] == [rank == RANK for rank in range(3)]
        assert subprocess.check_output("cat ckpt/note*", shell=True) == b"note" * 3
        other = (RANK + 1) % 3
        read = [lambda: open(f"ckpt/shard{other}.bin", "rb").read(), pathlib.Path(f"ckpt/shard{other}.bin").read_bytes,
                lambda: os.path.getsize(f"ckpt/shard{other}.bin") * bytes([other + 1])][RANK]
        assert read() == shard(other) and is_here(other) and not is_here((RANK + 2) % 3)
        assert not os.path.exists("ckpt/shard9.bin")
        tpurun.barrier()
        if ATTEMPT == 1: sys.exit(3)
        """
    saving_job(
        bed, source, SHARDS, nodes="h[1-3]", spares="h4", checkpoints={"path": "ckpt", "restore": "own"}
    )
    run = bed.start("fit.yaml").wait_for("safe", 3)
    bed.crash("h2")
    assert causes(run.wait().expect(0).report)[0] == ("host-lost", "h2") and run.report["attempts"] == 3
    assert run.warnings == []


def resume_from_shards(bed, source, restart):
    """The first attempt saves a shard for each rank and fails. The later ones run `source`, under `own`."""
    prelude = SHARDS.replace('say("safe"); forever()', "sys.exit(3)")
    saving_job(bed, source, prelude, restart=restart, checkpoints={"path": "ckpt", "restore": "own"})
    return bed.run("fit.yaml")


def test_under_own_an_absent_file_is_listed_copied_and_saved_over_like_any_other(network):
    bed = network(4)
    source = """
        if RANK == 0:
            assert sum(entry.stat().st_size for entry in os.scandir("ckpt") if entry.is_file() and "1.bin" in entry.name) == 3 << 20
            for _ in range(2): shutil.copy("ckpt/shard1.bin", "export"); shutil.copy2("ckpt/shard1.bin", "export")
            for rank, mode in [(1, "wb"), (2, "wb"), (3, "ab")]:
                with open(f"ckpt/shard{rank}.bin", mode) as file: file.write(b"new")
                assert not os.path.islink(file.name) and open(file.name, "rb").read() == shard(rank) * (mode == "ab") + b"new"
        """
    resume_from_shards(bed, source, restart=1).expect(0)


def test_under_own_a_renamed_link_does_not_hide_the_file(network):
    bed = network(2)
    source = """
        if ATTEMPT == 1:
            for rank in range(2): os.rename(f"ckpt/shard{rank}.bin", f"ckpt/older{rank}.bin")
            tpurun.barrier(); pathlib.Path(f"ckpt/note{RANK}.txt").write_text("next")
            pathlib.Path(f"ckpt/shard{RANK}.bin").write_bytes(shard(RANK + 5))
            await_copy(f"ckpt/shard{RANK}.bin"); tpurun.barrier(); sys.exit(4)
        assert all(open(f"ckpt/older{rank}.bin", "rb").read() == shard(rank) for rank in range(2))
        """
    resume_from_shards(bed, source, restart=2).expect(0)


def test_under_own_a_large_file_that_passes_for_a_log_is_absent_too(network):
    bed = network(3)
    source = """
        import pathlib
        name = f"ckpt/shard{RANK}.bin"
        if ATTEMPT == 0:
            os.makedirs("ckpt", exist_ok=True)
            slow = open(name, "ab"); slow.write(bytes([RANK]) * (3 << 20)); slow.flush()
            tpurun.barrier(); open("ckpt/DONE", "w").close()
            await_copy(name); tpurun.barrier(); sys.exit(3)
        assert [os.path.islink(f"ckpt/shard{rank}.bin") for rank in range(3)] == [rank != RANK for rank in range(3)]
        assert all(pathlib.Path(f"ckpt/shard{rank}.bin").read_bytes() == bytes([rank]) * (3 << 20) for rank in range(3))
        """
    saving_job(bed, source, restart=1, checkpoints={"path": "ckpt", "restore": "own", "marker": "DONE"})
    bed.run("fit.yaml").expect(0)


def test_a_spare_gets_the_checkpoint_while_a_host_is_silent(network):
    bed = network(3)
    saving_job(bed, "", SHARDS, nodes="h[1-2]", spares="h3", timeouts={"host": "24s"})
    run = bed.start("fit.yaml").wait_for("safe", 2)
    bed.cut("h2")
    contents = work_folder(bed, "h3") / ".tpurun/checkpoints.1/ckpt/contents"
    wait_until(lambda: len(list(contents.glob(f"*-{3 << 20}"))) == 2, "both shards")
    bed.heal("h2")
    run.wait_for("h2 is back")
    assert run.signal(signal.SIGINT).wait().expect(130).report["attempts"] == 1


def caches(bed, host):
    root = bed.home(host) / ".cache/tpurun/compiled/fit.cache/files"
    return {str(path.relative_to(root)): path.read_text() for path in root.rglob("*") if path.is_file()}


def test_all_hosts_start_with_the_same_compile_caches(network):
    bed = network(3)
    write = "mkdir -p $TRITON_CACHE_DIR/$RANK; cd $TRITON_CACHE_DIR; echo $RANK | tee $RANK/kernel >both; touch x.lock"
    write += "; touch -d @1000.$RANK both"
    bed.job(write, nodes="h[2-3]").expect(0)
    run = bed.job("cd $TRITON_CACHE_DIR; echo $(cat */kernel both)").expect(0)
    assert re.findall(r"\] (.*)", run.out) == ["0 1 0"] * 3
    assert caches(bed, "h1") == {"triton/0/kernel": "0\n", "triton/1/kernel": "1\n", "triton/both": "0\n"}


def test_hosts_that_cannot_be_made_alike_do_without_the_caches(network):
    bed = network(2)
    bed.job("mkdir -p $TRITON_CACHE_DIR; touch $TRITON_CACHE_DIR/kernel", nodes="h2").expect(0)
    bed.filter("h2", "tcp dport 20000-28999 reject with tcp reset")
    run = bed.job("echo at=$TRITON_CACHE_DIR$JAX_COMPILATION_CACHE_DIR.").expect(0)
    assert run.out.count("at=.") == 2 and "does without" in run.err


def test_the_users_own_cache_settings_win(network):
    bed = network(1)
    show = "echo $JAX_COMPILATION_CACHE_DIR,$TORCHINDUCTOR_CACHE_DIR,$TRITON_CACHE_DIR."
    assert (
        "a,b,." in bed.job(show, env={"JAX_COMPILATION_CACHE_DIR": "a", "TORCHINDUCTOR_CACHE_DIR": "b"}).out
    )


def test_the_caches_are_bounded_and_the_longest_unused_goes_first(network):
    bed = network(1)
    inside = Path(bed.home_as_seen("h1"), ".cache/tpurun/compiled")

    def fill(name, size):
        write = f"mkdir -p $TRITON_CACHE_DIR; cd $TRITON_CACHE_DIR; ls; truncate -s {size} kernel"
        return bed.job(write, name=name).expect(0).out

    bed.job("true").expect(0)
    bed.as_root("h1", f"mkdir -p {inside}; mount -t tmpfs -o size=1g,mode=777 tmpfs {inside}")
    assert [fill("huge", "200M"), fill("huge", "0")] == ["", ""]
    for name in ["old", "new", "last"]:
        fill(name, "40M")
    bed.job(f"while [ -e {inside}/old.cache ]; do sleep 0.02; done").expect(0)
    assert "kernel" in fill("new", "0")


COMPILING = """
import jax, jax.numpy as jnp
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
misses = []
jax.monitoring.register_event_listener(lambda event, **_: misses.append(1) if event.endswith("cache_misses") else None)
jax.jit(lambda x: jnp.tanh(x @ x).sum())(jnp.ones((8, 8))).block_until_ready()
say(f"attempt {ATTEMPT} compiled {len(misses)}")
ATTEMPT or forever()
"""


def test_jax_compiles_nothing_again_on_a_spare(network):
    bed = network(2)
    saving_job(bed, COMPILING, nodes="h1", spares="h2", checkpoints=None, env={"PATH": path_with("jax")})
    run = bed.start("fit.yaml").wait_for("attempt 0 compiled")
    copies = bed.home("h2") / ".cache/tpurun/compiled/fit.cache/incoming/jax"
    written = bed.home("h1") / ".cache/tpurun/compiled/fit.cache/files/jax"
    wait_until(lambda: len(list(copies.glob("*"))) == len(list(written.glob("*-cache"))), "the copies")
    bed.crash("h1")
    assert "attempt 1 compiled 0" in run.wait().expect(0).out and "attempt 0 compiled 0" not in run.out
    assert events(run, "warning") == []
