"""What the second release has stored still opens. format2/ has the homes of three machines, from commit ef5b793."""

import json
import os
import tarfile
from decimal import Decimal
from pathlib import Path

from support.namespace_bed import UID


def test_ended_detached_queued_and_relayed_runs_open_whole(network):
    bed = network(2)
    with tarfile.open(Path(__file__).with_name("format2") / "runs.tar.gz") as stored:
        for member in stored:
            host, found, member.name = member.name.partition("/home/tester/")
            if found and member.name:
                stored.extract(member, bed.home(host))
                os.chown(bed.home(host) / member.name, UID, UID, follow_symlinks=False)
                # tpurun knows a file by its date, which `extract` rounds.
                date = int(Decimal(member.pax_headers["mtime"]) * 10**9)
                os.utime(bed.home(host) / member.name, ns=(date, date), follow_symlinks=False)
    bed.extra_environment = {"XDG_STATE_HOME": "/home/tester/state"}
    project = bed.home("h0") / "p"

    def command(*words):
        return bed.start(*words).wait(clean=False).expect(0)

    listed = {run["name"]: run["outcome"] for run in json.loads(command("ls", "--json").out)}
    assert listed == {
        "ended": "succeeded",
        "detached": "detached",
        "queued": "queued",
        "relayed": "succeeded",
    }

    attached = command("attach", "detached")
    assert attached.lines.count("[0 h1] a0") == attached.lines.count("[1 h2] a1") == 1
    assert [(project / name).read_text() for name in ("model", "after")] == ["m\n", "succeeded\n"]
    # The folder has changed since, but the run has its snapshot.
    assert "[0 h2] v1" in command("attach", "queued").lines
    (project / "ended.out").unlink()
    command("fetch", "ended")
    assert (project / "ended.out").read_text() == "v1\n" and "[0 h1] v1" in command("rerun", "ended").lines
    assert "there" in command("logs", "relayed").out
    command("rm", "--older-than", "0s")
    assert command("ls").out == ""
    bed.wait_until_clean()
