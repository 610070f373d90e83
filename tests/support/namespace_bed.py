"""Hosts with their own network, processes, name, /tmp and home. Nothing has a route to the outside."""

import ctypes
import functools
import json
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
        self._crashed = set()
        self.shell = shell
        self.shared_home = shared_home
        self._holders = {}
        self._pids = {}
        try:
            self._hold("switch", ["unshare", "--net", "sh", "-c", "echo ready; exec cat"])
            for host in ["h0", *self.hosts]:
                self._boot(host)
            for name in self._holders:
                self._await_ready(name)
            self.ip("switch", "link add br0 up type bridge mcast_snooping 0")
            self._plug_in(["h0", *self.hosts])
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

    def _make_home(self, host):
        self.furnish_home(self.home(host))
        for path in [self.home(host), *self.home(host).rglob("*")]:
            os.chown(path, UID, UID)

    def _boot(self, host):
        folder = self.root / host
        folder.mkdir()
        if self.shared_home and host not in ("h0", "h1"):
            (folder / "home").symlink_to(self.root / "h1/home")
        else:
            self._make_home(host)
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

    def _await_ready(self, name):
        holder = self._holders[name]
        assert holder.stdout.readline() == b"ready\n", f"{name} did not start"
        has_own_processes = name not in ("switch", "h0")
        self._pids[name] = (
            int(subprocess.check_output(["pgrep", "-P", str(holder.pid)]))
            if has_own_processes
            else holder.pid
        )

    def _in_network(self, name, *command):
        return ["nsenter", "-t", str(self._pids[name]), "--net", *command]

    def ip(self, name, *lines):
        subprocess.run(
            self._in_network(name, "ip", "-batch", "-"), input="\n".join(lines) + "\n", text=True, check=True
        )

    def _plug_in(self, hosts):
        self.ip(
            "switch",
            *(f"link add {h} up master br0 type veth peer name eth0 netns {self._pids[h]}" for h in hosts),
        )
        for host in hosts:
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

    def root_of(self, host):
        """Where its own mounts can be seen from outside."""
        return f"/proc/{self._pids[host]}/root"

    def in_network_of(self, host, make):
        """What `make` opens belongs to that host's network."""

        def enter_and_make():
            with open(f"/proc/{self._pids[host]}/ns/net") as network:
                assert ctypes.CDLL(None).setns(network.fileno(), 0) == 0
            return make()

        with ThreadPoolExecutor(1) as thread:  # Only that thread enters the namespace.
            return thread.submit(enter_and_make).result()

    def listen(self, port, host="h0"):
        """A socket of the test's own."""
        return self.in_network_of(host, lambda: socket.create_server(("", port), backlog=256))

    def cut(self, host):
        """Drops its packets silently."""
        self.ip("switch", f"link set {host} nomaster")

    def split(self, hosts):
        """They reach each other, and nobody else."""
        self.ip("switch", "link add br1 up type bridge", *(f"link set {host} master br1" for host in hosts))

    def drop_connections(self, host):
        """The host has processes of its own, so this reaches no other sshd."""
        self.as_root(host, "for pid in $(pgrep -f '^sshd(-session)?: tester'); do kill $pid || true; done")

    def heal(self, host):
        self.ip("switch", f"link set {host} master br0")

    def crash(self, host):
        self.cut(host)
        os.kill(self._pids[host], signal.SIGKILL)
        self._crashed.add(host)

    def reboot(self, host):
        """After a crash. It keeps its home."""
        holder = self._holders[host]
        holder.stdin.close()
        holder.wait()
        holder.stdout.close()
        (self.root / host / "sshd.log").unlink()
        self._hold(host, holder.args)
        self._await_ready(host)
        # The kernel takes its time over the cable of the namespace that has gone.
        subprocess.run(self._in_network("switch", "ip", "link", "del", host), capture_output=True)
        self._plug_in([host])
        self._crashed.discard(host)
        for other in self._pids.keys() - self._crashed:
            self.ip(other, "neigh flush all")

    def replace(self, host):
        """A new machine of that name, with an empty disk."""
        self.crash(host)
        self._holders[host].wait()
        subprocess.run(["rm", "-rf", self.home(host)], check=True)
        self._make_home(host)
        self.reboot(host)

    def shape(self, host, rate):
        """Limits what it sends; None ends that."""
        limit = ["tbf", "rate", rate, "burst", "16kb", "latency", "200ms"] if rate else ["pfifo"]
        subprocess.run(
            self._in_network(host, "tc", "qdisc", "replace", "dev", "eth0", "root", *limit), check=True
        )

    def filter(self, host, rule):
        """An nftables rule for what it receives; None ends that."""
        table = f"table inet test {{ chain input {{ type filter hook input priority 0; {rule}; }}; }}"
        subprocess.run(self._in_network(host, "nft", table if rule else "flush ruleset"), check=True)

    def bytes_sent(self, host, way="tx"):
        (link,) = json.loads(
            subprocess.check_output(self._in_network(host, "ip", "-s", "-j", "link", "show", "eth0"))
        )
        return link["stats64"][way]["bytes"]

    def bytes_carried(self, host):
        return self.bytes_sent(host) + self.bytes_sent(host, "rx")

    def shut_down(self):
        for holder in self._holders.values():
            holder.stdin.close()
        for holder in self._holders.values():
            holder.wait()
            holder.stdout.close()
