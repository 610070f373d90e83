"""What was that run? Its outputs' hashes, its lines' times, and how it differs from another."""

import json
import os
import re
import time

import pytest

from support.waiting import wait_until

# XXH3 of no bytes, from xxHash's own tests.
HASH_OF_NOTHING = "2d06800538d394c2"


def makers(bed, name):
    return [run["run_id"] for run in json.loads(bed.run("ls", "--json", "--made", name).expect(0).out)]


@pytest.mark.parametrize("hosts", [0, 2])
def test_a_file_is_traced_to_its_run_wherever_it_has_gone(cluster, hosts):
    bed = cluster(hosts)
    bed.write("code/keep", "").parent.chmod(0o777)
    command = "[ $TPURUN_RANK = 0 ] || exit 0; mkdir -p out; : >out/empty; yes $SEED | head -c 3000000 >out/model || :; date >kept"
    keys = {"sync": "code"} if hosts else {}
    outputs = ["out/", {"path": "kept", "fetch": False}]
    folder = bed.work / ("code" if hosts else "")
    runs = []
    for seed in "121":
        runs.append(bed.job(command, f"--env=SEED={seed}", outputs=outputs, **keys).expect(0).report)
        (folder / "out/model").rename(bed.work / f"model-{seed}")
    listed = {each["path"]: each for each in runs[0]["outputs"]}
    assert (listed["out/model"]["bytes"], listed["out/model"]["to"]) == (3000000, str(folder / "out/model"))
    assert listed["out/empty"]["hash"] == HASH_OF_NOTHING and listed["kept"]["to"] is None
    assert makers(bed, "model-1") == [runs[2]["run_id"], runs[0]["run_id"]]
    assert makers(bed, "model-2") == [runs[1]["run_id"]]
    bed.write("other", "3\n" * 1500000)
    assert "no stored run" in bed.run("ls", "--made", "other").expect(1).err
    assert "cannot read absent" in bed.run("ls", "--made", "absent").expect(2).err


def test_a_file_that_was_fetched_while_its_run_goes_on_is_traced(cluster):
    bed = cluster(1)
    bed.write("code/keep", "").parent.chmod(0o777)
    run = bed.start_job("echo weights >model; echo saved; sleep 1000", sync="code", outputs="model")
    run.wait_for("saved")
    bed.run("fetch").expect(0)
    assert makers(bed, "code/model") == [run.directory.name]


def test_an_object_in_a_bucket_is_traced_too(s3):
    server = s3(1)
    bed = server.bed
    report = (
        bed.job("echo weights >model", outputs=[{"path": "model", "to": "s3://bkt/a"}], workdir="~")
        .expect(0)
        .report
    )
    assert report["outputs"][0]["to"] == "s3://bkt/a/model"
    bed.write("copy", server.get("a/model").decode())
    assert makers(bed, "copy") == [report["run_id"]]


@pytest.mark.parametrize("detached", [False, True])
def test_each_line_has_the_time_at_which_it_came(cluster, detached):
    bed = cluster(1)
    bed.write_spec(
        "for gate in a b c; do until [ -e $gate ]; do sleep 0.02; done; date +%s; touch $gate.done; done"
    )
    bed.detach() if detached else bed.start("fit.yaml")
    for gate in "abc":
        bed.write(gate, "")
        bed.await_file(f"{gate}.done")
        later = time.time() + 3
        wait_until(lambda later=later: time.time() > later, "the clock to move on")
    bed.start("attach").wait(clean=False).expect(0)
    lines = bed.run("logs", "--timestamps", "--rank", "0", env={"TZ": "UTC"}).expect(0).lines
    for line in lines:
        printed = int(line.split()[-1])
        assert line[:19] in [time.strftime("%F %T", time.gmtime(printed + delay)) for delay in range(-1, 3)]
    assert len(lines) == 3


@pytest.mark.parametrize(
    ("first", "again", "printed"),
    [
        ([], ["--append", "--", "b c"], "[spec][b c]"),
        (["--append", "--", "a"], ["--append", "--", "b"], "[spec][a][b]"),
        (["--append", "--", "a"], ["--", "printf new"], "new"),
        (["--", "printf '[%s]' \"$X\" 'é'"], ["-e", "X=1", "--append", "--", "b"], "[1][é][b]"),
        (["--", "printf", "[%s]", "a"], ["--append", "--", "b"], "[a][b]"),
        (["-e", "X=1", "-e", "Y=1", "--", "printf $X$Y$Z"], ["-e", "Y=2", "--set", "env.Z=3"], "123"),
        (["-e", "X=1", "-e", "Y=1", "--", "printf $X$Y"], ["--set", "env.X=2"], "21"),
        (["-e", "X=1", "--", "printf $X"], ["--set", "Env={X: 2}"], "2"),
        (["--", "printf old"], ["--set", "command=printf new"], "new"),
        (["--append", "--", "a"], ["--set", "command=printf '<%s>'"], "<a>"),
        (["--procs-per-node=2", "--", "printf $TPURUN_WORLD_SIZE"], ["--set", "procs_per_node=1"], "1"),
    ],
)
def test_the_flags_of_rerun_go_on_top_of_the_runs_own(here, first, again, printed):
    here.job("printf '[%s]' spec", *first).expect(0)
    assert here.run("rerun", "--no-prefix", *again).expect(0).out == printed
    assert here.run("rerun", "--no-prefix").expect(0).out == printed


def test_rerun_moves_the_same_code_to_other_hosts_and_misses_a_variable(cluster):
    bed = cluster(2)
    bed.write("code/word", "old")
    bed.write_spec("cat word", sync="code", forward_env=["TOKEN"])
    bed.run("fit.yaml", "-H", "h1", env={"TOKEN": "s3cret"}).expect(0)
    bed.write("code/word", "new")
    run = bed.run("rerun", "-H", "h2").expect(0)
    assert run.lines == ["[0 h2] old"] and "TOKEN" in run.err and run.warnings == ["spec"]
    assert bed.run("rerun", "--set", "nodes=[h1]").expect(0).lines == ["[0 h1] old"]


def test_rerun_says_that_it_starts_afresh_too(here):
    here.job("mkdir -p ckpt; date >ckpt/a", "--fresh", checkpoints="ckpt/").expect(0)
    assert "with --fresh" in here.run("rerun").expect(0).err


def test_diff_shows_the_code_the_spec_and_the_flags(cluster):
    bed = cluster(1)
    for name in ("same", "changed", "gone", "tool"):
        bed.write(f"code/{name}", f"{name}\n")
    first = bed.job("true", sync="code").expect(0).report["run_id"]
    assert bed.run("diff").expect(0).out == ""
    bed.write("code/changed", "edited\n")
    bed.write("code/a dir/new", "added\n")
    (bed.work / "code/gone").unlink()
    os.chmod(bed.work / "code/tool", 0o755)
    bed.write_spec(": other", sync="code")
    changes = {"-changed", "+edited", "-gone", "+added"}
    now = bed.run("diff", first).expect(1)
    assert changes <= set(now.lines) and "now/tool is executable" in now.out and ": other" in now.out
    assert {f"{first}/gone is only there", "now/a dir/new is only there"} <= set(now.lines)
    assert "same" not in now.out and "command line" not in now.out
    second = bed.run("fit.yaml", "-e", "LR=3").expect(0).report["run_id"]
    bed.write("code/changed", "later\n")
    both = bed.run("diff", first, second).expect(1)
    assert changes | {"+tpurun run fit.yaml --env=LR=3", f"--- {first}/changed"} <= set(both.lines)
    assert bed.run("diff", first, first).expect(0).out == ""
    assert "two runs" in bed.run("diff", first, first, first).expect(2).err


def test_diff_shows_what_the_hosts_had_beside_the_snapshot(cluster):
    bed = cluster(1)
    bed.write("code/word", "ours")
    bed.write("corpus/a", "one")
    data = [{"from": "corpus", "to": "data"}]
    first = bed.job("echo theirs >word", sync="code", data=data).expect(0).report
    assert bed.run("diff").expect(0).out == ""
    bed.write("corpus/a", "two")
    second = bed.run("rerun").expect(0).report
    shown = bed.run("diff", first["run_id"], second["run_id"]).expect(1).out
    assert first["data"][0]["hash"] in shown and second["data"][0]["hash"] in shown
    assert "+h1 has its own, newer word" in shown


def test_an_output_that_bears_its_hosts_name_is_no_code(cluster):
    bed = cluster(2)
    bed.write("code/model.py", "").parent.chmod(0o777)
    bed.job("echo $TPURUN_RANK | tee m.csv model", sync="code", outputs=["m.csv", "model"]).expect(0)
    assert (bed.work / "code/m.h2.csv").exists() and (bed.work / "code/model.h2").exists()
    assert bed.run("diff").expect(0).out == ""
    bed.job(
        "test -e model.py -a ! -e m.h2.csv -a ! -e model.h2; touch m.csv model",
        sync="code",
        outputs=["m.csv", "model"],
    ).expect(0)


def test_attach_gives_the_length_of_all_attempts(cluster):
    bed = cluster(1)
    bed.write_spec("[ $TPURUN_ATTEMPT = 1 ] || { sleep 3; exit 1; }", restart=1)
    bed.start("-d", "fit.yaml").wait(clean=False).expect(0)
    wait_until(lambda: "succeeded" in bed.start("ls").wait(clean=False).out, "the run's end")
    assert float(re.search(r"finished in ([\d.]+) s", bed.run("attach").expect(0).err)[1]) >= 3
