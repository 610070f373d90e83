"""Runs the long trials that are named, or all of them. It needs root, for the test hosts."""

import sys

from soak import bare, bites, faults, jobs, savers, steady, survival

from support.namespace_bed import namespaces_allowed

TRIALS = {
    "bare": bare.main,
    "bites": bites.main,
    "faults": faults.main,
    "jobs": jobs.main,
    "savers": savers.main,
    "steady": steady.main,
    "survival": survival.main,
}

if not namespaces_allowed():
    sys.exit("The soak tests need network namespaces, and so root.")
passed = [TRIALS[name]() for name in sys.argv[1:] or TRIALS]
sys.exit(0 if all(passed) else 1)
