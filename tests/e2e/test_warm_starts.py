"""Under `restart`, the next attempt's Pythons have imported their packages, and behave as if they had not."""

import re
import textwrap
from pathlib import Path

import pytest

from support.saving import TIMEOUTS, causes
from support.standbys import await_standbys, is_waiting, standbys, warmth
from support.tools import path_with, path_with_new_torch
from support.waiting import wait_until

# The first variables of the process tell in which attempt it was started.
HEAVY = """
import os, random
IS_EARLY = b"TPURUN_STANDBY" in open("/proc/self/environ", "rb").read()
MODE, NOISE = os.environ.get("MODE"), random.random()
print("heavy is loaded")
"""
BODY = """
import os, sys, time
attempt = int(os.environ["TPURUN_ATTEMPT"])
print(f"attempt {attempt} rank {os.environ['RANK']} early={heavy.IS_EARLY} mode={heavy.MODE} noise={heavy.NOISE}")
while attempt == 0 and not os.path.exists("fail"): time.sleep(0.02)
sys.exit(3 if attempt == 0 else 0)
"""


def start(
    bed, opening="import heavy", command="python3 job.py", *, flags=(), packages=None, body=BODY, **keys
):
    for name, source in {"heavy": HEAVY, **(packages or {})}.items():
        bed.write(f"site-packages/{name}.py", textwrap.dedent(source))
    bed.write("job.py", textwrap.dedent(opening) + body)
    env = {"PYTHONPATH": str(bed.work / "site-packages"), **keys.pop("env", {})}
    return bed.start_job(command, "-v", *flags, **{"restart": 1, "env": env, "timeouts": TIMEOUTS, **keys})


def restart(bed, run):
    bed.write("fail", "")
    return run.wait().expect(0)


def await_rehearsal(bed):
    """It must wait for the file `seen`, so that it cannot be missed."""

    def rehearses():
        return any(each.env.get("TPURUN_STANDBY", "").startswith("rehearse") for each in bed.processes())

    wait_until(rehearses, "the rehearsal")
    bed.write("seen", "")
    wait_until(lambda: not rehearses(), "its end")


@pytest.mark.parametrize(
    "command", ["python3 job.py", "exec python3 -u -m job --name 'a b'", ["python3", "job.py"]], ids=str
)
def test_a_worker_starts_with_its_packages_imported(network, command):
    bed = network(2)
    run = start(bed, command=command, procs_per_node=2)
    await_standbys(bed, 4)
    assert run.out.count("heavy is loaded") == 4
    restart(bed, run)
    assert sorted(re.findall(r"attempt 1 rank (\d) early=True", run.out)) == ["0", "1", "2", "3"]
    assert run.out.count("heavy is loaded") == 8 and len(set(re.findall(r"noise=(\S+)", run.out))) == 8
    assert "rank 3 on h2 starts warm" in run.err


@pytest.mark.parametrize("flags", [(), ("-d",)])
def test_a_spare_is_warm_and_learns_its_rank_at_the_release(network, flags):
    bed = network(3)
    run = start(bed, flags=flags, nodes="h[1-2]", spares="h3")
    await_standbys(bed, 3)
    bed.crash("h1")
    run = run.wait(clean=not flags).expect(0)
    run = bed.run("attach").expect(0) if flags else run
    assert "[0 h3] attempt 1 rank 0 early=True" in run.out and "[1 h2] attempt 1 rank 1 early=True" in run.out


def test_an_import_gets_the_variables_that_the_script_sets_above_it(network):
    bed = network(1)
    bed.write("own/__init__.py", "import os\nos.environ.setdefault('MODE', 'fast')\nfrom . import deep\n")
    bed.write("own/deep.py", "import heavy\nopen('ran', 'a').write('x')\n")
    run = start(bed, "import own\nimport heavy\n")
    await_standbys(bed, 1)
    assert (bed.work / "ran").read_text() == "x"
    assert "attempt 1 rank 0 early=True mode=fast" in restart(bed, run).out


LATE = {
    "a computed variable": ("import os\nos.environ['MODE'] = os.environ['TPURUN_ATTEMPT']", ""),
    "other work": ("import random\nrandom.seed(1)", ""),
    "it reads the attempt": ("import acts", "import os; os.environ['MASTER_PORT']"),
    "it writes": ("import acts", "open('written', 'a').write('x')"),
    "it connects": ("import acts", "import socket; socket.socket().connect_ex(('127.0.0.1', 9))"),
    "it opens a device": ("import acts", "try: open('/dev/nvidia0')\nexcept BaseException: pass"),
    "it reads the checkpoint": ("import acts", "try: open('ckpt/last.pt')\nexcept OSError: pass"),
    "it starts a thread": (
        "import acts",
        "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
    ),
    "it joins MPI": ("import acts", "import mpi4py"),
    "it adds to the script's variable": (
        "import os\nos.environ['A'] = 'a'\nimport acts",
        "import os; os.environ['A'] += 'b'",
    ),
}


@pytest.mark.parametrize("case", LATE)
def test_what_follows_a_doubtful_step_is_imported_by_the_worker(network, case):
    bed = network(1)
    step, acts = LATE[case]
    packages = {
        "harmless": "import importlib.util; importlib.util.find_spec('mpi4py')",
        "mpi4py/__init__": "",
        "acts": acts,
        "heavy": HEAVY + "IS_EARLY = not hasattr(__import__('__main__'), 'harmless')",
    }
    run = start(bed, f"import harmless\n{step}\nimport heavy\n", packages=packages, checkpoints="ckpt")
    await_standbys(bed, 1)
    restart(bed, run)
    assert "attempt 1 rank 0 early=False" in run.out and warmth(run)[0].startswith("starts warm")
    assert case != "it writes" or (bed.work / "written").read_text() == "xx"


@pytest.mark.parametrize(
    ("command", "keys", "why"),
    [
        ("touch began; python3 job.py", {}, "more than a plain"),
        ("python3 -u -I -c 'exec(open(\"job.py\").read())'", {}, "more than a plain"),
        ("python3 job.py $TPURUN_ATTEMPT", {}, "TPURUN_ATTEMPT has changed"),
        ("python3 job.py", {"env": {"SEED": "$TPURUN_ATTEMPT"}}, "SEED has changed"),
    ],
)
def test_in_doubt_a_worker_starts_cold_and_says_why(network, command, keys, why):
    bed = network(1)
    opening = "import sys; sys.path.append('site-packages')\nimport heavy\n"
    run = start(bed, opening, command, **keys).wait_for("attempt 0")
    if "changed" in why:
        await_standbys(bed, 1)
    restart(bed, run)
    assert "attempt 1 rank 0 early=False" in run.out and re.search(
        f"rank 0 on h1 starts cold: .*{why}", run.err
    )


def test_a_python_that_shuts_the_hook_out_never_runs_the_script_early(network):
    bed = network(1)
    wrapper = '#!/bin/sh\n[ -z "$TPURUN_STANDBY" ] || until [ -e seen ]; do sleep 0.02; done\nexec /usr/bin/python3 -E "$@"\n'
    bed.write("bin/python3", wrapper, 0o755)
    opening = "import sys; sys.path.append('site-packages')\nimport heavy\nopen('ran', 'a').write('x')\n"
    run = start(bed, opening, "bin/python3 job.py")
    await_rehearsal(bed)
    restart(bed, run)
    assert (bed.work / "ran").read_text() == "xx" and "without tpurun's hook" in run.err


@pytest.mark.parametrize("changed", ["site-packages/heavy.py", "job.py"])
def test_a_standby_whose_files_have_changed_starts_afresh(network, changed):
    bed = network(1)
    run = start(bed)
    (standby,) = await_standbys(bed, 1)
    wait_until(lambda: is_waiting(standby), "it to wait")
    edit = "MODE = 'new'\n" if "heavy" in changed else "import os; os.environ['MODE'] = 'new'\n"
    text = (bed.work / changed).read_text()
    bed.write(changed, text + edit if "heavy" in changed else edit + text)
    assert (
        "attempt 1 rank 0 early=False mode=new" in restart(bed, run).out and "has changed" in warmth(run)[0]
    )


@pytest.mark.parametrize(
    "look",
    [
        "open('conf/mode').read()",
        "os.path.exists('conf/new')",
        "pathlib.Path('conf/new').is_file()",
        "len(os.listdir('conf'))",
    ],
)
def test_a_standby_is_dropped_when_a_file_that_an_import_has_consulted_changes(network, look):
    bed = network(1)
    bed.write("conf/mode", "old")
    run = start(bed, packages={"heavy": HEAVY + f"import pathlib; MODE = {look}"})
    (standby,) = await_standbys(bed, 1)
    wait_until(lambda: is_waiting(standby), "it to wait")
    bed.write("conf/mode", "newer")
    bed.write("conf/new", "")
    assert len(set(re.findall(r"mode=(\w+)", restart(bed, run).out))) == 2 and "has changed" in warmth(run)[0]


def test_an_import_knows_the_module_that_is_run(network):
    bed = network(1)
    run = start(bed, command="python3 -m job", packages={"heavy": HEAVY + "import sys; MODE = sys.argv[0]"})
    await_standbys(bed, 1)
    assert f"early=True mode={bed.work}/job.py" in restart(bed, run).out


def test_a_standby_is_the_first_to_be_killed_and_is_never_a_cause(network):
    bed = network(1)
    run = start(bed)
    (standby,) = await_standbys(bed, 1)
    wait_until(lambda: Path(f"/proc/{standby.pid}/oom_score_adj").read_text() == "1000\n", "its score")
    standby.kill()
    wait_until(lambda: not standbys(bed), "its end")
    restart(bed, run)
    assert causes(run.report) == [("exit", "h1")] and warmth(run) == [
        "starts cold: its standby has been killed"
    ]


def test_a_warm_worker_has_the_priority_of_a_cold_one(network):
    bed = network(1)
    shown = "print(open('/proc/self/oom_score_adj').read().strip(), os.nice(0), os.sched_getscheduler(0), sys.path, sys.argv)\n"
    run = start(bed, body=BODY.replace("while", shown + "while"))
    await_standbys(bed, 1)
    cold, warm = [line for line in restart(bed, run).out.splitlines() if "job.py" in line]
    assert cold == warm and "early=True" in run.out


def test_a_host_that_is_short_of_memory_gives_its_standby_up(network):
    bed = network(1)
    run = start(bed)
    await_standbys(bed, 1)
    bed.write("meminfo", "MemTotal: 8000000 kB\nMemAvailable: 1000000 kB\n")
    bed.as_root("h1", "mount --bind meminfo /proc/meminfo")
    wait_until(lambda: not standbys(bed), "its end")
    restart(bed, run)
    assert "too little memory" in warmth(run)[0]


def test_it_can_be_turned_off(network):
    bed = network(1)
    # A standby would be there long before this job's end.
    run = start(
        bed,
        body=BODY.replace("while", "time.sleep(4 - 4 * attempt)\nwhile"),
        restart={"max": 1, "warm": False},
    )
    assert "attempt 1 rank 0 early=False" in restart(bed, run).out and warmth(run) == []


DDP = """
import hashlib, os, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
print(f"seed {torch.initial_seed()} {torch.rand(1).item()}")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
optimizer = torch.optim.AdamW(model.parameters())
for step in range(5):
    optimizer.zero_grad(); model(torch.randn(4, 8)).square().mean().backward(); optimizer.step()
print("weights", hashlib.sha256(model.module.weight.detach().numpy().tobytes()).hexdigest())
dist.barrier(); dist.destroy_process_group()
while os.environ["TPURUN_ATTEMPT"] == "0" and not os.path.exists("fail"): time.sleep(0.02)
sys.exit(3 * (os.environ["TPURUN_ATTEMPT"] == "0"))
"""


def test_ddp_trains_the_same_weights_warm_and_its_imports_are_no_training(network):
    bed = network(3)
    run = start(bed, "", body=DDP, env={"PATH": path_with_new_torch()}, nodes="h[1-2]", spares="h3")
    run.wait_for("weights", 2)
    await_standbys(bed, 3)
    bed.crash("h1")
    assert "[W" not in run.wait().expect(0).err
    assert warmth(run) == ["starts warm"] * 2 and len(set(re.findall(r"weights (\w+)", run.out))) == 1
    assert run.report["time"]["starting"] > 1 and run.report["time"]["lost"][0]["starting"] > 0


def test_jax_gets_the_options_that_are_set_above_its_import(network):
    bed = network(1)
    opening = "import os\nos.environ['JAX_ENABLE_X64'] = '1'\nimport jax.numpy as jnp\nimport heavy\n"
    run = start(bed, opening, body="print(jnp.ones(1).dtype)" + BODY, env={"PATH": path_with("jax")})
    await_standbys(bed, 1)
    assert restart(bed, run).out.count("float64") == 2 and "attempt 1 rank 0 early=True" in run.out
