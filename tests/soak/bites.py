"""Puts faults that tpurun once had back into a copy of the source, one at a time. A test without a host must fail."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from support.bed import BINARY, REPOSITORY
from support.table import print_table

POLICIES = "launcher/supervisor/policies/"
TREE = "launcher/supervisor/process_tree.cpp"
WATCH = "launcher/agent/watch/"

# Each fault is a file, a piece of its text, and what to put in that place.
FAULTS = {
    "An exit handler spins for ever": (
        POLICIES + "shutdown.cpp",
        "held == nullptr || !clerk.due",
        "true || !clerk.due",
    ),
    "A spinner is progress": (WATCH + "repeats.cpp", "remember(essence);", "remember(essence) || true;"),
    "A retry message is progress": (WATCH + "repeats.cpp", "if (says_retry(", "if (false && says_retry("),
    "`done` excuses a sibling": (POLICIES + "done.cpp", "if (others_failed", "if (false && others_failed"),
    "`done` excuses the next command": (
        POLICIES + "done.cpp",
        "done_failure) return false",
        "done_failure) return true",
    ),
    "An excused failure holds the job": (
        POLICIES + "finishing.cpp",
        " && !is_excused(job, worker, *python)",
        " && job.now > Time{}",
    ),
    "A mesh wait needs no file": (
        POLICIES + "mesh.cpp",
        "return has_saved &&",
        "return (has_saved || true) &&",
    ),
    "The mesh line outlasts its rendezvous": (
        WATCH + "mesh_marks.cpp",
        "return !member.python ||",
        "return true ||",
    ),
    "A pool's exception is not seen": (POLICIES + "pools.cpp", "return each.what.is_awaited", "return false"),
    "A bare `wait` hides a failure": (POLICIES + "outputs.cpp", " || failure.what.in_background", ""),
    "A pool's task is no peer": (WATCH + "tree.cpp", " + other.python->pool_tasks_returned", ""),
    "A script that sleeps is inert": (TREE, 'parent != nullptr && parent->name != "sleep"', "false"),
    "A wait for a server is inert": (
        TREE,
        "calls_out) return Prospect::work",
        "calls_out) return Prospect::nothing",
    ),
    "A program under `nohup` is inert": (
        TREE,
        "main_ended) return Prospect::work",
        "main_ended) return Prospect::nothing",
    ),
    "A daemon thread's back-off is cut": (
        "runtime/python/_tpurun_shutdown.py",
        "not keeps_house",
        "not thread.daemon",
    ),
    "Every process gets SIGTERM at once": (
        "launcher/agent/workers/recipients.cpp",
        "handlers.empty()",
        "true",
    ),
    "A SIGTERM from outside is ignored": (POLICIES + "suspects.cpp", "add(find_termination(job, task));", ""),
    "A hook runs past `timeouts.job`": (
        "launcher/run/attempts.cpp",
        "*plan_.timeouts.job - history.spent()",
        "kNever",
    ),
    "`after` has no deadline": ("launcher/run/concluding.cpp", "true, plan_.finish.limit", "true, kNever"),
    "A rank that nobody misses left early": (
        POLICIES + "stall.cpp",
        " || !is_anyone_waiting(job, *stacks)",
        "",
    ),
    "Departures beyond 1,024 are dropped": (
        WATCH + "tree.cpp",
        "departed_.push_back(",
        "if (departed_.size() < kMostDeparted) departed_.push_back(",
    ),
    "Any system error is blamed on `sync`": (
        "launcher/session/owner/owner.cpp",
        "Problem::system",
        "Problem::sync",
    ),
    "A slow upload shows no progress": (
        "launcher/transport/bootstrap.cpp",
        "piece_size_ = kSmallestPiece",
        "piece_size_ = SIZE_MAX",
    ),
    "A cut upload leaves its draft": (
        "launcher/transport/bootstrap.cpp",
        "size || exit 99",
        "size || { : >$draft; trap - EXIT; exit 99; }",
    ),
    "A peer that was never seen makes a met rendezvous a hang": (
        WATCH + "mesh_marks.cpp",
        "if (came_early &&",
        "if (false && came_early &&",
    ),
    "A worker that breaks in its last stack dump is the cause": (
        "launcher/supervisor/supervisor.cpp",
        "job_.has_lost_host()",
        "job_.has_lost_host() || "
        "(!job_.failing_since && std::ranges::any_of(job_.workers(), &TaskState::exited_badly))",
    ),
    "Many variables take quadratic time": (
        "launcher/record/stored_plan.cpp",
        "object.emplace_back(variable.name, nullptr)",
        "object[variable.name] = nullptr",
    ),
    "A stump is whole": (
        WATCH + "output_history.cpp",
        "if (was_its_writer || coincides)",
        "if (false && coincides)",
    ),
    "A stump satisfies a later attempt": (
        "launcher/run/results.cpp",
        "written.erase(file.output)",
        "written.insert(file.output)",
    ),
    "What a lost host wrote is forgotten": (
        "launcher/run/concluding.cpp",
        "if (!problem && !unfetched.empty())",
        "if (false)",
    ),
    "A save that lacks a rank is whole": (
        "launcher/supervisor/checkpoints/judging.cpp",
        "if (Doubt lacking = find_lacking())",
        "if (Doubt lacking = std::nullopt)",
    ),
    "A hook is forgotten when its tpurun dies": (
        "launcher/run/state.cpp",
        "return state.owes_hook &&",
        "return false &&",
    ),
    "Nested repeats are compiled": ("base/line_pattern.cpp", "if (has_too_many", "if (false && has_too_many"),
}


def copy_and_configure(copy):
    listing = subprocess.check_output(
        ["git", "ls-files", "-zco", "--exclude-standard"], cwd=REPOSITORY, text=True
    )
    for name in filter(None, listing.split("\0")):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / name, copy / name)
    subprocess.run(
        ["cmake", "-B", "build", "-G", "Ninja", "-DTPURUN_WERROR=ON"],
        cwd=copy,
        check=True,
        capture_output=True,
    )


def failed_tests(copy, file):
    """Runs those tests without a host that cover `file`, and returns the names of the ones that fail."""
    environment = os.environ | {
        "CCACHE_BASEDIR": str(copy),
        "CCACHE_NOHASHDIR": "1",
        "TPURUN_BINARY": str(BINARY),
    }

    def run(*command):
        return subprocess.run(command, cwd=copy, env=environment, capture_output=True, text=True, check=False)

    if file.endswith(".py"):
        tests, mark = (
            run(sys.executable, "-m", "pytest", "-q", "-rf", "tests/e2e/test_hook_alone.py"),
            "FAILED ",
        )
    else:
        build = run("ninja", "-C", "build", "unit-tests")
        assert build.returncode == 0, build.stdout
        # A fault can make a test loop for ever. doctest then names the test that the signal has ended.
        tests, mark = run("timeout", "120", "build/tests/unit-tests"), "TEST CASE:"
    names = {line.removeprefix(mark).strip() for line in tests.stdout.splitlines() if line.startswith(mark)}
    assert bool(names) == (tests.returncode != 0), tests.stdout
    return sorted(names)


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        copy_and_configure(copy)
        assert failed_tests(copy, ".cpp") == failed_tests(copy, ".py") == []
        for fault, (file, right, wrong) in FAULTS.items():
            text = (copy / file).read_text()
            assert text.count(right) == 1, f"{file} no longer has `{right}` exactly once"
            (copy / file).write_text(text.replace(right, wrong))
            rows.append([fault, "; ".join(failed_tests(copy, file))])
            (copy / file).write_text(text)
    print_table("Faults put back", ["fault", "the tests that fail"], rows)
    return all(failed for _, failed in rows)
