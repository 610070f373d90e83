"""The console and the logs: no line is torn or lost, and no reader holds the job."""

import os
import pty
import random
import re
import subprocess

import pytest

from support.waiting import wait_until

FLOOD = 'seq -f "$TPURUN_RANK %099g" 200000'
MEMORY_BOUND_KB = 40_000


def expect_whole_flood(text, ranks):
    seen = [0] * ranks
    for line in text.splitlines():
        rank = int(line[1])
        seen[rank] += 1
        assert line.endswith(f"] {rank} {seen[rank]:099}") and len(line) in (108, 115), line
    assert seen == [200000] * ranks


def peak_memory(bed, name):
    return max(int(process.status("VmHWM")) for process in bed.processes(name))


def test_each_stream_goes_to_its_own_and_tpuruns_words_to_stderr(cluster):
    run = cluster(1).job("echo out; echo err >&2; printf 'no line end'").expect(0)
    assert run.out == "[0 h1] out\n[0 h1] no line end\n"
    assert [line for line in run.err.splitlines() if not line.startswith("tpurun: ")] == ["[0 h1] err"]
    assert re.match(r"tpurun: fit-\w{4}: 1 worker on 1 host, started in ", run.err)


@pytest.mark.parametrize(
    ("which", "ranks"), [("all", "0123"), ("chief", "0"), ("none", ""), ("1,2-3", "123")]
)
def test_the_console_shows_the_chosen_ranks_and_the_logs_keep_all(here, which, ranks):
    run = here.job("echo $RANK", "--logs", which, "--no-prefix", "-q", procs_per_node=4).expect(0)
    assert ("".join(run.lines), run.err) == (ranks, "")
    assert [(run.directory / f"rank-{i}.log").read_text() for i in range(4)] == ["0\n", "1\n", "2\n", "3\n"]


def test_quiet_still_names_a_failure(here):
    assert here.job("exit 3", "-q").expect(3).err.startswith("tpurun: failed after")


@pytest.mark.parametrize("transport", ["auto", "openssh"])
def test_a_flood_tears_and_loses_nothing(cluster, transport):
    expect_whole_flood(cluster(2).job(FLOOD, procs_per_node=2, transport=transport).expect(0).out, 4)


def test_a_line_that_is_written_slowly_stays_whole(here):
    command = """
        if [ $RANK = 0 ]; then printf 'first half, '; echo noise >&2; sleep 0.3; touch begun; until [ -e other ]; do sleep 0.01; done; echo second half
        else until [ -e begun ]; do sleep 0.01; done; echo other; touch other; fi
    """
    assert here.job(command, "--no-prefix", procs_per_node=2).lines == ["first half, second half", "other"]


def test_a_line_of_100_mb_stays_whole_in_bounded_memory(cluster):
    bed = cluster(2)
    command = """
        if [ $RANK = 0 ]; then head -c 100000000 /dev/zero | tr '\\0' x; echo; touch written; echo written >&2
        else until [ -e written ]; do echo between; sleep 0.01; done; fi
        until [ -e go ]; do sleep 0.05; done
    """
    run = bed.start_job(command)
    wait_until(lambda: "written" in run.err, "the line")
    wait_until(lambda: len(run.out_bytes) > 100_000_000, "the console")
    assert peak_memory(bed, "tpurun") < MEMORY_BOUND_KB and peak_memory(bed, "tpurun-agent") < MEMORY_BOUND_KB
    bed.write("go", "")
    assert set(run.wait().expect(0).out_bytes.splitlines()) == {
        b"[0 h1] " + b"x" * 100_000_000,
        b"[1 h2] between",
    }


def test_binary_bytes_pass_unchanged(cluster):
    bed = cluster(1)
    data = random.Random(1).randbytes(300_000) + b"\r\n\0\xff"
    (bed.work / "data").write_bytes(data)
    run = bed.job("cat data; exit 1", "--no-prefix").expect(1)
    assert run.out_bytes == data == (run.directory / "rank-0.log").read_bytes()
    assert run.report["exit_code"] == 1
    assert bed.run("logs", "--rank", "0").out_bytes == data


def test_a_reader_that_leaves_does_not_harm_the_job(cluster):
    bed = cluster(1)
    bed.write_spec("seq 500000; exit 6")
    run = bed.spawn("bash", "-o", "pipefail", "-c", "tpurun fit.yaml 2>&1 | head -1").wait().expect(6)
    assert len((run.directory / "rank-0.log").read_text().split()) == 500000


def test_a_reader_that_pauses_neither_slows_the_job_nor_misses_a_line(cluster):
    bed = cluster(2)
    bed.write_spec(FLOOD)
    run = bed.start("fit.yaml", "--report", "report.json", stdout=subprocess.PIPE)
    wait_until((bed.work / "report.json").exists, "the end of the job")
    assert peak_memory(bed, "tpurun") < MEMORY_BOUND_KB
    expect_whole_flood(run.process.communicate()[0].decode(), 2)
    run.wait().expect(0)


def test_a_reader_that_never_reads_is_left_behind(here):
    here.write_spec(FLOOD)
    run = here.start("fit.yaml", stdout=subprocess.PIPE).wait().expect(0)
    assert "nobody is reading stdout" in run.err
    assert run.process.communicate()[0].endswith(b"\n")


def test_a_full_disk_costs_no_line_and_not_the_report(network):
    bed = network(2)
    bed.as_root("h0", "mkdir small; mount -t tmpfs -o size=1m none small")
    bed.write_spec(FLOOD)
    run = (
        bed.spawn("sh", "-c", "tpurun fit.yaml --run-dir small/run && cat small/run/report.json >&2")
        .wait()
        .expect(0)
    )
    expect_whole_flood(run.out, 2)
    assert run.err.count("warning: cannot write the logs") == 1
    assert '"outcome": "succeeded"' in run.err and '"kind": "logs-incomplete"' in run.err


def test_a_state_folder_that_cannot_be_written_does_not_stop_the_job(here):
    here.write_spec("echo up")
    run = here.run("fit.yaml", env={"XDG_STATE_HOME": "/proc/none"}).expect(0)
    assert run.out == "[0 localhost] up\n" and "cannot write the logs" in run.err


@pytest.mark.parametrize("no_color", ["", "1"])
def test_on_a_terminal_a_progress_bar_updates_in_place(here, no_color):
    here.write_spec("printf '10%%'; until [ -e go ]; do sleep 0.01; done; printf '\\r100%%\\n'")
    ours, theirs = pty.openpty()
    run = here.start("fit.yaml", "-q", stdout=theirs, stderr=theirs, env={"NO_COLOR": no_color})
    shown = b""
    while not shown.endswith(b"100%\r\n"):
        shown += os.read(ours, 4096)
        if b"10%" in shown:
            here.write("go", "")
    run.wait().expect(0)
    assert shown.count(b"\n") == 1 and b"\r\x1b[K" in shown
    assert bool(re.search(rb"\x1b\[\d+m", shown)) == (not no_color)


@pytest.mark.parametrize("flags", [[], ["-d"]])
def test_a_log_keeps_its_beginning_and_its_end(cluster, flags):
    bed = cluster(2)
    source = "import os\nfor i in range(100_000): os.write(1, b'line %d\\n' % i)"
    run = (
        bed.start_job(["python3", "-c", source], *flags, logs={"limit": "20 kB"}).wait(clean=False).expect(0)
    )
    directory = run.directory
    shown = bed.run("attach").expect(0) if flags else run
    assert len(shown.lines) == 200_000
    log = (directory / "rank-1.log").read_text()
    head, count, tail = re.fullmatch(
        r"(.*)\n\[tpurun: (\d+) bytes are left out here.*?\]\n(.*)", log, re.S
    ).groups()
    whole = "".join(f"line {i}\n" for i in range(100_000))
    assert whole.startswith(head + "\n") and whole.endswith("\n" + tail)
    assert len(head) + int(count) + len(tail) == len(whole) and min(len(head), len(tail)) > 4000
    assert len(log) <= 20_000 and (directory / "output.index").stat().st_size < 200_000
    assert bed.run("logs", "--rank", "1").expect(0).out == log
    lines = [line[7:] for line in bed.run("logs").expect(0).out.splitlines() if line.startswith("[1 h2] ")]
    assert lines == log.splitlines()
