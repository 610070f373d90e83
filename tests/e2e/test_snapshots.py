"""A run is a snapshot: what is sent, restarts, `rerun` and `rm`."""

import json
import os
import shutil

import pytest


def git(bed, folder, words):
    command = f"cd {folder} && git -c user.name=T -c user.email=t@example.com {words}"
    return bed.spawn("sh", "-c", command).wait().expect(0).out.strip()


def own(bed, script):
    """As the bed's user, since git trusts no repository of another's."""
    bed.spawn("sh", "-ec", script).wait().expect(0)


def stored(bed):
    return sorted(path.read_text() for path in bed.work.glob(".state/tpurun/snapshots/contents/*"))


@pytest.mark.parametrize(("refresh", "second"), [(False, "first"), (True, "edited")])
def test_every_attempt_gets_the_code_of_the_start_and_what_the_hook_changes(cluster, refresh, second):
    bed = cluster(1)
    bed.write("code/version", "first").parent.chmod(0o777)
    command = f"echo $(cat version made) $(ls); until [ -e {bed.work}/go ]; do sleep 0.05; done; [ $TPURUN_ATTEMPT = 1 ]"
    hook = "echo -$TPURUN_ATTEMPT >code/made; [ $TPURUN_ATTEMPT = 0 ] && touch code/once || rm code/once"
    keys = {"sync": {"from": "code", "refresh": refresh}, "restart": 1, "hooks": {"before_attempt": hook}}
    run = bed.start_job(command, "--no-prefix", **keys).wait_for("first")
    bed.write("code/version", "edited")
    shutil.rmtree(bed.home("h1") / "tpurun/fit/.tpurun/runs")
    (bed.home("h1") / "tpurun/fit/version").unlink()
    bed.write("go", "")
    assert run.wait().expect(0).out.splitlines() == ["first-0 made once version", f"{second}-1 made version"]


def test_rerun_starts_the_same_code_and_spec(cluster):
    bed = cluster(2)
    own(bed, "mkdir code; echo old >code/version; git init -q code")
    git(bed, "code", "add -A")
    git(bed, "code", "commit -qm first")
    commit = git(bed, "code", "rev-parse HEAD")
    command = "echo $(cat version) $WORD $TPURUN_GIT_COMMIT"
    first = bed.job(command, "-e", "WORD=w", "--report", "first.json", sync="code").expect(0)
    name, report = first.directory.name, first.report
    assert (report["command"], report["hosts"], report["git"]) == (
        command,
        ["h1", "h2"],
        {"commit": commit, "dirty": False},
    )

    own(bed, "echo new >code/version")
    assert bed.job("cat version", sync="code").expect(0).report["git"] == {"commit": commit, "dirty": True}
    again = (
        bed.spawn("sh", "-c", f"mkdir away; cd away; exec tpurun rerun {name} --report again.json")
        .wait()
        .expect(0)
    )
    assert again.lines == first.lines == [f"[{rank} h{rank + 1}] old w {commit}" for rank in range(2)]
    assert bed.read_json("first.json") == report and bed.read_json("away/again.json")["git"] == report["git"]

    bed.run("rm", name).expect(0)
    detached = bed.start("rerun", "-d").wait(clean=False).expect(0).out.strip()
    assert bed.run("attach", detached).expect(0).lines == first.lines


def test_snapshots_are_stored_once_and_go_with_their_last_run(here):
    here.write("code/same", "same")
    names = []
    for version in ["one", "one", "two"]:
        here.write("code/version", version)
        names.append(here.job("true", sync="code").expect(0).directory.name)
    assert stored(here) == ["one", "same", "two"]
    here.run("rm", names[0], names[2]).expect(0)
    assert stored(here) == ["one", "same"]
    assert here.run("rm", "--older-than", "1d").expect(0).out == ""
    for path in here.work.glob(f".state/tpurun/runs/{names[1]}/*"):
        os.utime(path, (1e9, 1e9))
    assert here.run("rm", "--older-than", "30d").expect(0).out == f"removed {names[1]}\n"
    assert stored(here) == [] and json.loads(here.run("ls", "--json").out) == []


@pytest.mark.parametrize("words", [[], [""], ["--older-than", "30"], ["nothing"]])
def test_rm_removes_nothing_unless_it_is_clearly_told(here, words):
    directory = here.job("true").expect(0).directory
    here.run("rm", *words).expect(2)
    assert directory.exists()


def test_rm_spares_live_runs_and_clears_the_hosts(cluster):
    bed = cluster(2)
    command = f"touch junk; echo ready; until [ -e {bed.work}/go ]; do sleep 0.05; done"
    bed.write_spec(command, workdir="~/runs/{run}/work")
    attached = bed.start("fit.yaml", "--run-dir", "chosen").wait_for("ready", 2)
    name = attached.directory.name
    detached = bed.start("fit.yaml", "-d").wait(clean=False).expect(0).out.strip()
    assert bed.start("rm", name, detached).wait(clean=False).expect(1).err.count("is live") == 2
    assert bed.start("rm", "--older-than", "0s").wait(clean=False).expect(0).out == ""
    (bed.work / "chosen/mine").touch()
    bed.write("go", "")
    attached.wait(clean=False).expect(0)
    bed.wait_until_clean()
    bed.run("rm", name, detached).expect(0)
    for host in bed.hosts:
        assert [*bed.home(host).glob("runs/*"), *bed.home(host).glob(".cache/tpurun/spool/*")] == []
    assert os.listdir(bed.work / "chosen") == ["mine"] and os.listdir(bed.work / ".state/tpurun/runs") == []


def test_rm_keeps_a_run_whose_host_cannot_be_reached_unless_forced(network):
    bed = network(1)
    directory = bed.job("true", workdir="~/{run}", timeouts={"connect": "3s"}).expect(0).directory
    bed.crash("h1")
    assert "--force" in bed.run("rm", "fit").expect(1).err and directory.exists()
    assert "still there" in bed.run("rm", "--force", "fit").expect(0).err and not directory.exists()


def test_what_git_tracks_is_sent_in_submodules_too(here):
    own(
        here,
        "mkdir -p code/data/lib; cd code; git init -q; git init -q data/lib; printf '*.json\\ndata/\\n' >.gitignore",
    )
    own(
        here, "cd code; touch config.json other.json data/kept data/big data/lib/own.json data/lib/stray.json"
    )
    git(here, "code/data/lib", "add own.json")
    git(here, "code/data/lib", "commit -qm first")
    git(here, "code", "add -f config.json data/kept data/lib")
    run = here.job("find * -type f", "--no-prefix", sync="code").expect(0)
    assert run.lines == ["config.json", "data/kept", "data/lib/own.json"]


@pytest.mark.parametrize(
    ("keys", "hint"),
    [
        (
            {"command": "cat data/train.csv"},
            "data is here, but was not synced because of `data/` in .gitignore",
        ),
        (
            {"command": "python3 -c 'import secret'"},
            "because of `secret.*` in `sync.exclude`; `sync.include`",
        ),
        ({"command": "git rev-parse HEAD"}, "TPURUN_GIT_COMMIT"),
        ({"command": "true", "setup": "git rev-parse HEAD"}, "include: [.git]"),
    ],
)
def test_the_hint_names_the_rule_that_left_a_file_out(network, keys, hint):
    bed = network(1)
    own(
        bed,
        "mkdir -p code/data; cd code; touch data/train.csv secret.py; echo data/ >.gitignore; git init -q",
    )
    git(bed, "code", "commit -q --allow-empty -m first")
    assert hint in bed.job(**keys, sync={"from": "code", "exclude": "secret.*"}).cause["hint"]
    bed.job(**keys, sync={"from": "code", "include": [".git", "data"]}).expect(0)


def test_a_link_that_dangles_on_the_hosts_is_named_and_can_be_followed(network):
    bed = network(1)
    bed.write("common/util.py", "shared")
    bed.write("code/output.index", "")
    bed.write("code/search/output.index", "")
    for name, target in [("code/common", "../common"), ("code/shell", "/bin/sh"), ("common/loop", ".")]:
        (bed.work / name).symlink_to(target)
    run = bed.job("ls search/output.index", sync="code").expect(0)
    assert run.warnings == ["dangling-link"] and "follow: [common]" in run.err and "shell" not in run.err
    run = bed.job("cat common/loop/util.py", sync={"from": "code", "follow": ["common", "loop"]}).expect(0)
    assert run.warnings == [] and run.lines == ["[0 h1] shared"]


def test_a_first_sync_keeps_the_hosts_own_files(cluster):
    bed = cluster(1)
    script = "mkdir ~/w; cd ~/w; echo mine | tee notes src; touch -d 2001-01-01 notes src"
    bed.run("exec", "-H", "h1", "--", script).expect(0)
    bed.write("code/notes", "the project's")
    bed.write("code/src/a.py", "")
    run = bed.job("grep project notes; ls src/a.py", sync="code", workdir="~/w").expect(0)
    folder = f"w/.tpurun/replaced/{run.directory.name}"
    assert run.warnings == ["file-replaced"] and folder in run.err
    assert [(bed.home("h1") / folder / name).read_text() for name in ["notes", "src"]] == ["mine\n"] * 2


def test_a_job_still_runs_when_its_snapshot_cannot_be_stored(network):
    bed = network(1)
    bed.as_root("h0", "mkdir -m 777 small; mount -t tmpfs -o size=1M tmpfs small")
    bed.write("code/large", "x" * (2 << 20))
    bed.write_spec("test -s large", sync="code")
    state = {"XDG_STATE_HOME": str(bed.work / "small")}
    assert "cannot be kept" in bed.run("fit.yaml", env=state).expect(0).err
    assert "no snapshot" in bed.run("rerun", env=state).expect(2).err


def test_older_code_is_built_again_on_the_hosts(cluster):
    bed = cluster(1)
    bed.write("code/Makefile", "built: value.py\n\tcp value.py built\n")
    names = []
    for number in [1, 2, 3]:
        os.utime(bed.write("code/value.py", f"N = {number}\n"), (1e9, 1e9))
        run = bed.job(
            "cat built; python3 -c 'import value; print(value.N)'", sync="code", setup="make -s"
        ).expect(0)
        assert run.lines == [f"[0 h1] {number}", f"[0 h1] N = {number}"]
        names.append(run.directory.name)
    assert bed.run("rerun", names[0]).expect(0).lines == ["[0 h1] 1", "[0 h1] N = 1"]


def test_rm_takes_neither_unfetched_outputs_nor_a_folder_that_another_run_uses(cluster):
    bed = cluster(1)
    command = f"until [ -e {bed.work}/go ]; do sleep 0.05; done; echo m >model"
    bed.write_spec(command, sync=".", outputs="model", workdir="~/runs/{run}")
    name = bed.detach().out.strip()
    bed.write("go", "")
    bed.wait_until_clean()
    assert f"tpurun fetch {name}" in bed.run("rm", name).expect(1).err
    bed.run("fetch", name).expect(0)
    bed.job("test -e model", workdir=f"~/runs/{name}").expect(0)
    bed.run("rm", name).expect(0)
    assert (bed.work / "model").exists() and (bed.home("h1") / "runs" / name / "model").exists()


def test_a_snapshot_never_changes_the_folder_that_it_was_made_of(network):
    bed = network(2)
    own(bed, "mkdir code; echo old >code/version; touch code/gone code/tool")
    for host in bed.hosts:
        bed.as_root(host, f"mkdir /tmp/mounted; mount --bind {bed.work}/code /tmp/mounted")
    keys = {"sync": "code", "workdir": "/tmp/mounted"}
    first = bed.job("cat version", **keys).expect(0).directory.name
    own(bed, "echo new >code/version; rm code/gone; chmod +x code/tool")
    assert bed.job("cat version", **keys).expect(0).warnings == []
    again = bed.run("rerun", first).expect(0)
    assert (bed.work / "code/version").read_text() == "new\n" and not (bed.work / "code/gone").exists()
    assert os.access(bed.work / "code/tool", os.X_OK)
    assert again.warnings == ["sync-kept"] and "delete it" not in again.err
    assert "old" in bed.run("rerun", first, "--set", "workdir=~/apart").expect(0).out


def test_rerun_does_not_put_the_latest_run_over_another_in_its_folder(here):
    here.run("--run-dir", "kept", "--", "echo first").expect(0)
    assert "first" in here.run("rerun", "--run-dir", "kept").expect(0).out
    here.run("--", "echo unrelated").expect(0)
    assert "tpurun rerun kept/" in here.run("rerun", "--run-dir", "kept").expect(2).err
    assert "first" in here.run("logs", "kept/").expect(0).out
    assert "first" in here.run("rerun", "kept/").expect(0).out


@pytest.mark.parametrize("setting", ["sync=other", "sync.exclude=[version]", "Sync={from: other}"])
def test_rerun_refuses_to_choose_other_code(cluster, setting):
    bed = cluster(1)
    own(bed, "mkdir code other; echo old >code/version")
    bed.job("cat version", sync={"from": "code"}).expect(0)
    assert "snapshot" in bed.run("rerun", "--set", setting).expect(2).err
    bed.run("rerun", "--set", "sync.refresh=true").expect(0)
