"""exec, ssh, --stdin, init, schema and completion."""

import json
import random
import subprocess

import jsonschema
import pytest
import yaml

from support.bed import REPOSITORY
from support.programs import python


def test_exec_runs_to_the_end_everywhere_and_folds(cluster):
    bed = cluster(4)
    bed.write_spec("false", procs_per_node=3, activate="export WORD=same", env={"MORE": "too"})
    command = "echo $WORD $MORE $RANK; case $TEST_HOST in h2) exit 3;; h3) sleep 1; echo late; exit 2;; esac"
    run = bed.run("exec", "fit.yaml", "--", command).expect(3)
    assert run.out.split("== ")[1:] == [
        "h1, h4 ==\nsame too\n",
        "h2 ==\nsame too\n",
        "h3 ==\nsame too\nlate\n",
    ]
    assert "h2: exit status 3" in run.err
    run = bed.run("exec", "-H", "h1,ghost", "--", "echo", "a  $b").expect(125)
    assert "a  $b" in run.out and "ghost: no such host name" in run.err
    bed.run("exec", "-H", "h1", "--set", "timeouts.job=1s", "--", "sleep 1000").expect(124)
    bed.run("exec", "fit.yaml").expect(2)


def test_ssh_logs_in_with_the_specs_settings(cluster):
    bed = cluster(2)
    (bed.home("h0") / ".ssh/id_ed25519").unlink()
    bed.write_spec("true", ssh={"key_file": "~/.ssh/ecdsa"})
    with bed.write("typed", "echo on $TEST_HOST; exit 4").open() as typed:
        run = bed.start("ssh", "fit.yaml", "1", stdin=typed).wait(clean=False).expect(4)
    assert run.out.endswith("on h2\n")
    assert (
        bed.start("ssh", "fit.yaml", "h1", "--", "echo $TEST_HOST").wait(clean=False).expect(0).out == "h1\n"
    )
    assert "did you mean" in bed.start("ssh", "fit.yaml", "h3").wait(clean=False).expect(2).err


def test_pdb_works_on_the_rank_that_has_stdin(cluster):
    bed = cluster(2)
    bed.write_spec(
        python(bed, "secret = 42\nif RANK == 1: breakpoint()\nelse: assert not sys.stdin.read()\nsay('done')")
    )
    run = bed.start("fit.yaml", "--stdin", "1", stdin=subprocess.PIPE, bufsize=0)
    run.process.stdin.write(b"p secret + 1\n")
    run.wait_for("(Pdb) 43").process.stdin.write(b"continue\n")
    assert run.wait().expect(0).out.count(" done\n") == 2
    run.process.stdin.close()

    data = random.Random(2).randbytes(3_000_000)
    (bed.work / "input").write_bytes(data)
    with (bed.work / "input").open() as source:
        bed.run("-H", "h1", "--stdin", "0", "--", "cat >copy", stdin=source).expect(0)
    assert (bed.work / "copy").read_bytes() == data
    assert "the last is 1" in bed.run("fit.yaml", "--stdin", "2").expect(2).err


def test_init_writes_a_spec_that_runs_and_overwrites_nothing(here):
    here.run("init").expect(0)
    assert here.run("fit.yaml").expect(0).out.startswith("[0 localhost] rank 0 of 1")
    text = (here.work / "fit.yaml").read_text()
    assert "File exists" in here.run("init").expect(2).err
    here.write("all.yaml", "\n".join(line.removeprefix("# ") for line in text.splitlines()[1:]))
    assert "8 workers on 4 hosts" in here.run("plan", "all.yaml").expect(0).out


def test_the_schema_takes_the_examples_and_knows_every_key(here):
    schema = json.loads(here.run("schema").expect(0).out)
    validator = jsonschema.Draft7Validator(schema)
    validator.check_schema(schema)
    examples = list(REPOSITORY.glob("configs/*/*.y*ml"))
    for path in examples:
        validator.validate(yaml.safe_load(path.read_text()))
    validator.validate(
        {
            "x-anchors": 1,
            "tpu": ["a", "b"],
            "transport": ["kubectl", "exec"],
            "restart": 2,
            "framework": ["jax"],
            "timeouts": {"job": False},
        }
    )
    for wrong in [
        {"comand": "x"},
        {"nodes": [{"adress": "a"}]},
        {"finish": {"when": "never"}},
        {"services": [{"ready": {"prot": 1}}]},
        {"restart": {"after": ["crash"]}},
        {"ssh": {"conf": {"user": "a"}}},
    ]:
        assert not validator.is_valid(wrong), wrong
    manual = (REPOSITORY / "docs/spec.md").read_text()
    assert (
        len(examples) > 5
        and [
            key
            for key, value in schema["properties"].items()
            if f"| `{key}` |" not in manual or not value["description"]
        ]
        == []
    )


@pytest.mark.parametrize(
    ("shell", "script"),
    [
        (
            "bash",
            'source <(tpurun completion bash); try() { COMP_WORDS=(tpurun "$@"); COMP_CWORD=$#; _tpurun; echo "${COMPREPLY[@]}"; }; try att; try fit.yaml --deta; try attach run',
        ),
        (
            "zsh",
            "source <(tpurun completion zsh); try() { COMP_WORDS=(tpurun $@); COMP_CWORD=$#; emulate sh -c _tpurun; echo $COMPREPLY; }; try att; try fit.yaml --deta; try attach run",
        ),
        (
            "fish",
            "tpurun completion fish | source; for line in att 'fit.yaml --deta' 'attach run'; complete -C \"tpurun $line\"; end",
        ),
    ],
)
def test_completion(here, shell, script):
    name = here.run("--", "true").expect(0).directory.name
    words = here.spawn(shell, "-c", script).wait(clean=False).expect(0).out.split()
    assert {"attach", "--detach", name} <= set(words)
