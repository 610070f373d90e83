"""One program started on a bed's workstation."""

import json
import os
import subprocess

from support.waiting import PATIENCE, wait_until


class Run:
    def __init__(self, bed, command, env, popen):
        self.bed = bed
        self._out = bed.root / f"out.{len(bed.runs)}"
        self._err = bed.root / f"err.{len(bed.runs)}"
        self._earlier = set(self._run_directories())
        with self._out.open("wb") as out, self._err.open("wb") as err:
            options = {
                "stdin": subprocess.DEVNULL,
                "stdout": out,
                "stderr": err,
                "start_new_session": True,
                **popen,
            }
            self.process = subprocess.Popen(command, env=env, cwd=bed.work, **options)

    def _run_directories(self):
        return list((self.bed.work / ".state/tpurun/runs").glob("*"))

    @property
    def out_bytes(self):
        return self._out.read_bytes()

    @property
    def out(self):
        return self.out_bytes.decode(errors="replace")

    @property
    def err(self):
        return self._err.read_bytes().decode(errors="replace")

    @property
    def lines(self):
        return sorted(self.out.splitlines())

    @property
    def directory(self):
        (directory,) = set(self._run_directories()) - self._earlier
        return directory

    @property
    def report(self):
        return json.loads((self.directory / "report.json").read_text())

    @property
    def cause(self):
        return self.report["cause"]

    @property
    def states(self):
        return [rank["state"] for rank in self.report["ranks"]]

    @property
    def warnings(self):
        return [warning["kind"] for warning in self.report["warnings"]]

    def __repr__(self):
        return f"<exit {self.process.returncode}\nstdout: {self.out[-3000:]}\nstderr: {self.err[-5000:]}>"

    def wait_for(self, text, count=1):
        def seen():
            ended = self.process.poll() is not None
            found = (self.out + self.err).count(text) >= count
            assert found or not ended, f"it ended without {text!r}: {self!r}"
            return found

        wait_until(seen, lambda: f"{text!r} from {self!r}", 2 * PATIENCE)
        return self

    def signal(self, number):
        self.process.send_signal(number)
        return self

    def signal_group(self, number):
        """As a terminal does."""
        os.killpg(self.process.pid, number)
        return self

    def wait(self, clean=True):
        """Unless told otherwise, also holds tpurun to its promise that nothing is left."""
        wait_until(lambda: self.process.poll() is not None, lambda: f"the end of {self!r}", 3 * PATIENCE)
        self.code = self.process.returncode
        if clean and all(run.process.poll() is not None for run in self.bed.runs):
            found = self.bed.processes()
            left = [(p.host, p.name) for p in found]
            # A login's own processes go a moment after its connection. The job's get no time.
            assert not any("TPURUN_RUN_ID" in p.env for p in found), f"{left} are left after {self!r}"
            wait_until(
                lambda: not left or not self.bed.processes(), lambda: f"{left} to go after {self!r}", 0.5
            )
        return self

    def expect(self, code):
        assert self.code == code, repr(self)
        return self

    def abandon(self):
        self.process.kill()
        self.process.wait()
