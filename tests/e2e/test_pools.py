"""Process pools, whose processes neither exit nor print when a task ends."""

import pytest

from support.programs import python

LINGER = {"linger": "1s"}
EXECUTOR = (
    "with ProcessPoolExecutor(4, mp_context=get_context('spawn')) as pool: list(pool.map(task, range(4)))"
)
USES = {
    "executor": EXECUTOR,
    "never collected": "with ProcessPoolExecutor(4) as pool: [pool.submit(task, i) for i in range(4)]",
    "multiprocessing": "with get_context('fork').Pool(4) as pool: pool.map(task, range(4), 1)",
}


def pooled(bed, task, use):
    lines = [
        "from concurrent.futures import *",
        "from multiprocessing import get_context",
        f"def task(i):\n    {task}",
        f"if __name__ == '__main__':\n    {use}",
    ]
    return python(bed, "\n".join(lines))


@pytest.mark.parametrize(
    ("culprit", "wait", "stall"), [(0, "threading.Event().wait()", "1h"), (2, "forever()", "6s")]
)
@pytest.mark.parametrize("use", USES)
def test_a_task_that_raises_while_the_others_wait_is_the_cause(here, use, culprit, wait, stall):
    task = f"if i == {culprit}: raise ValueError('bad batch')\n    {wait}"
    cause = here.job(pooled(here, task, USES[use]), finish=LINGER, timeouts={"stall": stall}).expect(1).cause
    assert "ValueError: bad batch" in cause["message"] and any(
        "in task" in line for line in cause["evidence"]
    )


@pytest.mark.parametrize("use", USES)
def test_a_tasks_end_is_a_peers_end(here, use):
    run = here.job(pooled(here, "if i == 3: save(); mesh_line(); forever()", USES[use])).expect(0)
    assert run.warnings == ["mesh-wait"]


@pytest.mark.parametrize(
    "use",
    [
        "with ProcessPoolExecutor(2) as pool: [f.exception() for f in as_completed([pool.submit(task, i) for i in (0, 1)])]",
        "with ProcessPoolExecutor(2) as pool:\n        first, second = pool.submit(task, 0), pool.submit(task, 1)\n"
        "        try: first.result()\n        except ValueError: second.result()",
        "with get_context('fork').Pool(2) as pool:\n        first, second = pool.apply_async(task, (0,)), pool.apply_async(task, (1,))\n"
        "        try: first.get()\n        except ValueError: second.get()",
    ],
)
def test_an_exception_that_the_program_handles_is_nothing(here, use):
    task = "if i == 0: raise ValueError\n    time.sleep(4)"
    assert here.job(pooled(here, task, use), finish=LINGER).expect(0).warnings == []
