"""Which device the workers are really on, who else holds it, and `tpurun clean`."""

import signal
import subprocess

from support.devices import add_devices, add_iommu_groups
from support.programs import python
from support.tools import path_with
from support.waiting import wait_until

HOLD = "import fcntl, time; lock = open('/tmp/libtpu_lockfile', 'w'); fcntl.lockf(lock, fcntl.LOCK_EX); chip = open('/dev/accel0'); open('/tmp/held', 'w'); time.sleep(1000)"


def devices(run):
    return [rank["device"] for rank in run.report["ranks"]]


def hold_chip(bed, host, prefix):
    """Starts a process that is nobody's job, and gives its pid on that host."""
    script = f"""{prefix} /usr/bin/python3 -c "{HOLD}" >/dev/null 2>&1 & echo $!; until [ -e /tmp/held ]; do sleep 0.02; done"""
    return int(bed.as_root(host, script))


def is_running(bed, host, pid):
    return bed.as_root(host, f"grep -qs 'State:.[^Z]' /proc/{pid}/status && echo yes || true") == "yes\n"


def test_all_workers_on_tpu_is_said_once(network):
    bed = network(2)
    add_devices(bed, "h1")
    add_devices(bed, "h2", ["vfio/vfio", "vfio/1", "vfio/2", "vfio/3", "vfio/4"])
    google = "0x1ae0"
    add_iommu_groups(
        bed,
        "h2",
        {1: ("0:0:4.0", google), 2: ("0:0:4.1", google), 3: ("0:0:5.0", google), 4: ("0:0:6.0", "0x8086")},
    )
    command = python(
        bed,
        """
        chip = open(f"/dev/accel{RANK}" if RANK < 4 else f"/dev/vfio/{RANK - 2}")
        say("INFO: Unable to initialize backend 'rocm' " + os.environ["JAX_PLATFORMS"] + os.environ["PJRT_DEVICE"])
        wait_for("go")
        """,
    )
    run = bed.start_job(command, procs_per_node="chips", require={"device": "tpu"}).wait_for(
        "all 6 workers are on TPU"
    )
    run.wait_for("is harmless")
    bed.write("go", "")
    assert devices(run.wait().expect(0)) == ["tpu"] * 6
    assert run.out.count("tpu,cpuTPU") == 6 and run.warnings == ["tpu-topology"]
    assert run.err.count("workers are on TPU") == run.err.count("is harmless") == 1


def test_a_gpu_that_is_only_held_briefly_is_seen(network):
    bed = network(1)
    add_devices(bed, "h1", ["nvidiactl", *(f"nvidia{i}" for i in range(4))])
    run = bed.job("sleep 0.3 </dev/nvidia2", require={"device": "gpu"}).expect(0)
    assert devices(run) == ["gpu"] and run.warnings == ["accelerators-idle"]
    assert "h1 has 4 GPUs, but the workers there use only 1" in run.err
    assert bed.job("sleep 0.3 </dev/nvidia2", env={"CUDA_VISIBLE_DEVICES": "2"}).expect(0).warnings == []


def test_computing_beside_an_accelerator_draws_a_warning(network):
    bed = network(2)
    for host in bed.hosts:
        add_devices(bed, host)
    command = python(bed, "say(\"Unable to initialize backend 'tpu'\"); work(1); wait_for('go')")
    run = bed.start_job(command, finish={"linger": "200ms"}).wait_for(
        "but the workers there compute ON THE CPU"
    )
    bed.write("go", "")
    assert devices(run.wait().expect(0)) == ["cpu", "cpu"] and "harmless" not in run.err
    assert bed.job(command, require={"device": "cpu"}).expect(0).warnings == []
    assert bed.job("true").expect(0).warnings == []


def test_real_jax_does_not_fall_back_unnoticed(network):
    bed = network(1)
    add_devices(bed, "h1")
    command = python(bed, "import jax; say(jax.default_backend()); wait_for('go')")
    run = bed.start_job(command, env={"PATH": path_with("jax")}).wait_for(
        "h1 has 4 TPU chips, but the workers there compute ON THE CPU"
    )
    bed.write("go", "")
    run.wait().expect(0)
    run = bed.job(command, env={"PATH": path_with("jax")}, require={"device": "tpu"}).expect(1)
    assert "Unable to initialize backend 'tpu'" in run.cause["message"] and "harmless" not in run.err


def test_require_device(network):
    bed = network(2)
    add_devices(bed, "h1")
    run = bed.job("touch started", require={"device": "tpu"}).expect(125)
    assert (run.cause["kind"], run.cause["host"]) == ("no-device", "h2") and not (
        bed.work / "started"
    ).exists()
    add_devices(bed, "h2")
    run = bed.job("[ $TPURUN_RANK = 1 ] || sleep 0.3 </dev/accel0", require={"device": "tpu"}).expect(1)
    assert (run.cause["kind"], run.cause["rank"], devices(run)) == ("device-unused", 1, ["tpu", "cpu"])


def test_a_held_chip_is_named_and_freed(network):
    bed = network(2)
    for host in bed.hosts:
        add_devices(bed, host)
    own = hold_chip(bed, "h1", "setpriv --reuid=4242 --regid=4242 --clear-groups")
    roots = hold_chip(bed, "h2", "")
    run = bed.job("true", require={"device": "tpu"}).expect(125)
    assert f"h1: the TPU is held by pid {own} of tester (/usr/bin/python3 -c import fcntl" in run.err
    assert (
        f"h2: the TPU is held by pid {roots} of root (/usr/bin/python3" in run.err
        and "tpurun clean --devices" in run.err
    )
    assert bed.job("true").expect(0).warnings == ["device-held"]

    assert "nothing of yours" in bed.run("clean", "fit.yaml").expect(0).out
    run = bed.run("clean", "fit.yaml", "--devices").expect(1)
    assert f"pid {own} of tester" in run.out and "--yes" in run.err and is_running(bed, "h1", own)
    run = bed.start("clean", "fit.yaml", "--devices", stdin=subprocess.PIPE).wait_for("[y/N]")
    run.process.stdin.write(b"y\n")
    run.process.stdin.close()
    assert f"h1: ended pid {own}" in run.wait().expect(0).out
    assert not is_running(bed, "h1", own) and is_running(bed, "h2", roots)
    assert "libtpu_lockfile" not in bed.as_root("h1", "ls /tmp")

    bed.as_root("h2", f"kill {roots}")
    wait_until(lambda: not is_running(bed, "h2", roots), "root's process to end")
    assert "root has left the lock /tmp/libtpu_lockfile" in bed.job("true").expect(0).err
    assert "it belongs to root" in bed.run("clean", "fit.yaml", "--devices", "--yes").expect(0).out
    assert "libtpu_lockfile" in bed.as_root("h2", "ls /tmp")


def test_clean_ends_what_a_dead_run_left_and_nothing_else(network):
    bed = network(1)
    dead = bed.start_job("trap '' TERM; sleep 1000 & wait", timeouts={"kill": "200ms"})
    # One that is still being loaded may be in disk wait, and tpurun does not look into those.
    wait_until(lambda: [p.status("State") for p in bed.processes("sleep")] == ["S"], "the sleep")
    guards = [*bed.processes("rank-keeper"), bed.agent("h1")]
    for number in [signal.SIGSTOP, signal.SIGKILL]:
        for process in guards:
            process.kill(number)
    dead.wait(clean=False).expect(75)
    live = bed.start("-H", "h1", "--", "echo up; until [ -e go ]; do sleep 0.05; done").wait_for("up")
    assert "a run that died has left" in bed.run("check", "fit.yaml").out
    run = bed.run("clean", "fit.yaml").expect(0)
    assert run.out.count("h1: ended") == 1 and "(sleep 1000)" in run.out
    bed.write("go", "")
    live.wait().expect(0)
