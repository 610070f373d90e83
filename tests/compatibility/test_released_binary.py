"""Runs that an earlier release itself has made, live ones too, are taken up by this one."""

import json
import os
import shutil

import pytest

UNTIL_GO = "until [ -e {bed.work}/go ]; do sleep 0.05; done"


@pytest.fixture
def bed(network):
    """Its `released` starts that release."""
    bed = network(2)
    binary = shutil.copy(os.environ["TPURUN_RELEASED"], bed.root / "tpurun")
    bed.released = lambda *arguments: bed.spawn(binary, *arguments)
    bed.write("code/data", "v1\n").parent.chmod(0o777)
    return bed


def detach(bed, command, **keys):
    bed.write_spec(command.format(bed=bed), **keys)
    return bed.released("-d", "fit.yaml").wait(clean=False).expect(0)


def look(bed, *arguments):
    return bed.start(*arguments).wait(clean=False).expect(0).out


def test_a_live_run_is_shown_and_attached(bed):
    started = detach(
        bed,
        f"echo first; {UNTIL_GO}; echo last; cat data >model",
        sync="code",
        outputs="model",
        hooks={"after": "echo $TPURUN_OUTCOME >ended"},
    )
    assert "detached" in look(bed, "ls")

    attached = bed.start("attach").wait_for("] first", 2)
    bed.write("go", "")
    assert attached.wait().expect(0).lines == ["[0 h1] first", "[0 h1] last", "[1 h2] first", "[1 h2] last"]
    assert (bed.work / "code/model").read_text() == "v1\n"
    assert (bed.work / "ended").read_text() == "succeeded\n" and started.states == ["succeeded"] * 2


def test_a_live_run_is_stopped(bed):
    started = detach(bed, "trap 'echo saved; exit' TERM; touch up$RANK; sleep 1000 & wait", restart=2)
    bed.await_file("up0")
    bed.await_file("up1")

    bed.run("stop").expect(0)
    assert (started.report["outcome"], started.report["exit_code"]) == ("interrupted", 143)
    assert bed.run("logs").out.count("saved") == 2


def test_a_run_in_the_foreground_is_stopped(bed):
    bed.write_spec("echo up; sleep 1000")
    run = bed.released("fit.yaml").wait_for("] up", 2)
    assert "running" in look(bed, "ls")
    look(bed, "stop")
    run.wait().expect(143)


def test_a_live_run_that_fails_is_restarted(bed):
    started = detach(bed, f"{UNTIL_GO}; [ $TPURUN_ATTEMPT$RANK != 01 ] || exit 7", restart=1)
    attached = bed.start("attach")

    bed.write("go", "")
    attached.wait().expect(0)
    assert [attempt["exit_code"] for attempt in started.report["earlier_attempts"]] == [7]


def test_an_ended_run_opens_whole_and_its_work_folder_is_used_again(bed):
    bed.write("code/old", "")
    bed.write_spec("echo out; echo err >&2; echo x >>ckpt; exit $((RANK * 3))", sync="code")
    run = bed.released("fit.yaml").wait().expect(3)
    assert json.loads(look(bed, "status", "--json")) == run.report and "failed" in look(bed, "ls")
    assert look(bed, "logs", "--rank", "1") == bed.released("logs", "--rank", "1").wait().out != ""
    bed.run("attach").expect(3)

    (bed.work / "code/old").unlink()
    directory = run.directory
    assert "[1 h2] x" in bed.job("[ ! -e old ]; [ $RANK = 0 ] || cat ckpt", sync="code").expect(0).out
    bed.run("rm", directory.name).expect(0)
    assert not directory.exists()
