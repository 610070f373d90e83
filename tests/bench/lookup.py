"""What finding a pod costs tpurun itself."""

import contextlib
import statistics
import time

from support.google import FakeGoogle
from support.namespace_bed import NamespaceBed
from support.table import print_table


def main():
    with contextlib.closing(NamespaceBed(0)) as bed, contextlib.closing(FakeGoogle(bed)) as google:
        google.add_pod(kind="v3-2048", addresses=[f"10.1.0.{i}" for i in range(256)])
        times = {"--tpu=my-pod": [], "--hosts=n[1-256]": []}
        for _ in range(30):
            for flag, samples in times.items():
                began = time.perf_counter()
                assert bed.start("plan", flag, "--", "true").process.wait() == 0
                samples.append(time.perf_counter() - began)
        google.compute.add_group(
            "s", {f"s-{i}": f"10.1.0.{i}" for i in range(256)}, "ct6e-standard-4t", "32x32"
        )
        google.before_api_call = lambda _: time.sleep(0.1)
        began = time.perf_counter()
        assert bed.start("plan", "--tpu=s", "--", "true").process.wait() == 0
        group = time.perf_counter() - began
    pod, plain = map(statistics.median, times.values())
    print_table(
        "Finding a pod",
        ["what", "measured"],
        [
            ["a pod of 256 hosts", f"{(pod - plain) * 1000:.0f} ms"],
            ["a group of 256, at 100 ms a call", f"{group:.2f} s"],
        ],
    )
