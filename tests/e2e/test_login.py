"""Getting in: keys, configurations, transports, and each way in which a login fails."""

import os
import pty
import select
import subprocess

import pytest

from support.bed import public_key
from support.tools import new_libssh2
from support.waiting import wait_until

both_transports = pytest.mark.parametrize("transport", ["auto", "openssh"])


def ssh_folder(bed):
    return bed.home("h0") / ".ssh"


def expect_login(run, through):
    run.expect(0)
    assert f"through {through}" in run.err, run


def expect_refusal(run, kind, words):
    run.expect(125)
    assert run.cause["kind"] == kind, run
    assert words in run.err
    assert run.report["outcome"] == "not-started"


@pytest.mark.parametrize("key", ["id_ed25519", "ecdsa"])
def test_modern_keys_log_in_through_libssh2(cluster, key):
    bed = cluster(1)
    expect_login(bed.job("true", "-v", ssh={"key_file": f"~/.ssh/{key}"}), "libssh2")


def test_an_rsa_key_works_with_the_systems_libssh2(network):
    bed = network(1)
    (ssh_folder(bed) / "id_ed25519").unlink()
    bed.job("true", ssh={"key_file": "~/.ssh/rsa.pem"}).expect(0)
    (ssh_folder(bed) / "rsa.pem").rename(ssh_folder(bed) / "id_rsa")
    bed.job("true").expect(0)


@pytest.mark.parametrize("key", ["rsa.pem", "id_ed25519"])
def test_libssh2_1_11_takes_rsa_keys_too(cluster, key):
    bed = cluster(1)
    bed.write_spec("seq 300000", ssh={"key_file": f"~/.ssh/{key}"})
    run = bed.run("fit.yaml", "-v", env={"LD_LIBRARY_PATH": new_libssh2()})
    expect_login(run, "libssh2")
    assert len(run.lines) == 300000


@pytest.mark.parametrize("key", ["ecdsa", "rsa.pem"])
def test_a_key_that_only_ssh_agent_has(network, key):
    bed = network(2)
    (ssh_folder(bed) / "id_ed25519").unlink()
    bed.write_spec("true")
    script = f"ssh-add -q ~/.ssh/stranger ~/.ssh/{key}; rm ~/.ssh/{key}; tpurun fit.yaml -v"
    run = bed.spawn("ssh-agent", "sh", "-ec", script).wait(clean=False).expect(0)
    assert key != "ecdsa" or run.err.count("through libssh2") == 2


def test_aliases_ports_and_keys_come_from_ssh_config(network):
    bed = network(2, sshd_config="Port 2222")
    (ssh_folder(bed) / "id_ed25519").unlink()
    (ssh_folder(bed) / "more").write_text("Host second\n  HostName h2\n")
    (ssh_folder(bed) / "config").write_text(
        "Include more\nHost first\n  HostName h1\nHost first second\n  Port=2222\n  IdentityFile ~/.ssh/ecdsa\n"
    )
    run = bed.job("hostname", "-v", nodes=["first", "second"])
    expect_login(run, "libssh2")
    assert run.lines == ["[0 first] h1", "[1 second] h2"]


@both_transports
def test_user_port_and_ipv6_in_the_spec(network, transport):
    bed = network(2, sshd_config="Port 2222")
    nodes = ["tester@h1:2222", f"[{bed.ipv6_address('h2')}]:2222"]
    assert bed.job("hostname", "--no-prefix", nodes=nodes, transport=transport).expect(0).lines == [
        "h1",
        "h2",
    ]


@pytest.mark.parametrize("jump", ["h1", "tester@h1:22,h2", None])
def test_a_jump_host_leads_to_a_host_that_is_otherwise_unknown(network, jump):
    bed = network(3)
    bed.hosts_file("h0").write_text(f"{bed.address('h1')} h1\n")
    (ssh_folder(bed) / "known_hosts").unlink()
    if jump:
        (ssh_folder(bed) / "id_ed25519").unlink()
    else:
        (ssh_folder(bed) / "config").write_text("Host h3\n  ProxyJump h1\n")
    run = bed.job(
        "hostname", "-v", nodes=["h3"], ssh={"jump": jump, "key_file": "~/.ssh/ecdsa"} if jump else {}
    )
    expect_login(run, "OpenSSH")
    assert run.lines == ["[0 h3] h3"]


def test_failures_at_and_behind_a_jump_host_are_told_apart(network):
    bed = network(2)
    expect_refusal(bed.job("true", nodes=["h2"], ssh={"jump": "h1:23"}), "refused", "at the jump host h1:23")
    expect_refusal(bed.job("true", nodes=["h2:23"], ssh={"jump": "h1"}), "refused", "behind the jump host h1")


def test_a_command_is_a_transport(here):
    here.write("enter", '#!/bin/sh\nexport ENTERED="$1"; shift 2; exec "$@"\n', 0o755)
    run = here.job("echo $ENTERED", nodes=["pod/a", "pod/b"], transport=["./enter", "{host}", "--"]).expect(0)
    assert run.lines == ["[0 pod/a] pod/a", "[1 pod/b] pod/b"]
    run = here.job("true", nodes=["a"], transport=["sh", "-c", "echo no such pod >&2; exit 4"])
    expect_refusal(run, "transport", "status 4: no such pod")


def test_this_machines_own_names_need_no_ssh(network):
    bed = network(1)
    for name in ["localhost", "127.0.0.1", "h0", bed.address("h0")]:
        assert bed.job("hostname", "--no-prefix", nodes=[name, "h1"]).expect(0).lines == ["h0", "h1"]
    expect_refusal(bed.job("true", nodes=["localhost:22"]), "refused", "refused")


@both_transports
def test_every_failing_host_is_listed_with_its_own_reason_and_no_worker_starts(network, transport):
    bed = network(5)
    (bed.home("h2") / ".ssh/authorized_keys").write_text("")
    (ssh_folder(bed) / "known_hosts").write_text(f"h3 {public_key('stranger')}\n")
    bed.as_root(
        "h4", "nft 'add table inet t; add chain inet t c { type filter hook input priority 0; policy drop; }'"
    )
    nodes = ["h1", "h2", "h3", "h4", "h5:23", "nowhere"]
    run = bed.job("touch started", nodes=nodes, transport=transport, timeouts={"connect": "4s"}).expect(125)
    for words in [
        "h2: key rejected",
        "h3: the host key has changed",
        "h4: timed out",
        "h5: connection refused",
        "nowhere: no such host name",
        "1 of 6 hosts ready",
        "ssh-keygen -f",
    ]:
        assert words in run.err
    assert not (bed.work / "started").exists()
    assert run.states == ["not-started"] * 6


@both_transports
def test_host_key_policies(network, transport):
    bed = network(1)
    known = ssh_folder(bed) / "known_hosts"

    def attempt(policy):
        return bed.job("true", transport=transport, ssh={"host_keys": policy})

    known.write_text("# no line end" if transport == "auto" else "")
    expect_refusal(attempt("strict"), "host-key-unknown", "unknown")
    attempt("accept-new").expect(0)
    assert subprocess.run(["ssh-keygen", "-F", "h1", "-f", known], capture_output=True).returncode == 0
    attempt("strict").expect(0)
    known.write_text(f"h?,!h2 {public_key('host_ecdsa')}\n")
    attempt("strict").expect(0)
    known.write_text(f"h1 {public_key('stranger')}\n")
    expect_refusal(attempt("accept-new"), "host-key-changed", "changed")
    attempt("off").expect(0)
    known.write_text(f"@revoked * {public_key('host_ed25519')}\n")
    expect_refusal(attempt("accept-new"), "host-key-changed", "revoked")


def lock_the_key(bed):
    bed.spawn("sh", "-c", "ssh-keygen -qp -P '' -N opensesame -f ~/.ssh/id_ed25519").wait().expect(0)
    bed.write_spec("echo in")


def test_a_passphrase_is_never_waited_for_without_a_terminal(network):
    bed = network(1)
    lock_the_key(bed)
    askpass = bed.write("askpass", "#!/bin/sh\nsleep 1000\n", 0o755)
    run = bed.run("fit.yaml", env={"SSH_ASKPASS": str(askpass), "DISPLAY": ":0"})
    expect_refusal(run, "key-rejected", "ssh-add")


def test_on_a_terminal_a_passphrase_is_asked_for(network):
    bed = network(2)
    lock_the_key(bed)
    ours, theirs = pty.openpty()
    run = bed.spawn(
        "setsid", "--ctty", "tpurun", "fit.yaml", stdin=theirs, stderr=theirs, start_new_session=False
    )
    shown = bytearray()

    def prompts():
        if select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 4096))
        return shown.count(b"Enter passphrase")

    for count in (1, 2):
        wait_until(lambda count=count: prompts() == count, lambda: f"prompt in {shown}")
        os.write(ours, b"opensesame\n")
    assert run.wait().expect(0).lines == ["[0 h1] in", "[1 h2] in"]


@both_transports
def test_many_logins_get_past_a_low_max_startups(network, transport):
    bed = network(1, sshd_config="MaxStartups 2")
    names = [f"alias{i}" for i in range(12)]
    bed.hosts_file("h0").write_text("".join(f"{bed.address('h1')} {name}\n" for name in names))
    assert len(bed.job("echo up", nodes=names, transport=transport).expect(0).lines) == 12
    assert "maxstartups" in (bed.root / "h1/sshd.log").read_text().lower()
