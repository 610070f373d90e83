"""`sync`, `setup` and fetching `outputs`, between machines that share no disk."""

import os
import random
import re
import subprocess

import pytest

ODD = "a b\n'$x*\udcff"


def remote(bed, host="h1"):
    return bed.home(host) / "tpurun/fit"


def tree(folder):
    return {
        str(p.relative_to(folder))
        for p in folder.rglob("*")
        if ".tpurun" not in p.parts and (p.is_symlink() or not p.is_dir())
    }


def test_a_tree_arrives_as_it_is_and_only_changes_follow(cluster):
    bed = cluster(2)
    noise = random.Random(1).randbytes(3_000_000)
    bed.write("code/run.sh", "#!/bin/sh\necho one", 0o755)
    bed.write(f"code/deep/{ODD}", "")
    bed.write("code/.git/config", "")
    (bed.work / "code/deep/noise").write_bytes(noise)
    (bed.work / "code/link").symlink_to("/nowhere")
    (bed.work / "code/empty").mkdir()
    run = bed.job("./run.sh", sync="code").expect(0)
    assert run.lines == ["[0 h1] one", "[1 h2] one"] and "synced 3 files" in run.err
    for host in bed.hosts:
        there = remote(bed, host)
        assert tree(there) == {"run.sh", f"deep/{ODD}", "deep/noise", "link"} and (there / "empty").is_dir()
        assert (there / "deep/noise").read_bytes() == noise and os.readlink(there / "link") == "/nowhere"

    os.utime(bed.work / "code/deep/noise")
    assert "synced" not in bed.job("./run.sh", sync="code").expect(0).err
    bed.write("code/run.sh", "#!/bin/sh\necho two", 0o705)
    (bed.work / "code/deep/noise").chmod(0o604)
    (bed.work / "code/link").unlink()
    bed.write("code/link/now-a-folder", "")
    (bed.work / "code/empty").rmdir()
    bed.write("code/empty", "now a file")
    (remote(bed, "h2") / "deep" / ODD).unlink()
    bed.job("./run.sh | grep two; grep file empty", sync="code").expect(0)
    assert tree(remote(bed, "h2")) == {"run.sh", f"deep/{ODD}", "deep/noise", "link/now-a-folder", "empty"}
    assert (remote(bed) / "deep/noise").stat().st_mode & 0o777 == 0o604


@pytest.mark.parametrize("seed", range(4))
def test_gitignore_means_what_it_means_to_git(here, seed):
    dice = random.Random(seed)
    folders, files = ["a", "b", "ab"], ["x.py", "y.o", "c", "#n"]
    pieces = [*folders, *files, "*", "**", "*.o", "a*", "?", "[ab]", "\\#n"]
    for _ in range(150):
        here.write(
            "/".join(["repo/code", *dice.choices(folders, k=dice.randrange(4)), dice.choice(files)]), ""
        )
    for folder in ["repo", "repo/code", "repo/code/a", "repo/code/b/a", "repo/code/ab"]:
        lines = [
            dice.choice(["", "", "!", "/"])
            + "/".join(dice.choices(pieces, k=dice.choice([1, 2, 2, 3])))
            + dice.choice(["", "", "/", " "])
            for _ in range(5)
        ]
        here.write(f"{folder}/.gitignore", "\n".join([*lines, "!/code" * (folder == "repo"), "!.gitignore"]))
    git = ["git", "-c", "core.excludesFile=", "-C", here.work / "repo/code"]
    subprocess.run([*git, "init", "-q", ".."], check=True)
    expected = subprocess.check_output([*git, "ls-files", "-z", "--others", "--exclude-standard"], text=True)
    here.job("true", sync="repo/code").expect(0)
    assert tree(remote(here, "h0")) == set(expected.split("\0")[:-1])


def test_exclude_include_and_what_is_said_to_be_skipped(here):
    for name in ["train.py", "notes.md", "out/model.bin", "data/small/a", "data/other", ".env"]:
        here.write(name, "text")
    here.write(".gitignore", "\ufeffdata/\r\n.env\r\n")
    (here.work / "data/huge").write_bytes(bytes(11 << 20))
    keys = {
        "sync": {"exclude": "*.md", "include": ["./data/small", ".env"]},
        "outputs": {"path": "out/", "fetch": False},
    }
    run = here.job("mkdir out; touch out/new", **keys).expect(0)
    assert tree(remote(here, "h0")) == {
        "fit.yaml",
        "train.py",
        ".gitignore",
        ".env",
        "data/small/a",
        "out/new",
    }
    assert "excluded: data (11 MiB)" in run.err and not (here.work / "out/new").exists()


def test_a_checkpoint_is_never_deleted_or_overwritten_by_a_stale_copy(cluster):
    bed = cluster(1)
    for name in ["old/gone.py", "state.pt", "doomed.pt"]:
        bed.write(f"code/{name}", "from here")
    bed.job("echo trained | tee state.pt doomed.pt old/ckpt.pt new.pt", sync="code").expect(0)
    (bed.work / "code/old/gone.py").unlink()
    (bed.work / "code/old").rmdir()
    (bed.work / "code/doomed.pt").unlink()
    os.utime(bed.write("code/new.pt", "stale"), (1e9, 1e9))
    os.utime(bed.work / "code/state.pt")
    run = bed.job("true", sync="code").expect(0)
    assert run.warnings == ["sync-kept"] and "new.pt" in run.err and "state.pt" in run.err
    assert {name: (remote(bed) / name).read_text() for name in tree(remote(bed))} == dict.fromkeys(
        ["state.pt", "doomed.pt", "old/ckpt.pt", "new.pt"], "trained\n"
    )


def test_a_shared_home_and_a_live_run(network):
    bed = network(4, shared_home=True)
    for i in range(300):
        bed.write(f"code/{i}.py", str(i))
    live = bed.start_job(
        f"cat 299.py; echo; until [ -e {bed.work}/go ]; do sleep 0.05; done", sync="code"
    ).wait_for("] 299", 4)
    name = live.directory.name
    bed.job("true", sync="code").expect(0)
    bed.write("code/7.py", "changed")
    run = bed.job("true", sync="code").expect(125)
    assert run.cause["kind"] == "sync-conflict" and f"under the live run {name}" in run.err
    assert (remote(bed) / "7.py").read_text() == "7"
    bed.write("go", "")
    live.wait().expect(0)
    bed.job("grep changed 7.py", sync="code").expect(0)


def test_a_full_disk_leaves_the_old_tree_whole(network):
    bed = network(1)
    bed.as_root("h1", "mkdir /tmp/small; mount -t tmpfs -o size=1M tmpfs /tmp/small")
    bed.write("code/a.py", "old")
    bed.job("true", sync="code", workdir="/tmp/small").expect(0)
    bed.write("code/a.py", "new")
    (bed.work / "code/z.bin").write_bytes(bytes(2 << 20))
    run = bed.job("true", sync="code", workdir="/tmp/small").expect(125)
    assert "cannot write z.bin: No space left on device" in run.err
    assert bed.as_root("h1", "cd /tmp/small; cat a.py; ls; ls .tpurun").split() == [
        "olda.py",
        "lock",
        "records.1",
        "runs",
    ]


def test_setup_runs_once_for_each_host_between_sync_and_activate(cluster):
    bed = cluster(2)
    bed.write("code/make-env", "echo export WORD=$WHAT$TPURUN_NODE_RANK >>env; echo installing")
    keys = {"sync": "code", "env": {"WHAT": "host"}, "activate": "source ./env", "procs_per_node": 2}
    run = bed.job("echo $WORD $(wc -l <env)", setup="sh make-env", **keys).expect(0)
    assert [line[7:] for line in run.lines] == ["host0 1"] * 2 + [
        "host1 1"
    ] * 2 and "[setup h2] installing" in run.err
    run = bed.job("true", setup="[ $TPURUN_NODE_RANK = 0 ] || ls /no/wheel", **keys).expect(125)
    assert (run.cause["kind"], run.cause["host"]) == ("setup", "h2") and "/no/wheel" in run.cause["evidence"][
        -1
    ]
    assert (
        "`setup` still ran" in bed.job("true", setup="sleep 1000", timeouts={"stall": "1s"}).expect(124).err
    )
    bed.job("true", setup="for i in $(seq 60); do echo $i; sleep 0.1; done", timeouts={"stall": "4s"}).expect(
        0
    )


def test_outputs_come_home_from_every_host_also_after_a_failure(cluster):
    bed = cluster(3)
    bed.write("out/model.bin", "stale").parent.chmod(0o777)
    command = """
        mkdir -p out/logs; echo same >out/config; echo $TPURUN_RANK >out/logs/metrics.csv; echo x >unwanted
        [ $TPURUN_RANK != 2 ] || head -c 9000000 /dev/urandom >out/model.bin
        tpurun-ctl barrier; exit $((TPURUN_RANK == 0 ? 3 : 0))
        """
    bed.job(command, sync=".", outputs=["out"]).expect(3)
    assert tree(bed.work / "out") == {
        "model.bin",
        "config",
        "logs/metrics.csv",
        "logs/metrics.h2.csv",
        "logs/metrics.h3.csv",
    }
    assert (bed.work / "out/model.bin").read_bytes() == (remote(bed, "h3") / "out/model.bin").read_bytes()
    assert (bed.work / "out/logs/metrics.h3.csv").read_text() == "2\n" and not (
        bed.work / "unwanted"
    ).exists()


def test_an_output_that_cannot_be_fetched_is_no_success(network):
    bed = network(1)
    bed.as_root("h0", "mkdir out; mount -t tmpfs -o size=1M tmpfs out; echo earlier >out/model")
    run = bed.job(
        "mkdir -p out; head -c 2000000 /dev/zero >out/model", sync=".", outputs="out/model", restart=3
    ).expect(1)
    assert (
        run.cause["kind"] == "output-unfetched" and "No space left" in run.err and run.report["attempts"] == 1
    )
    assert bed.as_root("h0", "ls -A out; cat out/model") == "model\nearlier\n"


def test_an_output_on_a_shared_disk_is_left_as_it_is(cluster):
    bed = cluster(2)
    run = bed.job(
        "[ $TPURUN_RANK = 0 ] || { echo x >model; stat -c 'inode %i' model; }", outputs="model"
    ).expect(0)
    assert (
        re.findall(r"inode (\d+)", run.out) == [str((bed.work / "model").stat().st_ino)]
        and "fetched" not in run.err
    )
