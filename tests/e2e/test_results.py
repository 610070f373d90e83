"""Nothing of the user's is lost, and a run owns its results."""

import os
import re
import signal

import pytest

from support.programs import python
from support.tools import path_with
from support.waiting import wait_until

STUMP = "exec 3>model; echo half >&3; "
OWN_FOLDERS = {
    "workdir": "~/runs/{name}/{run}",
    "outputs": [{"path": "model", "to": "results/{run}"}],
}


def kept(run, name):
    return run.directory / "replaced" / run.directory.name / name


def elsewhere(bed):
    return {"XDG_STATE_HOME": str(bed.work / ".state/elsewhere")}


def has_heard_of(run, name):
    return any(
        '"wrote"' in line and name in line
        for line in (run.directory / "events.jsonl").read_text().splitlines()
    )


@pytest.mark.parametrize(
    ("command", "code"),
    [
        (STUMP + "kill -9 $$", 137),
        (STUMP + "sleep 0.6; kill -SEGV $$", 139),
        (f"sh -c '{STUMP} kill -9 $$'; true", 137),
        (STUMP + "sleep 1000", 124),
        (
            """python3 -c 'import os; f = open("model", "w"); print("half", file=f, flush=True); os.abort()' || exit 3""",
            3,
        ),
    ],
)
def test_a_stump_arrives_under_another_name(cluster, command, code):
    bed = cluster(1)
    bed.write("model", "good")
    run = bed.job(command, sync=".", outputs="model", timeouts={"stall": "3s"}).expect(code)
    assert (bed.work / "model").read_text() == "good" and (bed.work / "model.partial").read_text() == "half\n"
    assert "output-unfinished" in run.warnings
    bed.job("[ ! -e model.partial ]; echo whole >model", sync=".", outputs="model").expect(0)


def test_a_handler_that_is_killed_while_it_saves_leaves_a_stump(cluster):
    bed = cluster(1)
    command = f"trap '{STUMP} sleep 1000' TERM; echo ready; sleep 1000 & wait"
    run = bed.start_job(command, sync=".", outputs="model", timeouts={"kill": "1s"}).wait_for("ready")
    run.signal(signal.SIGINT).wait().expect(130)
    assert (bed.work / "model.partial").exists() and not (bed.work / "model").exists()


def test_a_file_that_was_closed_before_the_kill_is_whole(cluster):
    bed = cluster(1)
    command = f"echo whole >model; until [ -e {bed.work}/go ]; do sleep 0.05; done; sleep 0.3; kill -9 $$"
    run = bed.start_job(command, sync=".", outputs="model")
    wait_until(
        lambda: list(bed.work.glob(".state/tpurun/runs/*/events.jsonl")) and has_heard_of(run, "model"),
        "a look",
    )
    bed.write("go", "")
    assert run.wait().expect(137).warnings == [] and (bed.work / "model").read_text() == "whole\n"


@pytest.mark.parametrize(("second", "code"), [("true", 1), ("echo whole >model", 0)])
def test_a_stump_satisfies_no_later_attempt(cluster, second, code):
    bed = cluster(1)
    command = f"[ $TPURUN_ATTEMPT = 1 ] || {{ {STUMP} kill -9 $$; }}; {second}"
    bed.job(command, sync=".", outputs="model", restart=1).expect(code)
    assert [path.name for path in bed.work.glob("model*")] == ["model.partial" if code else "model"]


def test_a_killed_python_that_the_script_passes_over_has_not_written_its_output(here):
    source = (
        "f = open('model', 'w'); print('half', file=f, flush=True); time.sleep(2); os.kill(os.getpid(), 9)"
    )
    run = here.job(f"{python(here, source)} || true", outputs="model").expect(1)
    assert "unfinished" in run.cause["message"]


def test_a_failed_run_keeps_the_file_that_it_replaces(cluster):
    bed = cluster(1)
    bed.write("out/model", "good").parent.chmod(0o777)
    command = "mkdir -p out; echo worse$TPURUN_ATTEMPT >out/model; exit 3"
    run = bed.job(command, "-q", sync=".", outputs="out", restart=1).expect(3)
    assert (bed.work / "out/model").read_text() == "worse1\n"
    assert [path.read_text() for path in kept(run, "out").iterdir()] == ["good"]
    assert f"replaced/{run.directory.name}" in run.err
    run = bed.job("echo better >out/model", sync=".", outputs="out").expect(0)
    assert run.warnings == [] and not (run.directory / "replaced").exists()


def test_links_arrive_as_links_unless_they_lead_outside(cluster):
    bed = cluster(1)
    command = """
        mkdir -p out/step9; echo w >out/step9/weights
        ln -s step9 out/last; ln -s $PWD/out/step9/weights out/best
        ln -s /etc/passwd out/secret; ln -s ../fit.yaml out/up; ln -s . out/here; ln -s here/../x out/sly
        """
    run = bed.job(command, sync=".", outputs="out").expect(0)
    links = {path.name: os.readlink(path) for path in (bed.work / "out").iterdir() if path.is_symlink()}
    assert links == {"last": "step9", "best": "step9/weights", "here": "."}
    assert run.warnings == ["link-left-out"] and all(
        f"out/{name} ->" in run.err for name in ["secret", "up", "sly"]
    )


def test_an_output_that_is_too_large_to_list_names_the_limit(here):
    many = (
        "os.mkdir('out'); open('out/first', 'w'); [os.link('out/first', f'out/{i}') for i in range(30_001)]"
    )
    run = here.job(python(here, many), outputs="out").expect(1)
    assert "over 30000 files" in run.cause["message"]


def test_a_few_new_files_among_very_many_old_ones_all_arrive(cluster):
    bed = cluster(1)
    out = bed.home("h1") / "tpurun/fit/out"
    bed.job("mkdir -p out/old out/z/deep", sync=".").expect(0)
    for i in range(101_000):
        os.link(out / f"old/{i % 4}", out / f"old/{i}") if i >= 4 else (out / f"old/{i}").touch()
    bed.job("echo x | tee out/new out/z/deep/model", sync=".", outputs="out").expect(0)
    assert sorted(path.name for path in (bed.work / "out").rglob("*")) == ["deep", "model", "new", "z"]


@pytest.mark.parametrize(("is_heard", "keeps_disk"), [(True, True), (True, False), (False, True)])
def test_what_a_lost_host_had_written_is_fetched_or_named(network, is_heard, keeps_disk):
    bed = network(1)
    first = "echo 1 >out/metrics.csv" if is_heard else "exec 3>out/metrics.csv; echo 1 >&3"
    command = (
        f"mkdir -p out; [ $TPURUN_ATTEMPT = 1 ] || {{ {first}; echo ready; sleep 1000; }}; echo m >out/model"
    )
    keys = {"sync": ".", "outputs": "out", "restart": 1, "timeouts": {"host": "2s", "kill": "0s"}}
    run = bed.start_job(command, **keys).wait_for("ready")
    if is_heard:
        wait_until(lambda: has_heard_of(run, "metrics.csv"), "a look")
    bed.crash("h1")
    run.wait_for("restart 1 of 1")
    if not keeps_disk:
        (bed.home("h1") / "tpurun/fit/out/metrics.csv").unlink()
    bed.reboot("h1")
    run.wait().expect(0 if keeps_disk else 1)
    assert (bed.work / "out/model").exists()
    if keeps_disk:
        assert (
            bed.work / ("out/metrics.csv" if is_heard else "out/metrics.csv.partial")
        ).read_text() == "1\n"
    else:
        assert "out/metrics.csv on h1" in run.cause["message"]


def test_a_run_that_would_write_a_live_runs_outputs_is_refused(cluster):
    bed = cluster(2)
    command = f"echo $TPURUN_RUN_ID >model; echo ready; until [ -e {bed.work}/go ]; do sleep 0.05; done"
    bed.write("code/train.py", "").parent.chmod(0o777)
    first = bed.start_job(command, sync="code", outputs="model").wait_for("ready", 2)
    name = first.directory.name
    second = bed.run("fit.yaml").expect(125)
    assert second.cause["kind"] == "output-conflict" and "to: results/{run}" in second.err
    # As from another workstation, so that only the hosts know.
    assert f"the live run {name}" in bed.run("fit.yaml", env=elsewhere(bed)).expect(125).err
    bed.job("touch other", sync="code", outputs="other").expect(0)
    bed.write("go", "")
    first.wait().expect(0)
    assert (bed.work / "code/model").read_text() == name + "\n"


def test_a_run_owns_its_outputs_between_its_attempts_too(cluster):
    bed = cluster(1)
    hook = "[ $TPURUN_ATTEMPT = 0 ] || { echo between; until [ -e go ]; do sleep 0.05; done; }"
    keys = {"sync": ".", "outputs": "model", "restart": 1, "hooks": {"before_attempt": hook}}
    first = bed.start_job("touch model; [ $TPURUN_ATTEMPT = 1 ]", **keys).wait_for("between")
    assert "the live run" in bed.run("fit.yaml").expect(125).err
    bed.write("go", "")
    first.wait().expect(0)


def test_of_two_runs_that_start_at_once_one_goes_on(cluster):
    bed = cluster(3)
    bed.write("code/train.py", "").parent.chmod(0o777)
    bed.write_spec(
        f"touch model; until [ -e {bed.work}/go ]; do sleep 0.05; done", sync="code", outputs="model"
    )
    runs = [bed.start("fit.yaml", env=env) for env in [{}, elsewhere(bed)]]
    wait_until(lambda: any(run.process.poll() is not None for run in runs), "a refusal")
    bed.write("go", "")
    assert sorted(run.wait().code for run in runs) == [0, 125]


def test_runs_of_one_spec_go_side_by_side(cluster):
    bed = cluster(2)
    command = f"echo $TPURUN_RUN_ID >model; echo in $PWD; until [ -e {bed.work}/go ]; do sleep 0.05; done"
    bed.write_spec(command, sync=".", **OWN_FOLDERS)
    runs = [bed.start("fit.yaml").wait_for("] in ", 2) for _ in range(2)]
    bed.write("go", "")
    for run in runs:
        (name,) = set(re.findall(r"/runs/fit/(\S+)", run.wait().expect(0).out))
        assert (bed.work / "results" / name / "model").read_text() == name + "\n"
    assert (
        bed.job(
            "ls -R results", sync=".", **OWN_FOLDERS | {"outputs": {"path": "x", "to": "results/{run}"}}
        ).out.count("model")
        == 0
    )


def test_two_projects_of_one_name_do_not_share_a_folder(cluster):
    bed = cluster(1)
    for project in "ab":
        bed.write(
            f"{project}/fit.yaml",
            f"{{nodes: h1, sync: ., command: 'echo {project} >>checkpoint; cat checkpoint'}}",
        )
    bed.run("exec", "-H", "h1", "--", "mkdir -p ~/tpurun/fit; echo old >~/tpurun/fit/checkpoint").expect(0)
    outputs = [bed.run(f"{project}/fit.yaml", "--no-prefix").expect(0).out.split() for project in "baba"]
    assert outputs == [["old", "b"], ["a"], ["old", "b", "b"], ["a", "a"]]
    assert "old" not in bed.run("exec", "a/fit.yaml", "--", "cat checkpoint").expect(0).out


@pytest.mark.parametrize("wrong", [{"path": "/abs", "to": "x"}, {"path": "m", "fetch": False, "to": "x"}])
def test_a_to_that_can_have_no_effect_is_an_error(here, wrong):
    assert "stays on the hosts" in here.job("true", outputs=[wrong]).expect(2).err


def test_a_file_that_a_daemon_thread_is_still_writing_is_unfinished(cluster):
    bed = cluster(1)
    bed.write("model", "good")
    source = """
        began = threading.Event()
        def store():
            with open("model", "w") as file:
                print("half", file=file, flush=True); began.set(); forever()
        threading.Thread(target=store, daemon=True).start(); began.wait()
        """
    assert "unfinished" in bed.job(python(bed, source), sync=".", outputs="model").expect(1).cause["message"]
    assert (bed.work / "model").read_text() == "good"


def test_two_stars_stand_for_any_number_of_folders(cluster):
    bed = cluster(1)
    command = "mkdir -p out/a/b; touch out/top.pt out/a/b/deep.pt out/a/other"
    bed.job(command, sync=".", outputs="out/**/*.pt").expect(0)
    assert sorted(path.name for path in (bed.work / "out").rglob("*")) == ["a", "b", "deep.pt", "top.pt"]


def test_nothing_is_written_through_a_link_from_an_earlier_fetch(cluster):
    bed = cluster(1)
    bed.job("mkdir -p out/s1; echo one >out/s1/w; ln -s s1 out/last", sync=".", outputs="out").expect(0)
    bed.job("rm out/last; mkdir out/last; echo two >out/last/w", sync=".", outputs="out").expect(0)
    assert [(bed.work / f"out/{name}/w").read_text() for name in ["s1", "last"]] == ["one\n", "two\n"]


def test_a_detached_success_keeps_its_outputs_until_it_is_attached(cluster):
    bed = cluster(2)
    bed.write_spec(
        f"until [ -e {bed.work}/go ]; do sleep 0.05; done; echo $TPURUN_RUN_ID >model",
        sync=".",
        outputs="model",
    )
    name = bed.detach().out
    bed.write("go", "")
    bed.wait_until_clean()
    assert f"tpurun attach {name.strip()}" in bed.run("fit.yaml").expect(125).err
    bed.run("attach", name.strip()).expect(0)
    assert (bed.work / "model").read_text() == name
    bed.run("fit.yaml").expect(0)


@pytest.mark.parametrize(
    ("then", "code"), [("raise", 1), ("torch.save({}, 'model')", 0), ("save('model')", 0)]
)
def test_a_torch_save_that_raises_leaves_a_stump(network, then, code):
    bed = network(1)
    source = f"""
        import torch
        try: os.path.exists("model") or torch.save(lambda: 0, "model")
        except Exception: {then}
        """
    keys = {"sync": ".", "outputs": "model", "restart": 1, "env": {"PATH": path_with("torch")}}
    bed.job(python(bed, source), **keys).expect(code)
    assert [path.name for path in bed.work.glob("model*")] == ["model.partial" if code else "model"]


def test_braces_within_braces_get_a_hint(here):
    here.write("fit.yaml", "command: x\noutputs: [{path: model, to: results/{run}}]")
    assert '"results/{run}"' in here.run("fit.yaml").expect(2).err
