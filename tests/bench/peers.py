"""Each launcher's command line for one process on each host, with tagged lines."""

import shlex

from support.tools import path_with

QUICK_KEY_EXCHANGE = "-oKexAlgorithms=curve25519-sha256"


def tpurun(hosts, command):
    return ["tpurun", "-H", ",".join(hosts), "--", *command]


def torchrun(hosts, command, ssh_flags):
    """One on each host, started by a loop over ssh."""
    flags = f"--nnodes {len(hosts)} --master-addr {hosts[0]} --tee 1 --no-python"
    remote = f"PATH={path_with('torch')} torchrun {flags} --node-rank"
    logins = "".join(
        f'ssh {ssh_flags} {host} "{remote} {i} {shlex.join(command)}" & pids="$pids $!"; '
        for i, host in enumerate(hosts)
    )
    return ["sh", "-ec", logins + "for pid in $pids; do wait $pid; done"]


def peers(hosts, command, tuned):
    """Tuned is a quick key exchange and a flat, wide fan-out."""
    names, line = ",".join(hosts), shlex.join(command)

    def tuning(*flags):
        return flags if tuned else ()

    return {
        "Open MPI": [
            "mpirun.openmpi",
            *tuning(
                "--mca",
                "plm_rsh_args",
                QUICK_KEY_EXCHANGE,
                "--mca",
                "plm_rsh_no_tree_spawn",
                "1",
                "--mca",
                "routed",
                "direct",
            ),
            *("--tag-output", "-H", names, *command),
        ],
        "MPICH": [
            "env",
            *tuning(f"HYDRA_LAUNCHER_EXTRA_ARGS={QUICK_KEY_EXCHANGE}"),
            "mpiexec.mpich",
            "-l",
            "-hosts",
            names,
            *command,
        ],
        "pdsh": [
            "env",
            *tuning(f"PDSH_SSH_ARGS_APPEND={QUICK_KEY_EXCHANGE}", "FANOUT=256"),
            "pdsh",
            "-R",
            "ssh",
            "-S",
            "-w",
            names,
            line,
        ],
        "clush": ["clush", *tuning("-o", QUICK_KEY_EXCHANGE, "-f", "256"), "-S", "-w", names, line],
        "torchrun": torchrun(hosts, command, QUICK_KEY_EXCHANGE if tuned else ""),
    }
