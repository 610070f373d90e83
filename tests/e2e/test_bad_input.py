"""Input that is hostile, damaged, or saved as people save it."""

import json
import struct

import pytest

from support.tools import is_sanitized

LONG = "a" * 100_000
ALIAS_BOMB = "x-0: &a0 [a, a]\n" + "".join(f"x-{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 60))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (ALIAS_BOMB, "over 1 million nodes"),
        ("env: " + "[" * 1_000_000, "nested more than 64"),
        ("env: " + "{a: " * 500_000, "nested more than 64"),
        ("x-a:\n" + "- " * 1_000_000, "nested more than 64"),
        ("nodes: n[1-999999999]", "at most 65,536 hosts"),
        ("nodes: n[1-60000]x[1-60000]", "at most 65,536 hosts"),
        ("x-a: &a n[1-60000]\nssh: {jump: [" + "*a, " * 100_000 + "]}", "jump"),
        ("x-a: &a " + "a" * 2_000_000 + "\nsetup: [" + "*a, " * 100_000 + "]", "aliases included"),
        ("nodes: [{address: 'n[1-60000]', env: {A: " + LONG + "}}]", "over 32 MiB"),
        ("nodes: [{address: 'n[1-60000]', ssh_config: " + LONG + "}]", "over 32 MiB"),
        ("nodes: n[1-60000]\nssh: {python_venv: " + LONG + "}", "over 32 MiB"),
        (
            "ssh: {shared_envs: {A: " + LONG + "}, " + "".join(f"g{i}: {{}}, " for i in range(9000)) + "}",
            "over 32 MiB",
        ),
        ("nodes: " + LONG + "@n[1-60000]", "is not a user name"),
        (
            "x-a: &a {command: a, where: all}\nnodes: n[1-6000]\nservices: [" + "*a, " * 50_000 + "]",
            "at most 32",
        ),
        ("hostfile: hosts", "at most 65,536 hosts"),
        ("#" * 5_000_000, "4 MiB"),
    ],
    ids=range(16),
)
def test_bombs_are_refused_within_a_second_of_cpu_and_256_mb(here, text, reason):
    here.write("bomb.yaml", "command: x\n" + text)
    here.write("hosts", "".join(f"r{i}n[1-60000]\n" for i in range(1000)))
    limits = [] if is_sanitized() else ["--cpu=1", f"--as={256 << 20}"]
    assert (
        reason
        in here.spawn("prlimit", "--core=0", *limits, "tpurun", "plan", "bomb.yaml").wait().expect(2).err
    )


def plan_of(bed, spec, hostfile):
    (bed.work / "fit.yaml").write_bytes(spec)
    (bed.work / "hosts").write_bytes(hostfile)
    return bed.run("plan", "--json", "fit.yaml")


def test_files_as_people_save_them_read_like_clean_ones(here):
    spec, hostfile = b"command: x\nhostfile: hosts\nenv: {A: b}\n", b"a slots=2\nb\n"
    clean = plan_of(here, spec, hostfile).expect(0).out
    for save in [
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n\r\n"),
        lambda text: text.replace(b" ", b"\t").rstrip(),
    ]:
        assert plan_of(here, save(spec), save(hostfile)).expect(0).out == clean


@pytest.mark.parametrize(
    "line",
    ["command: “python a.py”", "command: ‘python a.py’", "nodes: [“a”]", "env: {A: “b”}", "workdir: “x”"],
)
def test_smart_quotes_are_named(here, line):
    here.write("fit.yaml", line + "\n")
    assert "typographic quotes" in here.run("plan", "fit.yaml", "--", "true").expect(2).err


def test_smart_quotes_inside_a_text_stay(here):
    assert here.job("echo “hello” it’s").expect(0).lines == ["[0 localhost] “hello” it’s"]


def frame(message, number=1, unpacked_size=0):
    return struct.pack("<IIQqq", len(message), unpacked_size, number, 0, 0) + message


@pytest.mark.parametrize(
    "nonsense",
    [
        b"\xff" * 64,
        frame(b"\xff" * 4, unpacked_size=4096),
        frame(b"\xfe"),
        frame(b"\x01" + b"\xff" * 9),
        frame(b"", number=99),
    ],
)
def test_an_agent_that_sends_nonsense_fails_its_host(here, nonsense):
    (here.work / "nonsense").write_bytes(b"\nTPURUN-BOOT ready\n" + nonsense)
    transport = ["sh", "-c", "[ {host} = good ] && exec sh; cat nonsense; cat >/dev/null"]
    run = here.start_job("true", nodes=["good", "bad"], transport=transport).wait(clean=False).expect(125)
    assert (run.cause["kind"], run.cause["host"]) == ("protocol", "bad")
    here.wait_until_clean()


def test_a_truncated_event_log_still_opens(here):
    run = here.job("echo kept").expect(0)
    events = run.directory / "events.jsonl"
    whole = events.read_bytes()
    launched = whole.index(b"\n", whole.index(b'"launch"'))
    for length in [len(whole) - 3, launched + 9, launched - 9, 20, 0]:
        events.write_bytes(whole[:length])
        assert here.run("logs", "--no-prefix").expect(0).out == "kept\n"
        assert json.loads(here.run("status", "--json").expect(0).out)["outcome"] == "succeeded"
        assert run.directory.name in here.run("ls").expect(0).out
