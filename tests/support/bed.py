"""What every test bed has: a workstation that runs tpurun, hosts h1..hN with a real sshd, a shared folder."""

import atexit
import functools
import json
import os
import shutil
import signal
import subprocess
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

from support.run import Run
from support.tools import ENVIRONMENTS, is_sanitized, skip
from support.waiting import PATIENCE, wait_until

REPOSITORY = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TPURUN_BINARY", REPOSITORY / "build/bin/tpurun"))
BUILD = BINARY.parents[1]
# Debian 13 builds PyTorch without the library that it uses by default.
FOR_TORCH = {} if (ENVIRONMENTS / "torch").exists() else {"USE_LIBUV": "0"}


def require_py_spy():
    if not (BUILD / "runtime/py-spy.zst").exists():
        skip("needs a build that carries py-spy")


def new_folder():
    # Not under /tmp, of which each host has its own.
    folder = Path(tempfile.mkdtemp(prefix="tpurun-bed-", dir="/var/tmp"))
    folder.chmod(0o755)
    return folder


@functools.cache
def supplies():
    """Keys and a copy of tpurun, in a place that the bed's user can read."""
    folder = new_folder()
    atexit.register(shutil.rmtree, folder)
    keys = {
        "host_ed25519": ["-t", "ed25519"],
        "host_ecdsa": ["-t", "ecdsa"],
        "id_ed25519": ["-t", "ed25519"],
        "ecdsa": ["-t", "ecdsa"],
        "rsa.pem": ["-t", "rsa", "-b", "2048", "-m", "PEM"],
        "stranger": ["-t", "ed25519"],
    }
    for name, flags in keys.items():
        subprocess.run(["ssh-keygen", "-q", "-N", "", *flags, "-f", folder / name], check=True)
    (folder / "bin").mkdir()
    shutil.copy(BINARY, folder / "bin/tpurun")
    (folder / "lib/tpurun").mkdir(parents=True)
    for client in BUILD.glob("lib/tpurun/rclone-*"):
        shutil.copy(client, folder / "lib/tpurun")
    return folder


def public_key(name):
    return " ".join((supplies() / f"{name}.pub").read_text().split()[:2])


@dataclass
class Process:
    pid: int
    name: str
    host: str
    env: dict

    def kill(self, number=signal.SIGKILL):
        try:
            os.kill(self.pid, number)
        except ProcessLookupError:
            pass

    def cpu_seconds(self):
        return (
            sum(
                int(path.read_text().split()[0])
                for path in Path(f"/proc/{self.pid}/task").glob("*/schedstat")
            )
            / 1e9
        )

    def has_open(self, path):
        try:
            return any(os.readlink(each) == str(path) for each in Path(f"/proc/{self.pid}/fd").iterdir())
        except OSError:
            return False

    def status(self, field):
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(line.split()[1] for line in lines if line.startswith(field + ":"))


class Bed:
    """Subclasses give `command_on`, `home`, `home_as_seen` and `shut_down`."""

    def __init__(self, count, sshd_config=""):
        self.hosts = [f"h{i}" for i in range(1, count + 1)]
        self.root = new_folder()
        self.work = self.root / "work"
        self.work.mkdir()
        self.work.chmod(0o777)
        self.findings = self.root / "sanitizers"
        self.findings.mkdir()
        self.findings.chmod(0o777)
        self.extra_sshd_config = sshd_config
        self.extra_environment = {}
        self.runs = []

    def furnish_home(self, home):
        ssh = home / ".ssh"
        ssh.mkdir(parents=True, mode=0o700)
        usable = ["id_ed25519", "ecdsa", "rsa.pem"]
        for name in [*usable, "stranger"]:
            shutil.copy(supplies() / name, ssh)
        (ssh / "authorized_keys").write_text("".join(public_key(name) + "\n" for name in usable))
        (ssh / "known_hosts").write_text(f"* {public_key('host_ed25519')}\n")

    def sanitizer_options(self):
        """An agent has no stderr. tpurun exits without freeing, and with helper threads that it never waits for."""
        options = f"log_path={self.findings}/report:detect_leaks=0:report_thread_leaks=0:atexit_sleep_ms=0"
        return {f"{name}_OPTIONS": options for name in ("ASAN", "UBSAN", "TSAN") if is_sanitized()}

    def sshd_config(self, host, *settings):
        """Everything that a login starts carries TEST_BED, which is how `processes` finds it."""
        lines = [
            self.extra_sshd_config,
            f"HostKey {supplies()}/host_ed25519",
            f"HostKey {supplies()}/host_ecdsa",
            "PidFile none",
            "UsePAM no",
            "StrictModes no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            f"SetEnv TEST_BED={self.root} TEST_HOST={host} HOME={self.home_as_seen(host)} "
            + "AWS_EC2_METADATA_DISABLED=true "
            + " ".join(f"{name}={value}" for name, value in (self.sanitizer_options() | FOR_TORCH).items()),
            *settings,
        ]
        path = self.root / f"sshd_config.{host}"
        path.write_text("\n".join(lines) + "\n")
        return path

    def path(self, rest="/usr/local/bin:/usr/bin:/bin"):
        return f"{supplies()}/bin:{rest}"

    def environment(self):
        return {
            "HOME": str(self.home_as_seen("h0")),
            "PATH": self.path(),
            "LANG": "C.UTF-8",
            "XDG_STATE_HOME": str(self.work / ".state"),
            "TEST_BED": str(self.root),
            "TEST_HOST": "h0",
            "AWS_EC2_METADATA_DISABLED": "true",
            **self.sanitizer_options(),
            **FOR_TORCH,
            **self.extra_environment,
        }

    def write(self, name, text, mode=0o644):
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        path.chmod(mode)
        return path

    def read_json(self, name):
        return json.loads((self.work / name).read_text())

    def copy_example(self, name):
        shutil.copytree(
            REPOSITORY / "configs" / name, self.work, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out")
        )
        self.work.chmod(0o777)

    def spawn(self, *command, env=None, **popen):
        """Starts any program on the workstation."""
        run = Run(self, self.command_on("h0", command), {**self.environment(), **(env or {})}, popen)
        self.runs.append(run)
        return run

    def start(self, *arguments, **options):
        return self.spawn("tpurun", *arguments, **options)

    def run(self, *arguments, **options):
        return self.start(*arguments, **options).wait()

    def write_spec(self, command, **keys):
        spec = {"command": textwrap.dedent(command) if isinstance(command, str) else command}
        if self.hosts:
            spec["nodes"] = self.hosts
        return self.write("fit.yaml", json.dumps({**spec, **keys}, ensure_ascii=False))

    def start_job(self, command, *flags, **keys):
        """Runs `command` on all the hosts, or on the workstation if there are none."""
        self.write_spec(command, **keys)
        return self.start("fit.yaml", *flags)

    def job(self, command, *flags, **keys):
        return self.start_job(command, *flags, **keys).wait()

    def processes(self, name=None, host=None):
        found = []
        mark = f"TEST_BED={self.root}\0".encode()
        for pid in filter(str.isdigit, os.listdir("/proc")):
            try:
                with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
                    environ = file.read()
                if mark not in environ:
                    continue
                pairs = environ.decode(errors="replace").split("\0")
                env = dict(pair.split("=", 1) for pair in pairs if "=" in pair)
                found.append(
                    Process(int(pid), Path(f"/proc/{pid}/comm").read_text().strip(), env["TEST_HOST"], env)
                )
            except OSError:
                continue
        return [p for p in found if name in (None, p.name) and host in (None, p.host)]

    def rank_processes(self, rank, name=None):
        return [p for p in self.processes(name) if p.env.get("TPURUN_RANK") == str(rank)]

    def agent(self, host):
        """The agent itself, and not its relay, which has the same name."""
        keeper = self.processes("rank-keeper", host)[0]
        return next(p for p in self.processes(host=host) if p.pid == int(keeper.status("PPid")))

    def detach(self, *arguments):
        """Starts fit.yaml with -d, and switches the workstation off."""
        run = self.start("-d", "fit.yaml", *arguments).wait(clean=False).expect(0)
        self.end_watchers()
        return run

    def end_watchers(self):
        for watcher in self.processes("tpurun-watcher"):
            watcher.kill()
        wait_until(lambda: not self.processes("tpurun-watcher"), "the watchers' end")

    def await_file(self, name):
        wait_until((self.work / name).exists, lambda: f"{name}, after {self.runs[-1]!r}", 3 * PATIENCE)

    def wait_until_clean(self):
        wait_until(
            lambda: not self.processes(), lambda: f"the end of {[(p.host, p.name) for p in self.processes()]}"
        )

    def close(self):
        for run in self.runs:
            run.abandon()
        for process in self.processes():
            process.kill()
        self.shut_down()
        subprocess.run(["chmod", "-R", "u+rwX", self.root], check=False)
        findings = "".join(path.read_text(errors="replace") for path in self.findings.iterdir())
        shutil.rmtree(self.root, ignore_errors=True)
        assert not findings, findings
