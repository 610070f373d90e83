"""For a user who may not make namespaces: each host is an unprivileged sshd on a loopback port."""

import getpass
import socket
import subprocess

from support.bed import Bed
from support.waiting import wait_until


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class LoopbackBed(Bed):
    user = getpass.getuser()

    def __init__(self, count, sshd_config=""):
        super().__init__(count, sshd_config)
        self._servers = []
        for host in ["h0", *self.hosts]:
            self.furnish_home(self.home(host))
        ssh = self.home("h0") / ".ssh"
        # A configuration of its own keeps the user's real ~/.ssh out of it.
        aliases = "".join(
            f"Host {host}\n  HostName 127.0.0.1\n  Port {self._serve(host)}\n" for host in self.hosts
        )
        (ssh / "config").write_text(
            f"{aliases}Host *\n  IdentityFile {ssh}/id_ed25519\n  UserKnownHostsFile {ssh}/known_hosts\n"
        )

    def _serve(self, host):
        port = free_port()
        keys = f"AuthorizedKeysFile {self.home(host)}/.ssh/authorized_keys"
        config = self.sshd_config(host, f"ListenAddress 127.0.0.1:{port}", keys)
        log = self.root / f"sshd.{host}.log"
        self._servers.append(subprocess.Popen(["/usr/sbin/sshd", "-D", "-f", config, "-E", log]))
        wait_until(lambda: log.exists() and "listening" in log.read_text(), f"the sshd of {host}")
        return port

    def home(self, host):
        return self.root / host

    home_as_seen = home

    def environment(self):
        return {**super().environment(), "TPURUN_SSH_CONFIG": str(self.home("h0") / ".ssh/config")}

    def command_on(self, host, command):
        return list(command)

    def shut_down(self):
        for server in self._servers:
            server.kill()
            server.wait()
