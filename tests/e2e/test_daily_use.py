"""What a researcher meets in a day: ports, appended words, Make, and everyday slips."""

import json
import re
import signal

import pytest

from support.bed import REPOSITORY
from support.programs import python
from support.waiting import wait_until

SERVER = "python3 -m http.server --bind 127.0.0.1 6006"


@pytest.mark.parametrize(
    "command",
    [
        "printf '[%s]' one\n",
        "# it's\nprintf '[%s]' one # two",
        "printf '[%s]' one \\\n  # two\n",
        ["printf", "[%s]", "one"],
    ],
)
def test_append_adds_each_word_as_it_is(here, command):
    run = here.job(command, "--no-prefix", "--append", "--", "a #b", "$HOME; x").expect(0)
    assert run.out == "[one][a #b][$HOME; x]"


def test_an_unset_variable_does_not_stand_for_the_latest_run(here):
    name = here.job("true").expect(0).directory.name
    for words in [["attach"], ["attach", name], ["stop"], ["status"], ["fetch"], ["rerun"], ["rm"]]:
        assert "the name of a run is empty" in here.run(*words, "").expect(2).err


def downloads_whole(bed, port):
    script = f"seq 3 | xargs -P 3 -n 1 sh -c 'curl -fsS --retry 20 --retry-all-errors --retry-delay 1 localhost:{port}/big | cmp - big'"
    bed.spawn("bash", "-c", script).wait(clean=False).expect(0)


def test_a_port_is_brought_here_while_tpurun_runs_or_is_attached(network):
    bed = network(2)
    bed.write("big", "0123456789" * 500_000)
    board = {"name": "board", "command": SERVER, "where": ["h2"], "ready": {"port": 6006}}
    run = bed.start_job("echo up; sleep 1000", services=[board], ports=[{"port": "board", "local": 7007}])
    run.wait_for("port 6006 of h2 is at http://localhost:7007").wait_for("up")
    downloads_whole(bed, 7007)
    run.signal(signal.SIGINT).wait().expect(130)

    bed.write_spec(SERVER, ports=[6006], transport="openssh", hooks={"after": "true"})
    bed.start("-d", "fit.yaml").wait(clean=False).expect(0)
    with bed.listen(6006):
        attached = bed.start("attach").wait_for("port 6006 of h1 is at")
        downloads_whole(bed, re.search(r"localhost:(\d+) \(port 6006 here", attached.err)[1])
    bed.start("stop").wait(clean=False).expect(0)
    attached.wait(clean=False).expect(143)
    bed.wait_until_clean()


def test_a_job_on_this_machine_keeps_its_own_port(network):
    bed = network(0)
    run = bed.start_job(f"until [ -e go ]; do sleep 0.02; done; {SERVER}", ports=[6006]).wait_for(
        "localhost:6006"
    )
    bed.write("go", "")
    run.wait_for("Serving HTTP").signal(signal.SIGINT).wait().expect(130)


@pytest.mark.parametrize(
    "keys", [{"nodes": ["localhost"]}, {"sync": {"exclude": [".*"]}}], ids=["in place", "fetched"]
)
def test_make_runs_a_job_again_that_failed_after_writing_its_output(cluster, keys):
    bed = cluster(1)
    bed.write(
        "Makefile",
        re.search(r"```make\n(.*?)```", (REPOSITORY / "docs/migrating.md").read_text(), re.DOTALL)[1],
    )
    bed.write("train.py", "")
    bed.write_spec(
        f"mkdir -p out; echo $RANDOM >out/model.bin; test -e {bed.work}/mended",
        outputs=["out/model.bin"],
        **keys,
    )
    for _ in range(2):
        bed.spawn("make").wait().expect(2)
    bed.write("mended", "")
    assert "tpurun fit.yaml" in bed.spawn("make").wait().expect(0).out
    assert "up to date" in bed.spawn("make").wait().expect(0).out


def test_limits_and_the_mask_carry_over_from_activate(cluster):
    command = "echo $(ulimit -s) $(umask) $TPURUN_LIMITS; [ $(ulimit -Sl) = $(ulimit -Hl) ]"
    assert (
        cluster(1).job(command, "--no-prefix", activate="ulimit -s 4096; umask 027").expect(0).out
        == "4096 0027\n"
    )


@pytest.mark.parametrize("call", ["breakpoint()\npass", "input()"])
def test_a_forgotten_prompt_names_the_flag(here, call):
    assert "--stdin" in here.job(python(here, call)).expect(1).cause["hint"]


def test_a_script_with_the_line_ends_of_windows_is_named(here):
    here.write("train.sh", "", 0o755).write_bytes(b"#!/bin/bash\r\ncd .\r\necho done\r\n")
    for command in ("./train.sh", ["./train.sh"]):
        run = here.job(command)
        assert run.code != 0 and "CRLF" in run.cause["hint"]
    assert here.job("bash train.sh").expect(0).warnings == ["line-ends"]
    here.write("train.py", "").write_bytes(b"print(1)\r\n")
    assert here.job("python3 ./train.py").expect(0).warnings == []


def test_a_bus_error_gives_the_size_and_use_of_shared_memory(network):
    bed = network(1)
    bed.as_root("h1", "mount -o remount,size=8m /dev/shm")
    source = "import mmap; f = open('/dev/shm/x', 'w+b'); f.truncate(1 << 25); mmap.mmap(f.fileno(), 0).write(bytes(1 << 25))"
    assert re.search(
        r"/dev/shm .* 8(.0)? MiB of 8(.0)? MiB", bed.job(python(bed, source)).expect(135).cause["hint"]
    )


def test_every_kind_is_explained_and_a_failure_says_so(here):
    kinds = re.findall(r"X\((\w+)\)", (REPOSITORY / "base/problem.h").read_text())
    explained = here.run("explain").expect(0).lines
    assert explained == sorted({kind.replace("_", "-") for kind in kinds} - {"none", "X"})
    assert "tpurun explain exit" in here.job("exit 3").err
    assert here.run("explain", "OOM").expect(0).out.startswith("oom: The kernel killed")
    assert "did you mean" in here.run("explain", "stal").expect(2).err


def test_a_plan_of_thousands_of_hosts_grows_linearly(here):
    def size(hosts):
        run = here.run(
            "plan", "--json", "-H", f"n[1-{hosts}]", "--set", "framework=tensorflow", "--", "true"
        ).expect(0)
        assert json.loads(run.out)["ranks"][0]["env"]["TPURUN_HOSTS"].count(",") == hosts - 1
        return len(run.out)

    assert size(4096) < 4.2 * size(1024)


def test_the_tutorial_works_as_it_is_printed(network):
    """A block that begins with a file's name is that file. Each line of the other shell blocks is typed at a prompt."""
    bed = network(2)
    with bed.hosts_file("h0").open("a") as hosts:
        hosts.write(f"{bed.address('h1')} gpu1\n{bed.address('h2')} gpu2\n")
    project = bed.work / "project"
    project.mkdir()
    project.chmod(0o777)
    shown = ""
    page = (REPOSITORY / "docs/tutorial.md").read_text()
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if name := re.match(r"# (\S+\.\w+)\n", block):
            (project / name[1]).write_text(block)
        elif language == "sh":
            for line in block.splitlines():
                run = bed.spawn("bash", "-c", f"cd project; {line}").wait(clean=False)
                shown += run.expect(1 if "exits with 1" in line else 0).out + run.err
        else:
            assert all(part.strip() in shown for line in block.splitlines() for part in line.split("...")), (
                shown
            )
    wait_until(lambda: len(list(project.glob("results/*/model.txt"))) == 4, "all results")
    bed.wait_until_clean()
