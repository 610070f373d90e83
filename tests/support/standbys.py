"""Finding a job's standbys, and how its workers have started."""

from pathlib import Path

from support.saving import events
from support.waiting import wait_until


def standbys(bed, host=None):
    def is_one(process):
        return process.env.get("TPURUN_STANDBY", "").startswith("(") and "LOCAL_RANK" in process.env

    return [each for each in bed.processes(host=host) if is_one(each) and "python" in each.name]


def await_standbys(bed, count, but=(), seconds=120):
    """A standby that has been released is a worker, and keeps its first variables. So `but` names those."""
    known = {each.pid for each in but}
    return wait_until(
        lambda: len(found := [each for each in standbys(bed) if each.pid not in known]) >= count and found,
        f"{count} standbys",
        seconds,
    )


def is_waiting(standby):
    """Whether it has done its imports."""
    return "unix_stream" in Path(f"/proc/{standby.pid}/wchan").read_text()


def warmth(run):
    return [event["message"] for event in events(run, "warmth")]
