"""Runs the benchmarks that are named, or all of them. It needs root, for the test hosts."""

import sys

from bench import (
    buckets,
    checkpoints,
    collectives,
    faults,
    hangs,
    launch,
    lines,
    lookup,
    overhead,
    pods,
    queueing,
    records,
    recovery,
    scale,
    transfers,
    workflow,
)

from support.namespace_bed import namespaces_allowed

BENCHMARKS = {
    "launch": launch.main,
    "lines": lines.main,
    "scale": scale.main,
    "overhead": overhead.main,
    "faults": faults.main,
    "recovery": recovery.main,
    "checkpoints": checkpoints.main,
    "buckets": buckets.main,
    "pods": pods.main,
    "hangs": hangs.main,
    "queueing": queueing.main,
    "lookup": lookup.main,
    "records": records.main,
    "workflow": workflow.main,
    "transfers": transfers.main,
    "collectives": collectives.main,
}

if not namespaces_allowed():
    sys.exit("The benchmarks need network namespaces, and so root.")
for name in sys.argv[1:] or BENCHMARKS:
    BENCHMARKS[name]()
