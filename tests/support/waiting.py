"""Waiting on conditions, so that no test depends on how fast the machine is."""

import os
import time

PATIENCE = int(os.environ.get("TPURUN_TEST_PATIENCE", "60"))


def wait_until(condition, what, seconds=PATIENCE):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while True:
        began = time.monotonic()
        if value := condition():
            return value
        now = time.monotonic()
        assert now < deadline, f"gave up waiting for {what() if callable(what) else what}"
        # A costly condition, such as a call of kubectl, must leave the cores to what it waits for.
        time.sleep(min(max(3 * (now - began), 0.01), 0.3))
