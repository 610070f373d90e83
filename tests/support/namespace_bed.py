"""Hosts with their own network, processes, name, /tmp and home. Nothing has a route to the outside."""

import ctypes
import functools
import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.bed import Bed, supplies
from support.waiting import PATIENCE

UID = 4242


@functools.cache
def namespaces_allowed():
    if os.geteuid() != 0 or os.environ.get("TPURUN_TEST_BED") == "loopback":
        return False
    probe = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "ip", "link", "add", "type", "veth"]
    return subprocess.run(probe, capture_output=True).returncode == 0


class NamespaceBed(Bed):
    user = "tester"

    def __init__(self, count, sshd_config="", shell="/bin/bash", shared_home=False):
        super().__init__(count, sshd_config)
        self.shell = shell
        self.shared_home = shared_home
        self._holders = {}
        self._pids = {}
        try:
            self._hold("switch", ["unshare", "--net", "sh", "-c", "echo ready; exec cat"])
            for host in ["h0", *self.hosts]:
                self._boot(host)
            for name, holder in self._holders.items():
                assert holder.stdout.readline() == b"ready\n", f"{name} did not start"
                self._pids[name] = self._init_pid(name, holder.pid)
            self._wire()
        except BaseException:
            self.close()
            raise

    def address(self, host):
        return f"10.77.0.{10 + int(host[1:])}"

    def ipv6_address(self, host):
        return f"fd77::{10 + int(host[1:])}"

    def home(self, host):
        return self.root / host / "home/tester"

    def home_as_seen(self, host):
        return Path("/home/tester")

    def hosts_file(self, host):
        return self.root / host / "hosts"

    def _hold(self, name, command):
        self._holders[name] = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )

    def _boot(self, host):
        folder = self.root / host
        folder.mkdir()
        if self.shared_home and host not in ("h0", "h1"):
            (folder / "home").symlink_to(self.root / "h1/home")
        else:
            self.furnish_home(self.home(host))
            for path in [self.home(host), *self.home(host).rglob("*")]:
                os.chown(path, UID, UID)
        names = "".join(f"{self.address(other)} {other}\n" for other in ["h0", *self.hosts])
        (folder / "hosts").write_text("127.0.0.1 localhost\n" + names)
        (folder / "passwd").write_text(
            Path("/etc/passwd").read_text() + f"tester:*:{UID}:{UID}::/home/tester:{self.shell}\n"
        )
        (folder / "group").write_text(Path("/etc/group").read_text() + f"tester:x:{UID}:\n")
        (folder / "nsswitch.conf").write_text(
            "".join(f"{kind}: files\n" for kind in ["passwd", "group", "shadow", "hosts"])
        )
        command = ["unshare", "--net", "--mount", "--uts", "--ipc"]
        init = [Path(__file__).with_name("host_init.sh"), host, self.root, supplies()]
        # The workstation shares the test's processes, so that a signal goes straight to tpurun.
        if host != "h0":
            command += ["--pid", "--fork", "--kill-child", "--mount-proc"]
            init.append(self.sshd_config(host))
        self._hold(host, command + init)

    def _init_pid(self, name, holder):
        return (
            holder if name in ("switch", "h0") else int(subprocess.check_output(["pgrep", "-P", str(holder)]))
        )

    def ip(self, name, *lines):
        command = ["nsenter", "-t", str(self._pids[name]), "--net", "ip", "-batch", "-"]
        subprocess.run(command, input="\n".join(lines) + "\n", text=True, check=True)

    def _wire(self):
        everyone = ["h0", *self.hosts]
        cables = [
            f"link add {h} up master br0 type veth peer name eth0 netns {self._pids[h]}" for h in everyone
        ]
        self.ip("switch", "link add br0 up type bridge mcast_snooping 0", *cables)
        for host in everyone:
            addresses = [
                f"addr add {self.address(host)}/16 dev eth0",
                f"addr add {self.ipv6_address(host)}/64 dev eth0 nodad",
            ]
            self.ip(host, "link set lo up", *addresses, "link set eth0 up")

    def _enter(self, host):
        kinds = ["--net", "--mount", "--uts", "--ipc", *([] if host == "h0" else ["--pid"])]
        return ["nsenter", "-t", str(self._pids[host]), *kinds, f"--wdns={self.work}"]

    def command_on(self, host, command):
        return [*self._enter(host), "setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups", *command]

    def as_root(self, host, script):
        return subprocess.run(
            [*self._enter(host), "sh", "-ec", script],
            check=True,
            stdout=subprocess.PIPE,
            text=True,
            timeout=PATIENCE,
        ).stdout

    def listen(self, port):
        """A socket of the test's own, in the workstation's network."""

        def enter_and_listen():
            with open(f"/proc/{self._pids['h0']}/ns/net") as network:
                assert ctypes.CDLL(None).setns(network.fileno(), 0) == 0
            return socket.create_server(("", port), backlog=128)

        with ThreadPoolExecutor(1) as thread:  # Only that thread enters the namespace.
            return thread.submit(enter_and_listen).result()

    def cut(self, host):
        """Drops its packets silently."""
        self.ip("switch", f"link set {host} nomaster")

    def drop_connections(self, host):
        """The host has processes of its own, so this reaches no other sshd."""
        self.as_root(host, "for pid in $(pgrep -f '^sshd: tester'); do kill $pid || true; done")

    def heal(self, host):
        self.ip("switch", f"link set {host} master br0")

    def crash(self, host):
        self.cut(host)
        os.kill(self._pids[host], signal.SIGKILL)

    def shut_down(self):
        for holder in self._holders.values():
            holder.stdin.close()
        for holder in self._holders.values():
            holder.wait()
            holder.stdout.close()
