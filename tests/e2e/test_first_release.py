"""What the first release has stored still opens. The files in format1/ were written by commit ca90c8f."""

import json
import re
import shutil
from pathlib import Path

from support.namespace_bed import UID

STORED = Path(__file__).with_name("format1")


def test_a_detached_run_is_attached_and_restarted_in_its_old_work_folder(network):
    """Its first attempt has failed on two hosts, and its spec has `restart: 1` and `outputs: model`."""
    bed = network(2)
    spool = re.search(rb"\.cache/tpurun/spool/(fit-\w{4})\.\w{8}", (STORED / "detached").read_bytes())
    run = bed.home("h0") / "state/tpurun/runs" / spool[1].decode()
    folder = bed.home("h1") / "tpurun/fit"
    places = {"detached": run, "result": bed.home("h1") / spool[0].decode(), "records.1": folder / ".tpurun"}
    for name, place in places.items():
        place.mkdir(parents=True)
        shutil.copy(STORED / name, place)
    (bed.home("h0") / "p").mkdir()
    for path, text in [(run / "owner", ""), (bed.home("h0") / "p/code", "v2\n"), (folder / "ckpt", "kept\n")]:
        path.write_text(text)
    for path in [*bed.home("h0").rglob("*"), *bed.home("h1").rglob("*")]:
        shutil.chown(path, UID, UID)

    attached = bed.run("attach", env={"XDG_STATE_HOME": "/home/tester/state"}).expect(0)
    assert "rank 0 on h1 exited with status 1" in attached.err and "restart 1 of 1" in attached.err
    assert (bed.home("h0") / "p/model").read_text() == "a1\n" and (folder / "ckpt").read_text() == "kept\nx\n"


def test_every_released_key_flag_and_report_field_is_still_there(here):
    """interface.json lists them as that release's own parser and report did."""
    released = json.loads((STORED / "interface.json").read_text())
    schema = here.run("schema").expect(0).out
    assert [key for key in released["keys"] if f'"{key}"' not in schema] == []
    completion = here.run("completion", "bash").expect(0).out
    assert [
        word for word in released["words"] if not re.search(rf"(?<![\w-]){word}(?![\w-])", completion)
    ] == []
    report = here.job("exit 3").expect(3).report
    for name, fields in [("report", report), ("cause", report["cause"]), ("rank", report["ranks"][0])]:
        assert set(released[name]) <= set(fields)
