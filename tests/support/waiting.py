"""Waiting on conditions, so that no test depends on how fast the machine is."""

import os
import time

PATIENCE = int(os.environ.get("TPURUN_TEST_PATIENCE", "60"))


def wait_until(condition, what, seconds=PATIENCE):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(0.01)
    return value
