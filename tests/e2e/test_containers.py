"""Workers in real, rootless Podman containers."""

import signal

import pytest

from support.devices import add_devices
from support.namespace_bed import UID
from support.podman import IMAGE, Podman
from support.programs import python
from support.waiting import wait_until


@pytest.fixture
def podman(network):
    return Podman(network(2))


def test_a_job_in_containers_has_all_that_a_plain_one_has(network):
    bed = network(2)
    add_devices(bed, "h2", ["accel0"])
    podman = Podman(bed)
    python(
        bed,
        """
        import array, getpass, shutil, socket, tpurun
        assert os.path.exists("/etc/in-the-image") and os.environ["FROM_IMAGE"] == "yes"
        assert os.path.exists("/tmp/set-up") and not os.path.exists(os.path.expanduser("~/.ssh"))
        assert shutil.disk_usage("/dev/shm").total > 2**29
        os.makedirs(os.path.expanduser("~/.cache/models"))
        total = array.array("f", [RANK + 1])
        tpurun.all_reduce(total)
        say(f"{socket.gethostname()} {total[0]} {os.environ['TEXT']} {os.path.exists('/dev/accel0')}")
        save(f"model-{RANK}.bin")
        """,
        "code/job.py",
    )
    (bed.work / "code").chmod(0o777)
    run = bed.job(
        "python3 job.py",
        container=podman.spec(),
        sync="code",
        workdir='~/a "b", c:d',
        setup="touch /tmp/set-up",
        env={"TEXT": "a b'c"},
        outputs=["model-*.bin"],
    ).expect(0)
    assert run.lines == ["[0 h1] h1 3.0 a b'c False", "[1 h2] h2 3.0 a b'c True"]
    assert f"pulling {IMAGE} on 1 host (h2: " in run.err
    assert (bed.home("h2") / 'a "b", c:d/model-1.bin').stat().st_uid == UID
    assert (bed.work / "code/model-1.bin").read_text() == "weights"
    assert podman.containers() == []


def test_a_crashed_rank_is_named_and_a_stall_shows_stacks(podman):
    bed = podman.bed
    command = python(bed, "import ctypes\nctypes.string_at(0) if RANK == 1 else forever()")
    run = bed.job(command, container=podman.spec()).expect(139)
    assert (run.cause["rank"], run.cause["host"]) == (1, "h2")
    assert podman.containers() == []

    run = bed.job(python(bed, "forever()"), container=podman.spec(), timeouts={"stall": "8s"}).expect(124)
    assert "forever" in run.err and "unseen-work" not in run.warnings
    assert podman.containers() == []


def test_the_container_goes_after_an_interrupt_a_killed_agent_and_a_killed_tpurun(podman):
    bed = podman.bed

    def start():
        return bed.start_job("setsid sleep 1000 & echo up; sleep 1000", container=podman.spec()).wait_for(
            "] up", 2
        )

    start().signal(signal.SIGINT).wait().expect(130)
    assert podman.containers() == []

    run = start()
    bed.agent("h2").kill()
    assert run.wait().expect(75).cause["host"] == "h2"
    assert podman.containers() == []

    start().signal(signal.SIGKILL).wait(clean=False)
    bed.wait_until_clean()
    assert podman.containers() == []


def test_a_lost_link_is_redialled_into_the_container_and_a_job_can_be_detached(podman):
    bed = podman.bed
    command = "echo up; until [ -e go ]; do sleep 0.1; done; exit $((TPURUN_RANK * 3))"
    run = bed.start_job(command, container=podman.spec()).wait_for("] up", 2)
    bed.drop_connections("h2")
    run.wait_for("h2 is back")
    bed.write("go", "")
    run.wait(clean=False).expect(3)
    bed.wait_until_clean()

    (bed.work / "go").unlink()
    bed.start("fit.yaml", "-d").wait(clean=False).expect(0)
    attached = bed.start("attach").wait_for("] up", 2)
    bed.write("go", "")
    attached.wait(clean=False).expect(3)
    bed.wait_until_clean()
    wait_until(lambda: podman.containers() == [], "the containers to go")


def test_a_tpurun_that_wakes_up_leaves_the_containers_of_its_detached_job_alone(podman):
    bed = podman.bed
    command = "echo up; until [ -e go ]; do sleep 0.1; done"
    run = bed.start_job(command, container=podman.spec(), on_disconnect="continue", timeouts={"host": "4s"})
    run.wait_for("] up", 2).signal(signal.SIGSTOP)
    wait_until(lambda: any(bed.home("h1").glob(".cache/tpurun/spool/*/events.jsonl")), "the stand-in")
    run.signal(signal.SIGCONT).wait_for("goes on detached")
    bed.write("go", "")
    run.wait(clean=False).expect(0)
    bed.wait_until_clean()


def test_outputs_are_fetched_from_where_the_container_has_them(podman):
    bed = podman.bed
    spec = podman.spec("--volume", "/tmp:/elsewhere")
    bed.job(
        "echo $TPURUN_RANK >out-$TPURUN_RANK", container=spec, workdir="/elsewhere", outputs=["out-*"]
    ).expect(0)
    assert (bed.work / "out-1").read_text() == "1\n"


def test_what_the_engine_refuses_is_said_for_every_host(podman):
    bed = podman.bed
    run = bed.job("true", container={**podman.spec(), "image": "h1:5000/typo"}).expect(125)
    assert "h1, h2: podman cannot pull h1:5000/typo" in run.cause["message"]
    run = bed.job("true", container=podman.spec("--no-such-flag")).expect(125)
    assert "unknown flag: --no-such-flag" in run.cause["message"]
    assert podman.containers() == []


def test_exec_and_check_look_inside_the_container(podman):
    bed = podman.bed
    bed.write_spec("true", container=podman.spec(), activate="test -e /etc/in-the-image")
    assert bed.run("exec", "fit.yaml", "--", "echo $FROM_IMAGE").expect(0).out == "== h1, h2 ==\nyes\n"
    bed.run("check", "fit.yaml").expect(0)
    assert podman.containers() == []
