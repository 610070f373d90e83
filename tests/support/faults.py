"""One real job on three hosts, with one fault at a seeded moment from before its start to after its end.

The workers record their own progress in files, so the right ending is known without asking tpurun.
"""

import contextlib
import random
import signal
import time

from support.namespace_bed import NamespaceBed
from support.waiting import wait_until

COMMAND = """
    touch marks/began-$TPURUN_RANK
    setsid sleep 1000 &
    for step in 1 2 3 4 5; do
      : >marks/step-$step
      seq -f %099g 200
      tpurun-ctl barrier
      sleep 0.05
    done
    touch marks/done-$TPURUN_RANK
"""
TIMEOUTS = {"connect": "10s", "host": "4s", "stall": "5s", "kill": "1s"}
RANKS = 3
WHILE_WORKERS_LIVE = ["began-*", "step-2", "step-3", "step-4", "step-5"]
STAGES = ["", "", *WHILE_WORKERS_LIVE, "done-*", "done-*"]


class Trial:
    """Each fault returns the statuses that it may cause. 0 is always allowed, if all the work was done."""

    def __init__(self, bed, seed):
        self.bed = bed
        self.dice = random.Random(seed)
        self.rank = self.dice.randrange(RANKS)
        self.host = bed.hosts[self.rank]
        self.mend = contextlib.ExitStack()
        self.marks = bed.work / "marks"
        self.marks.mkdir()
        self.marks.chmod(0o777)
        bed.as_root(
            self.host, "mount --mkdir -t tmpfs -o uid=4242 none /home/tester/.cache"
        )  # One that can fill up.

    def start(self):
        self.run = self.bed.start_job(
            COMMAND, "--run-dir", "/tmp/run", "--report", "report.json", timeouts=TIMEOUTS
        )

    def await_moment(self, stages):
        """Counted from one of the run's stages, so that each is hit however fast the machine is."""
        stage = self.dice.choice(stages)
        wait_until(
            lambda: not stage or any(self.marks.glob(stage)) or self.run.process.poll() is not None, stage
        )
        time.sleep(self.dice.uniform(0, 0.06 if stage else 0.5))

    def signal(self, processes, number):
        for process in processes:
            process.kill(number)
            if number == signal.SIGSTOP:
                self.mend.callback(process.kill, signal.SIGCONT)

    def worker(self):
        return self.bed.rank_processes(self.rank, "bash")

    def agents(self):
        return self.bed.processes("tpurun-agent", self.host)


def killed_worker(trial):
    trial.signal(trial.worker(), signal.SIGKILL)
    return {137}


def stopped_worker(trial):
    trial.signal(trial.worker(), signal.SIGSTOP)
    return {124}


def killed_agent(trial):
    trial.signal(trial.agents(), signal.SIGKILL)
    return {75, 125}


def stopped_agent(trial):
    trial.signal(trial.agents(), signal.SIGSTOP)
    return {75, 125}


def short_cut(trial):
    trial.bed.cut(trial.host)
    time.sleep(trial.dice.uniform(0, 1))
    trial.bed.heal(trial.host)
    return set()


def lasting_cut(trial):
    trial.bed.cut(trial.host)
    trial.mend.callback(trial.bed.heal, trial.host)
    return {75, 125}


def crashed_host(trial):
    trial.bed.crash(trial.host)
    return {75, 125}


def fill(bed, host, disks):
    """A tmpfs cannot shrink below what it holds, so the new size leaves room for a write under way."""
    bed.as_root(
        host,
        f"""for disk in {disks}; do
              mount -o remount,size=$(($(df -k --output=used $disk | tail -1) + 8192))k $disk
              cat /dev/zero >$disk/full 2>/dev/null || true
            done""",
    )


def full_disks_on_a_host(trial):
    """All that could hold the agent."""
    fill(trial.bed, trial.host, "/home/tester/.cache /tmp /var/tmp /dev/shm")
    return set() if any(trial.marks.iterdir()) else {125}


def full_run_directory(trial):
    fill(trial.bed, "h0", "/tmp")
    return set() if any(trial.marks.iterdir()) else {2, 125}


def interrupted_tpurun(trial):
    trial.run.signal(signal.SIGTERM)
    return {143, -signal.SIGTERM}  # The second before it has done anything.


def killed_tpurun(trial):
    trial.run.signal(signal.SIGKILL)
    return {-signal.SIGKILL}


FAULTS = [
    killed_worker,
    stopped_worker,
    killed_agent,
    stopped_agent,
    short_cut,
    lasting_cut,
    crashed_host,
    full_disks_on_a_host,
    full_run_directory,
    interrupted_tpurun,
    killed_tpurun,
]


def check_cause(trial, fault):
    cause = trial.bed.read_json("report.json")["cause"]
    assert cause["host"] == trial.host, repr(trial.run)
    if fault in (killed_worker, stopped_worker):
        assert cause["rank"] == trial.rank, repr(trial.run)


def trial(seed):
    """Returns the exit status. Fails an assertion on a hang, a wrong status or cause, or a process that is left."""
    fault = FAULTS[seed % len(FAULTS)]
    with contextlib.closing(NamespaceBed(RANKS)) as bed:
        this = Trial(bed, seed)
        with this.mend:
            this.start()
            this.await_moment(WHILE_WORKERS_LIVE if fault in (killed_worker, stopped_worker) else STAGES)
            allowed = fault(this)
            # What is cut off from tpurun has until its lease ends. All else must be gone when tpurun returns.
            is_cut_off = fault in (
                killed_agent,
                stopped_agent,
                lasting_cut,
                crashed_host,
                killed_tpurun,
                interrupted_tpurun,
            )
            code = this.run.wait(clean=not is_cut_off).code
        bed.wait_until_clean()
        all_done = len(list(this.marks.glob("done-*"))) == RANKS
        assert code in allowed or (code == 0 and all_done), repr(this.run)
        if code > 0 and fault not in (full_run_directory, interrupted_tpurun):
            check_cause(this, fault)
        return code
