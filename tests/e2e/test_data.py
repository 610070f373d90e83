"""`data`, and `setup.when_changed`."""

import os
import shutil

import pytest

from support.saving import TIMEOUTS, work_folder

MEBIBYTE = 1 << 20
DATA = [{"from": "code/set", "to": "in/data"}]


def job(bed, command="cat in/data/deep/a", **keys):
    bed.write("code/set/deep/a", "first\n")
    bed.write_spec(command, **{"sync": "code", "data": DATA, "timeouts": TIMEOUTS, **keys})


def add_noise(bed, name, mebibytes):
    (bed.work / "code/set" / name).write_bytes(os.urandom(mebibytes * MEBIBYTE))


def sent_by_workstation(bed, *arguments):
    before = bed.bytes_sent("h0")
    run = bed.run(*arguments).expect(0)
    return run, (bed.bytes_sent("h0") - before) / MEBIBYTE


def test_data_leaves_this_machine_once_for_all_hosts_and_runs_and_is_read_only(network):
    bed = network(4)
    command = "md5sum in/data/large in/data/twin; in/data/tool; ! echo 2>&- >> in/data/large; ! mkdir 2>&- in/data/x"
    job(bed, command + "; cat in/data/link; test ! -e set -a -d in/data/none", workdir="~/runs/{run}")
    bed.run("exec", "fit.yaml", "--", "true").expect(0)
    add_noise(bed, "large", 20)
    shutil.copy(bed.work / "code/set/large", bed.work / "code/set/twin")
    bed.write("code/set/tool", "#!/bin/sh\n", 0o755)
    (bed.work / "code/set/none").mkdir()
    (bed.work / "code/set/link").symlink_to(bed.write("outside", "linked\n"))
    first, sent = sent_by_workstation(bed, "fit.yaml")
    (described,) = first.report["data"]
    assert 20 < sent < 23 and first.out.count("linked") == 4
    assert len({line.split()[-2] for line in first.lines if "in/data" in line}) == 1
    second, sent = sent_by_workstation(bed, "fit.yaml")
    assert sent < 1 and second.report["data"] == [described]
    assert described["files"] == 5 and described["bytes"] > 40 * MEBIBYTE
    add_noise(bed, "more", 2)
    third, sent = sent_by_workstation(bed, "fit.yaml")
    assert 2 < sent < 4 and third.report["data"][0]["hash"] != described["hash"]
    assert sum(path.stat().st_size for path in (bed.work / ".state").rglob("*")) < MEBIBYTE

    bed.replace("h2")
    bed.run("exec", "fit.yaml", "--", "true").expect(0)
    assert sent_by_workstation(bed, "fit.yaml")[1] < 1, "the other hosts had it"
    assert bed.run("clean", "fit.yaml").expect(0).out.count("freed 22 MiB in the cache of data") == 4
    assert not list(bed.home("h1").glob(".cache/tpurun/data.1/*/*-*"))


def test_hosts_that_cannot_reach_each_other_get_it_from_here(network):
    bed = network(2)
    job(bed, "cat in/data/deep/a in/data/b", framework="none")
    bed.write("code/set/b", "second\n")
    for host, other in [("h1", "h2"), ("h2", "h1")]:
        bed.filter(host, f"ip saddr {bed.address(other)} tcp dport 20000-28999 reject with tcp reset")
        bed.filter(host, f"ip6 saddr {bed.ipv6_address(other)} tcp dport 20000-28999 reject with tcp reset")
    bed.run("fit.yaml")
    assert all((work_folder(bed, host) / "in/data").is_symlink() for host in bed.hosts)
    assert all(len(list(bed.home(host).glob(".cache/tpurun/data.1/contents/*"))) == 2 for host in bed.hosts)


def test_hosts_that_share_a_home_share_one_copy_and_a_damaged_one_is_mended(network):
    bed = network(3, shared_home=True)
    job(bed)
    assert bed.run("fit.yaml").expect(0).out.count("first") == 3
    (content,) = bed.home("h1").glob(".cache/tpurun/data.1/contents/*")
    content.write_text("wrong\n")
    assert bed.run("fit.yaml").expect(0).out.count("first") == 3


def test_the_cache_drops_what_is_unused_and_refuses_what_cannot_fit(network):
    bed = network(1)
    cache = "/home/tester/.cache/tpurun/data.1"
    bed.as_root(
        "h1",
        f"mkdir -p {cache}; chown -R tester /home/tester; mount -t tmpfs -o size=20m,uid=4242 tmpfs {cache}",
    )
    job(bed)
    for _ in range(4):
        add_noise(bed, "large", 4)
        bed.run("fit.yaml").expect(0)
    assert len(bed.as_root("h1", f"ls {cache}/trees").split()) == 2
    add_noise(bed, "large", 25)
    run = bed.run("fit.yaml").expect(125)
    assert run.cause["kind"] == "data" and "lacks 5" in run.err


def test_data_never_takes_the_place_of_a_hosts_folder_or_of_a_live_runs_data(cluster):
    bed = cluster(1)
    job(bed, f"echo ready; until [ -e {bed.work}/go ]; do sleep 0.05; done; cat in/data/deep/a")
    live = bed.start("fit.yaml").wait_for("ready")
    name = live.directory.name
    bed.write("code/set/deep/a", "second\n")
    assert f"the live run {name} reads other data" in bed.run("fit.yaml").expect(125).err
    assert "stay in the cache of data" in bed.run("clean", "fit.yaml").expect(0).out
    bed.write("go", "")
    assert "first" in live.wait().expect(0).out
    place = work_folder(bed, "h1") / "in/data"
    place.unlink()
    place.mkdir()
    assert "is there already" in bed.run("fit.yaml").expect(125).err and not place.is_symlink()


def test_data_that_the_spec_no_longer_names_leaves_the_work_folder(cluster):
    bed = cluster(1)
    job(bed)
    bed.run("fit.yaml").expect(0)
    bed.write("code/in/data/deep/a", "synced\n")
    job(bed, data=[])
    assert "synced" in bed.run("fit.yaml").expect(0).out
    assert not (work_folder(bed, "h1") / "in/data").is_symlink()


def test_a_restart_keeps_the_data_that_the_run_began_with(cluster):
    bed = cluster(1)
    job(
        bed,
        f"cat in/data/deep/a; until [ -e {bed.work}/go ]; do sleep 0.05; done; exit $((1-TPURUN_ATTEMPT))",
        restart=1,
    )
    run = bed.start("fit.yaml").wait_for("first")
    bed.write("code/set/deep/a", "second\n")
    bed.write("go", "")
    assert run.wait().expect(0).out.count("first") == 2


def test_a_rerun_warns_if_the_data_has_changed(cluster):
    bed = cluster(1)
    job(bed, "cat in/data/deep/a")
    first = bed.run("fit.yaml").expect(0).directory.name
    assert bed.run("rerun", first).expect(0).warnings == []
    bed.write("code/set/deep/a", "second\n")
    again = bed.run("rerun", first).expect(0)
    assert again.warnings == ["data"] and "second" in again.out


def test_each_object_of_a_prefix_is_downloaded_once(s3):
    server = s3(3)
    bed = server.bed
    for i in range(12):
        server.put(f"set/part {i % 3}/{i}", f"{i}\n".encode())
    server.put("set-2/other", b"no")
    job(
        bed,
        "cat in/data/*/* | wc -l",
        data=[{"from": "s3://bkt/set/", "to": "in/data"}],
        env={"RCLONE_S3_LIST_CHUNK": "5"},
    )

    def run_and_count():
        server.requests.clear()
        counts = [line.split()[-1] for line in bed.run("fit.yaml").expect(0).lines]
        return counts, sorted(
            each.host for each in server.requests if each.method == "GET" and "/part" in each.path
        )

    assert run_and_count() == (["12"] * 3, ["h1"] * 4 + ["h2"] * 4 + ["h3"] * 4)
    assert run_and_count() == (["12"] * 3, [])
    server.put("set/part 0/0", b"two\nlines\n")
    assert run_and_count() == (["13"] * 3, ["h1"])
    empty = bed.run("fit.yaml", "--set", "data=[{from: 's3://bkt/se', to: in/data}]").expect(125)
    assert "there is no file in s3://bkt/se" in empty.err


@pytest.mark.parametrize(
    "keys, words",
    [
        ({"data": [{"from": "nope", "to": "x"}]}, "nope is not a folder"),
        ({"data": [{"from": "code", "to": "../x"}]}, "needs a `to` inside the work folder"),
        ({"data": [{"from": "az://b/x"}]}, "s3://BUCKET/PREFIX"),
        (
            {"data": [{"from": "code", "to": "x"}, {"from": "code", "to": "x/y"}]},
            "other data goes to x/y too",
        ),
        ({"outputs": ["in/data/result"]}, "is read-only"),
        ({"checkpoints": {"path": "c", "to": "backup"}}, "say `here: true`"),
        ({"checkpoints": {"path": "c", "to": "s3://b/../x"}}, "s3://BUCKET/PREFIX"),
        ({"checkpoints": {"path": "c", "to": "s3://b/x"}, "queue": True}, "put {run} into `checkpoints.to`"),
        ({"setup": {"when_changed": ["a"]}}, "`setup` has no `run`"),
    ],
)
def test_mistakes_are_named_before_any_login(here, keys, words):
    job(here, **keys)
    assert words in here.run("fit.yaml").expect(2).err


def count_setups(bed, script, *flags, code=0, **keys):
    setup = {"run": "echo SETTING UP; " + script, "when_changed": ["requirements*.txt"]}
    bed.write_spec("true", **{"sync": "code", "workdir": "~/runs/{run}", "setup": setup, **keys})
    return bed.run("fit.yaml", *flags).expect(code).err.count("] SETTING UP")


def test_setup_only_runs_when_its_text_or_its_files_have_changed(cluster):
    bed = cluster(2)
    install = "cp requirements.txt ~/installed"
    bed.write("code/requirements.txt", "a")
    assert count_setups(bed, install) == 2
    bed.write("code/train.py", "an edit")
    assert count_setups(bed, install, "-e", "RATE=2", name="other") == 0
    for content in "ba":
        bed.write("code/requirements.txt", content)
        assert count_setups(bed, install) == 2
    assert [count_setups(bed, text) for text in [install + " # new", install, install]] == [2, 2, 0]
    count_setups(bed, "", setup="echo plain > ~/installed")
    assert count_setups(bed, install) == 2
    assert [count_setups(bed, "echo $V", "-e", f"V={value}") for value in "112"] == [2, 0, 2]
    assert [count_setups(bed, "false", code=125) for _ in range(2)] == [2, 2]
    (bed.work / "code/requirements.txt").unlink()
    assert count_setups(bed, install, code=125) == 0 and "names requirements*.txt" in bed.runs[-1].err


def test_a_setup_that_writes_into_the_work_folder_is_remembered_for_that_folder(cluster):
    bed = cluster(1)
    bed.write("code/requirements.txt", "a")
    build = "mkdir -p .venv"
    assert [count_setups(bed, build, workdir=f"~/{name}") for name in "aaba"] == [1, 0, 1, 0]
    (bed.home("h1") / "a/.venv").rmdir()
    assert count_setups(bed, build, workdir="~/a") == 1


def test_a_setup_runs_again_when_what_it_made_has_gone(network):
    bed = network(1)
    bed.write("code/requirements.txt", "a")

    def count():
        return count_setups(bed, "touch ~/venv", activate="source ~/venv")

    assert [count(), count()] == [1, 0]
    (bed.home("h1") / "venv").unlink()
    assert [count(), count()] == [1, 0]
    bed.crash("h1")
    bed.reboot("h1")
    assert count() == 1
    bed.run("clean", "fit.yaml").expect(0)
    assert count() == 1


def test_runs_side_by_side_share_one_setup(cluster):
    bed = cluster(1)
    bed.write("code/requirements.txt", "a")
    script = f"echo SETTING UP; until [ -e {bed.work}/go ]; do sleep 0.05; done"
    bed.write_spec("true", sync="code", workdir="~/runs/{run}", setup={"run": script, "when_changed": []})
    first = bed.start("fit.yaml").wait_for("SETTING UP")
    second = bed.start("fit.yaml").wait_for("h1 (setup)")
    bed.write("go", "")
    first.wait(clean=False).expect(0)
    assert "SETTING UP" not in second.wait().expect(0).err
