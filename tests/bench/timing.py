"""Timing commands on a bed's workstation."""

import statistics
import subprocess
import time


def seconds(bed, command, stdout=subprocess.DEVNULL):
    began = time.perf_counter()
    # Python's own timeout polls, which would round each time up by as much as 50 ms.
    subprocess.run(
        ["timeout", "600", *bed.command_on("h0", command)],
        env=bed.environment(),
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=subprocess.DEVNULL,
        check=True,
    )
    return time.perf_counter() - began


def medians(bed, commands, rounds):
    """Interleaved, after a round to warm up, and without the time that entering the bed takes."""
    samples = [[seconds(bed, command) for command in [["true"], *commands]] for _ in range(rounds + 1)][1:]
    entering, *times = (statistics.median(column) for column in zip(*samples, strict=True))
    return [each - entering for each in times]
