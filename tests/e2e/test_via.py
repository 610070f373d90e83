"""`--via`: tpurun itself runs on a steady machine, here h3, which has nothing of it installed."""

import json
import shutil
import signal

import pytest

from support.bed import require_py_spy
from support.saving import saving_job
from support.waiting import wait_until

HOSTS = {"nodes": ["h1", "h2"]}


def test_hooks_and_restarts_go_on_with_the_laptop_shut(network):
    bed = network(3)
    bed.write("note.sh", f"echo $1 $TPURUN_ATTEMPT $TEST_HOST >>{bed.work}/hooks", 0o755)
    hooks = {"before_attempt": "./note.sh before", "after": "./note.sh after"}
    source = "resume() or gate() or save_safely(1) or sys.exit(7); RANK or save('model')"
    saving_job(bed, source, outputs="model", hooks=hooks, **HOSTS)
    run_id = bed.start("-d", "--via", "h3", "fit.yaml").wait(clean=False).expect(0).out.strip()
    assert bed.processes(host="h0") == []
    assert json.loads(bed.start("status", "--json").wait(clean=False).out)["outcome"] == "running"
    bed.cut("h0")
    bed.write("go", "")
    bed.wait_until_clean()
    assert (bed.work / "hooks").read_text() == "before 0 h3\nbefore 1 h3\nafter 1 h3\n"

    bed.heal("h0")
    assert bed.run("attach").expect(0).out.count("attempt 1 from 1") == 2
    assert (bed.work / "code/model").read_text() == "weights"
    assert bed.run("logs", "--rank", "1").expect(0).out == "attempt 0 from 0\nattempt 1 from 1\n"

    shutil.rmtree(bed.work / ".state")
    (bed.work / "code/model").unlink()
    assert run_id in bed.run("ls", "--via", "h3").expect(0).out
    bed.run("attach", "--via", "h3", run_id).expect(0)
    assert (bed.work / "code/model").exists()
    bed.run("rm", run_id).expect(0)
    assert run_id not in bed.run("ls", "--via", "h3").out + bed.run("ls").out


def test_in_the_foreground_it_is_like_any_run(network):
    bed = network(3)
    bed.write_spec(["false"], via="h3", **HOSTS)
    words = ["sh", "-c", 'echo "$0 ${#SECRET}"; exit $((RANK * 7))', "it's $HOME"]
    run = bed.start("fit.yaml", "-e", "SECRET", "--report", "r.json", "--", *words, env={"SECRET": "a b'c"})
    assert "[1 h2] it's $HOME 5" in run.wait(clean=False).expect(7).lines
    assert bed.read_json("r.json")["cause"]["host"] == "h2"
    bed.wait_until_clean()
    kept = [path for path in bed.home("h3").rglob("*") if path.is_file()]
    assert [path.name for path in kept if b"a b'c" in path.read_bytes()] == []


def test_ctrl_c_stops_the_job_there(network):
    bed = network(3)
    run = bed.start_job("echo up; sleep 1000", via="h3", **HOSTS).wait_for("up", 2)
    run.signal_group(signal.SIGINT).wait(clean=False).expect(130)
    bed.wait_until_clean()


def test_stop_fetch_and_rerun_work_through_it(network):
    require_py_spy()
    bed = network(3)
    source = "RANK or save('model'); mark(f'up{RANK}'); gate()"
    saving_job(bed, source, via="h3", outputs="model", checkpoints=None, **HOSTS)
    bed.start("-d", "fit.yaml").wait(clean=False).expect(0)
    bed.await_file("up0")
    assert "gate" in bed.start("stacks").wait(clean=False).expect(0).out
    bed.start("fetch", "--to", "early").wait(clean=False).expect(0)
    assert [path.read_text() for path in (bed.work / "early").rglob("model")] == ["weights"]
    bed.start("stop").wait(clean=False).expect(0)
    bed.write("go", "")
    bed.start("rerun").wait(clean=False).expect(0)
    bed.wait_until_clean()
    assert [run["outcome"] for run in json.loads(bed.run("ls", "--json").out)] == ["succeeded", "interrupted"]


@pytest.mark.parametrize("is_named", [False, True])
def test_a_private_key_is_only_copied_if_the_spec_says_so(network, is_named):
    bed = network(3)
    key = bed.write("code/key", (bed.home("h0") / ".ssh/id_ed25519").read_text(), 0o600)
    shutil.chown(key, 4242)
    for path in (bed.home("h3") / ".ssh").iterdir():
        if path.name not in ("authorized_keys", "known_hosts"):
            path.unlink()
    via = {"host": "h3", "copy_key": "code/key"} if is_named else "h3"
    run = bed.start_job("true", via=via, sync="code", ssh={"key_file": "code/key"}, **HOSTS).wait(clean=False)
    wait_until(lambda: not bed.processes(), "the end")
    copies = [
        path for path in bed.home("h3").rglob("*") if path.is_file() and path.read_bytes() == key.read_bytes()
    ]
    assert len(copies) == is_named and (run.code == 0) == is_named, run


def test_a_steady_machine_that_cannot_be_reached_starts_nothing(network):
    bed = network(3)
    bed.filter("h3", "tcp dport 22 reject with tcp reset")
    assert "h3" in bed.job("true", via="h3", **HOSTS).expect(125).err


def test_check_and_exec_go_through_it_and_name_it(network):
    bed = network(3)
    bed.write_spec("true", via="h3", **HOSTS)
    assert "through h3" in bed.run("check", "fit.yaml").expect(0).err
    assert bed.address("h3") in bed.run("exec", "fit.yaml", "--", "echo $SSH_CLIENT").expect(0).out
    (bed.home("h3") / ".ssh/id_ed25519").unlink()
    assert "through h3" in bed.run("check", "fit.yaml").expect(125).err
    bed.run("exec", "fit.yaml", "--", "true").expect(125)
    bed.run("check", "fit.yaml", "--via=").expect(0)


def test_its_runs_are_listed_and_removed_as_any_other(network):
    bed = network(3)
    bed.write_spec("sleep 1000", via="h3", **HOSTS)
    name = bed.start("-d", "fit.yaml").wait(clean=False).expect(0).out.strip()
    assert "sleep 1000" in bed.start("ls").wait(clean=False).out
    assert "is live" in bed.start("rm", "--older-than", "0s").wait(clean=False).expect(0).err
    bed.filter("h3", "tcp dport 22 reject with tcp reset")
    assert "may be going on" in bed.start("attach").wait(clean=False).expect(75).err
    bed.filter("h3", None)
    bed.start("stop").wait(clean=False).expect(0)
    assert bed.start("rm", "--older-than", "1d").wait(clean=False).expect(0).out == ""
    bed.start("rm", "--via", "h3", name, "--older-than", "1d").wait(clean=False).expect(0)
    assert name in bed.start("ls").wait(clean=False).out
    assert bed.run("rm", "--older-than", "0s").expect(0).out == f"removed {name}\n"
    assert bed.run("ls").out + bed.run("ls", "--via", "h3").out == ""


def test_a_port_is_relayed(network):
    bed = network(3)
    bed.write("page", "hello")
    server = f"python3 -m http.server --bind 127.0.0.1 --directory {bed.work} 6006"
    run = bed.start_job(server, via="h3", nodes=["h1"], ports=[6006])
    run.wait_for("port 6006 of h1 is at http://localhost:6006").wait_for("Serving HTTP")
    assert bed.spawn("curl", "-fsS", "localhost:6006/page").wait(clean=False).expect(0).out == "hello"
    run.signal_group(signal.SIGINT).wait(clean=False).expect(130)
    bed.wait_until_clean()
