"""Small things that go wrong in a day, and what a terminal shows."""

import re
import signal
import time

import pytest

from support.bed import REPOSITORY
from support.programs import python
from support.terminal import Terminal
from support.tools import path_with_new_torch
from support.waiting import wait_until


def test_status_and_ls_fit_80_columns_and_leave_no_stale_frame(here):
    command = f"echo {'é█' * 70}; until [ -e go ]; do sleep 0.02; done; exit 3 # {'long ' * 30}"
    run = here.start_job(command, procs_per_node=2).wait_for("█\n", 2)
    status = Terminal(here, "status").wait_for("last line")
    here.write("go", "")
    run.wait(clean=False).expect(3)
    status.run.wait().expect(0)
    frames, last = status.shown.split("\x1b[?1049l")
    assert frames.startswith("\x1b[?1049h") and "failed" in last and "running" not in last
    listing = Terminal(here, "ls")
    listing.run.wait().expect(0)
    assert run.report["run_id"] in listing.shown and "cause" in listing.shown
    assert (
        max(
            map(
                len,
                re.split(
                    "\n|\x1b", status.shown.replace("\x1b[J", "\n").replace("?1049l", "\n") + listing.shown
                ),
            )
        )
        <= 80
    )


def test_took_leaves_out_the_wait_in_the_queue(cluster):
    bed = cluster(1)
    first = bed.start_job("echo up; until [ -e go ]; do sleep 0.02; done", "--queue").wait_for("] up")
    second = bed.start("fit.yaml", "--queue")
    wait_until(lambda: re.search(r"queued #1 .* [3-9] s", bed.run("ls").out), "three seconds in the queue")
    bed.write("go", "")
    first.wait().expect(0)
    report = second.wait().expect(0).report
    assert 2 <= report["queued"] < report["seconds"]
    took = re.findall(r"([\d.]+) (m?s)\b", bed.run("ls").out.splitlines()[1])[1]
    assert float(took[0]) / (1000 if took[1] == "ms" else 1) == pytest.approx(
        report["seconds"] - report["queued"], abs=0.11
    )


def test_a_virtual_environment_stays_here(cluster):
    bed = cluster(1)
    bed.write("code/.venv/pyvenv.cfg", "home = /nowhere")
    bed.write("code/.venv/bin/python", "#!/bin/sh", 0o755)
    run = bed.job(".venv/bin/python", sync="code").expect(127)
    assert ".venv (a virtual environment)" in run.err and "`setup` makes one" in run.cause["hint"]
    bed.job(".venv/bin/python", sync={"from": "code", "include": [".venv"]}).expect(0)


def test_torchrun_standalone_inside_a_script_draws_the_warning(network):
    bed = network(2)
    bed.write("train.sh", "torchrun --standalone --no-python true")
    run = bed.job("sh train.sh", env={"PATH": path_with_new_torch()}).expect(0)
    assert "launcher-flags" in run.warnings and "trains alone" in run.err


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "resources: {cpus: 2}\nnum_nodes: 2\nworkdir: .\nrun: python a.py\n",
            ["SkyPilot", "`command` for `run`"],
        ),
        ("compute_environment: LOCAL_MACHINE\nnum_machines: 2\n", ["Accelerate", "--config_file"]),
        ("apiVersion: batch/v1\nkind: Job\n", ["Kubernetes", "`container`"]),
    ],
)
def test_another_tools_file_is_called_by_its_name(here, text, words):
    here.write("task.yaml", text)
    said = here.run("task.yaml").expect(2).err
    assert all(word in said for word in words) and "unknown key" not in said


def test_a_setup_that_cannot_be_repeated_survives_a_restart_and_is_explained_later(cluster):
    bed = cluster(1)
    bed.job("[ $TPURUN_ATTEMPT = 1 ]", setup="mkdir repo", restart=1).expect(0)
    assert "has succeeded here before" in bed.run("fit.yaml").expect(125).cause["hint"]


def test_check_and_exec_say_that_setup_has_not_run_yet(cluster):
    bed = cluster(1)
    bed.write_spec("true", setup="touch activate.sh", activate=". ./activate.sh")
    assert "`setup` has not run here yet" in bed.run("check", "fit.yaml").expect(0).out
    assert "`setup` has not run here yet" in bed.run("exec", "fit.yaml", "--", "true").expect(125).err
    bed.run("fit.yaml").expect(0)
    (bed.work / "activate.sh").unlink()
    assert "problem: h1: `activate` failed" in bed.run("check", "fit.yaml").expect(125).out


@pytest.mark.parametrize(
    ("printed", "status"),
    [
        ("loss nan\\n", 1),
        ("\\r 10/99 [00:01, 9it/s, loss=nan]\\r 11/99 [00:01, 9it/s, loss=nan]", 1),
        ("{'loss': inf, 'epoch': 1}\\n", 1),
        ("loss info: 0.3\\n", 0),
    ],
)
def test_the_manuals_pattern_for_a_diverged_loss(here, printed, status):
    pattern = re.search(r'fail: \{line: "(.*)"\}', (REPOSITORY / "docs/hangs.md").read_text())[1]
    here.job(["printf", printed], fail={"line": pattern}).expect(status)


def test_a_breakpoint_names_its_rank_and_gets_a_real_terminal(cluster):
    bed = cluster(2)
    command = python(
        bed, "def train(): learning_rate = 111 * 7; RANK and breakpoint(); say('trained')\ntrain()"
    )
    assert "--stdin 1" in bed.job(command).expect(1).cause["hint"]
    terminal = Terminal(bed, "fit.yaml", "--stdin", "1", "--set=on_disconnect=stop").wait_for("(Pdb) ")
    terminal.type("p learn\t").wait_for("p learning_rate").type("\r").wait_for("777\n(Pdb) ")
    terminal.type("\x1b[A").wait_for("p learning_rate", 2).type("+1\r").wait_for("778\n(Pdb) ").type("c\r")
    terminal.wait_for("trained", 2).run.wait().expect(0)
    assert terminal.echoes()

    terminal = Terminal(bed, "fit.yaml", "--stdin", "1", "--set=timeouts.kill=1s").wait_for("(Pdb) ")
    assert not terminal.echoes()
    terminal.run.signal(signal.SIGINT).wait().expect(130)
    assert terminal.echoes()


# As hydra/_internal/utils.py reports a job's exception.
HYDRA = """
    import traceback
    try: 1 / 0
    except Exception:
        traceback.print_exc()
        sys.stderr.write("\\nSet the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.\\n")
        sys.exit(1)
"""


@pytest.mark.parametrize(
    ("source", "status", "quoted"),
    [
        (
            "import argparse; argparse.ArgumentParser().parse_args(['--lr'])",
            2,
            "unrecognized arguments: --lr",
        ),
        (HYDRA, 1, "ZeroDivisionError: division by zero"),
        ("print('step 3'); sys.exit(4)", 4, "called sys.exit(4)"),
    ],
)
def test_the_error_before_an_exit_is_quoted(here, source, status, quoted):
    assert here.job(python(here, source), procs_per_node=2).expect(status).cause["message"].endswith(quoted)


def test_make_does_not_trust_a_failed_runs_output_that_came_through_via(network):
    bed = network(2)
    bed.write("code/keep", "").parent.chmod(0o777)
    keys = {
        "nodes": ["h1"],
        "via": "h2",
        "sync": "code",
        "outputs": ["model", {"path": "log", "to": "../far"}],
    }
    run = bed.start_job("echo half >model; echo >log; exit 3", **keys).wait(clean=False).expect(3)
    assert time.gmtime((bed.work / "code/model").stat().st_mtime).tm_year == 1980
    assert "log goes to" in run.err and "stays there" in run.err
    bed.wait_until_clean()
