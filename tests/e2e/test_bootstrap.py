"""Putting the agent on hosts that are not tidy."""

import shutil

import pytest

from support.tools import skip

START_UP_FILES = {"bash": ".bashrc", "zsh": ".zshenv", "fish": ".config/fish/config.fish", "tcsh": ".tcshrc"}


def agents_in(home):
    return sorted(
        path.name
        for path in home.glob(".cache/tpurun/*/*")
        if path.is_file() and path.parent.name != "compiled"
    )


@pytest.mark.parametrize("shell", START_UP_FILES)
def test_any_login_shell_may_print_while_it_starts(network, shell):
    bed = network(1, shell=shutil.which(shell) or skip(f"needs {shell}"))
    start_up = bed.home("h1") / START_UP_FILES[shell]
    start_up.parent.mkdir(parents=True, exist_ok=True)
    start_up.write_text("echo Welcome\nprintf 'and no line end'\ntouch started-up\n")
    for _cold_then_warm in range(2):
        assert bed.job("echo 'it works!'").expect(0).out == "[0 h1] it works!\n"
    assert (bed.home("h1") / "started-up").exists()


def test_the_agent_is_uploaded_once(cluster):
    bed = cluster(1)
    bed.job("true").expect(0)
    (agent,) = bed.home("h1").glob(".cache/tpurun/*/tpurun-agent")
    before = agent.stat()
    bed.job("true").expect(0)
    assert (agent.stat().st_ino, agent.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def shape_uplink(bed, rate):
    bed.as_root("h0", f"tc qdisc add dev eth0 root tbf rate {rate} burst 16kb latency 400ms")


@pytest.mark.parametrize("transport", ["auto", "openssh"])
def test_an_upload_that_moves_is_no_timeout(network, transport):
    bed = network(3)
    shape_uplink(bed, "3mbit")
    run = bed.job("echo up", transport=transport, timeouts={"connect": "6s"}).expect(0)
    assert len(run.lines) == 3 and "uploading the agent to" in run.err


def test_an_upload_that_is_cut_is_named_and_leaves_nothing(network):
    bed = network(1)
    shape_uplink(bed, "1mbit")
    run = bed.start_job("true", timeouts={"connect": "5s"}).wait_for("uploading the agent to")
    bed.cut("h1")
    assert "the upload of the agent stopped moving" in run.wait(clean=False).expect(125).err
    assert agents_in(bed.home("h1")) == []


def test_hosts_that_share_a_home_upload_at_the_same_time(network):
    bed = network(6, shared_home=True)
    assert len(bed.job("echo up").expect(0).lines) == 6
    assert agents_in(bed.home("h1")) == ["tpurun-agent"]


@pytest.mark.parametrize("home", ["ro", "noexec", "size=64k"])
def test_an_unusable_home_and_a_noexec_tmp_leave_other_places(network, home):
    bed = network(1)
    bed.as_root(
        "h1", f"mkdir /home/tester/.cache; mount -t tmpfs -o {home},uid=4242 none /home/tester/.cache"
    )
    bed.as_root("h1", "mount -o remount,noexec /tmp; mount -o remount,noexec /var/tmp")
    assert bed.job("echo up").expect(0).lines == ["[0 h1] up"]
    assert "tpurun-agent" in bed.as_root("h1", "find /dev/shm")
    bed.as_root("h1", "mount -o remount,noexec /dev/shm")
    run = bed.job("true").expect(125)
    assert "no folder there can hold and run the agent" in run.err


def test_a_disk_with_room_for_the_agent_but_not_its_tools_is_named(network):
    bed = network(1)
    cache = "/home/tester/.cache"
    bed.as_root("h1", f"mkdir {cache}; mount -t tmpfs -o size=256m,uid=4242 none {cache}")
    assert bed.job("tpurun-ctl barrier").expect(0).warnings == []
    bed.as_root("h1", f"rm -r {cache}/tpurun/*/python; cat /dev/zero >{cache}/full 2>/dev/null || true")
    run = bed.job(["/usr/bin/python3", "-c", "import tpurun; tpurun.barrier()"]).expect(1)
    assert run.warnings == ["no-room"] and f"No space left on device in {cache}/tpurun" in run.err
    bed.as_root("h1", f"rm {cache}/full")
    assert bed.job(["/usr/bin/python3", "-c", "import tpurun; tpurun.barrier()"]).expect(0).warnings == []


def test_a_host_of_another_architecture_is_named(here):
    here.write("bin/uname", "#!/bin/sh\necho Linux riscv64\n", 0o755)
    run = here.job("true", nodes=["far"], transport=["env", f"PATH={here.work}/bin:/usr/bin:/bin"]).expect(
        125
    )
    assert "far: it runs Linux riscv64" in run.err


@pytest.mark.parametrize(
    ("bashrc", "words"),
    [
        ("echo Account expired; exit 1", "Account expired"),
        ("cat >/dev/null", "timed out waiting for the shell"),
    ],
)
def test_a_start_up_file_that_exits_or_hangs_is_blamed(network, bashrc, words):
    bed = network(1)
    (bed.home("h1") / ".bashrc").write_text(bashrc + "\n")
    assert words in bed.start_job("true", timeouts={"connect": "3s"}).wait(clean=False).expect(125).err
    bed.wait_until_clean()
