"""The run directory, the report, `logs` and `plan`."""

import json
import re
import stat

import pytest


def test_the_run_directory_is_private_and_complete(here):
    run = here.job("echo hello", "--report", "out/report.json").expect(0)
    assert stat.S_IMODE(run.directory.stat().st_mode) == 0o700
    report = run.report
    assert json.loads((here.work / "out/report.json").read_text()) == report
    assert (
        re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", report.pop("started")) and report.pop("seconds") > 0
    )
    rank = {
        "rank": 0,
        "host": "localhost",
        "state": "succeeded",
        "exit_code": 0,
        "signal": None,
        "device": "cpu",
        "process_index": None,
        "log": "rank-0.log",
    }
    assert list(report.pop("time")) == ["starting", "training", "lost", "ending"]
    assert report == {
        "format": 1,
        "run_id": run.directory.name,
        "name": "fit",
        "command": "echo hello",
        "hosts": ["localhost"],
        "git": None,
        "outcome": "succeeded",
        "exit_code": 0,
        "attempts": 1,
        "earlier_attempts": [],
        "cause": None,
        "checkpoint": None,
        "data": [],
        "queued": 0,
        "warnings": [],
        "ranks": [rank],
        "outputs": [],
    }
    events = [json.loads(line)["event"] for line in (run.directory / "events.jsonl").read_text().splitlines()]
    story = ["begin", "prepared", "launch", "started", "exited", "verdict", "done"]
    assert [event for event in events if event in story] == story
    assert json.loads((run.directory / "spec.json").read_text())["command"] == "echo hello"


def test_an_earlier_report_is_gone_before_the_job_starts(here):
    here.write("report.json", '{"outcome": "succeeded"}')
    here.job("[ ! -e report.json ]", "--report", "report.json").expect(0)
    assert "cannot write --report" in here.job("true", "--report", "/proc/none/report.json").expect(2).err


def test_a_chosen_run_directory_is_reused_but_never_shared_or_taken_from_the_user(here):
    here.job("echo first", "--run-dir", "runs/latest", procs_per_node=2).expect(0)
    live = here.start_job(
        "echo second; until [ -e go ]; do sleep 0.01; done", "--run-dir", "runs/latest"
    ).wait_for("second")
    assert "another run is using" in here.job("true", "--run-dir", "runs/latest").expect(2).err
    here.write("go", "")
    live.wait().expect(0)
    assert not (here.work / "runs/latest/rank-1.log").exists()
    assert (
        here.run("logs").out == here.run("logs", "--run-dir", "runs/latest").out == "[0 localhost] second\n"
    )

    mine = here.write("mine/report.json", "precious")
    mine.parent.chmod(0o777)
    here.job("true", "--run-dir", "mine").expect(2)
    assert mine.read_text() == "precious"


def test_logs_finds_a_run_by_id_prefix_or_name(here):
    first = here.job("echo a$RANK; echo e$RANK >&2", name="alpha", procs_per_node=2).report["run_id"]
    here.job("echo b", name="alps")
    assert here.run("logs").out == "[0 localhost] b\n"
    for wanted in [first, "alph", "alpha"]:
        assert here.run("logs", wanted, "--no-prefix").lines == ["a0", "a1", "e0", "e1"]
    assert here.run("logs", first, "--rank", "1").lines == ["a1", "e1"]
    assert "could be any of" in here.run("logs", "al").expect(2).err
    assert "there is no run `beta`" in here.run("logs", "beta").expect(2).err
    assert "it started ranks 0-1" in here.run("logs", first, "--rank", "5").expect(2).err


def test_logs_reads_a_run_whose_files_were_cut_short(here):
    run = here.job("echo kept")
    for name in ["events.jsonl", "output.index"]:
        path = run.directory / name
        path.write_bytes(path.read_bytes()[:-5])
    assert here.run("logs").expect(0).out == "[0 localhost] kept\n"


def test_plan_shows_ranks_without_logging_in_or_opening_a_key(here):
    here.write_spec(
        "true", nodes=["a", {"address": "ana@b:2222", "chief": True, "procs": 2}], ssh={"key_file": "absent"}
    )
    plan = json.loads(here.run("plan", "fit.yaml", "--json").expect(0).out)
    assert plan["world_size"] == 3
    assert plan["hosts"] == [
        {"name": "b", "address": "b", "port": 2222, "username": "ana", "chief": True, "ranks": [0, 1]},
        {"name": "a", "address": "a", "port": None, "username": None, "chief": False, "ranks": [2]},
    ]
    last = plan["ranks"][2]
    assert (
        last["rank"],
        last["host"],
        last["local_rank"],
        last["env"]["RANK"],
        last["env"]["MASTER_PORT"],
    ) == (2, "a", 0, "2", None)
    assert "b  ranks 0-1, chief, user ana, port 2222\n" in here.run("plan", "fit.yaml").out
    by_gpus = json.loads(here.run("plan", "fit.yaml", "--json", "--set", "procs_per_node=gpus").out)
    assert (
        by_gpus["world_size"],
        by_gpus["hosts"][1]["ranks"],
        by_gpus["ranks"][0]["env"]["WORLD_SIZE"],
    ) == (None, None, None)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-H", "", "--", "touch started"], "the host list is empty"),
        (["--hosts=", "fit.yaml"], "the host list is empty"),
        (["--hostfile", "", "fit.yaml"], "is empty"),
        (["fit.yaml", "--logs", "some"], "--logs takes"),
        (["fit.yaml", "--frobnicate"], "--frobnicate"),
        (["fit.yaml", "touch", "started"], "go after `--`"),
        (["fit.yaml", "--set", "timeouts.jobs=1"], "did you mean `job`?"),
        (["absent.yaml"], "cannot read absent.yaml"),
        (["-H", "a"], "no command"),
        ([], "Usage"),
    ],
)
def test_wrong_usage_gives_2_and_starts_nothing(here, arguments, words):
    here.write_spec("touch started")
    assert words in here.run(*arguments).expect(2).err
    assert not (here.work / "started").exists() and not (here.work / ".state").exists()


def test_version(here):
    assert re.fullmatch(r"tpurun \d+\.\d+\.\d+\n", here.run("--version").expect(0).out)
