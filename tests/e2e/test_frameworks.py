"""Real PyTorch, JAX and TensorFlow. The last two probe cloud addresses, so they only run in namespaces."""

import json
import re

import pytest

from support.programs import python
from support.tools import path_with

JOIN = {
    "torch": "import torch.distributed as dist\ndef join(): dist.init_process_group('gloo'); dist.barrier()\n",
    "jax": "import jax\ndef join(): jax.distributed.initialize()\n",
    "tensorflow": "import tensorflow as tf\ndef join(): tf.distribute.MultiWorkerMirroredStrategy()\n",
}


def start(bed, framework, source, **keys):
    return bed.start_job(python(bed, JOIN[framework] + source), env={"PATH": path_with(framework)}, **keys)


@pytest.mark.parametrize("framework", ["jax", "tensorflow"])
def test_the_example_trains_where_host_names_resolve_to_loopback(network, framework):
    bed = network(2)
    for host in bed.hosts:
        bed.hosts_file(host).write_text(f"127.0.0.1 localhost\n127.0.1.1 {host}\n")
    bed.copy_example(framework)
    run = bed.run("fit.yaml", env={"PATH": bed.path(path_with(framework))}).expect(0)
    first, second = re.findall(r"weights sum to (\S+)", run.out)
    assert first == second and float(first) == pytest.approx(6, abs=0.01)
    assert run.warnings == []


def test_servers_that_never_exit_hold_nothing_up(network):
    bed = network(3)
    bed.copy_example("tensorflow")
    run = bed.run(
        "parameter-server.yaml", "--set", "timeouts.kill=1h", env={"PATH": bed.path(path_with("tensorflow"))}
    ).expect(0)
    assert "total 10.0" in run.out and run.states == ["succeeded", "stopped", "stopped"]


def test_a_jax_rank_that_raises_is_named_though_nobody_exits(network):
    run = start(
        network(2),
        "jax",
        "join()\nif RANK == 1: raise ValueError('bad batch')\nforever()",
        timeouts={"kill": "1h"},
    )
    assert run.wait().expect(1).cause["message"] == "rank 1 on h2 raised ValueError: bad batch"


def test_jax_ranks_in_the_exit_barrier_do_not_wait_out_sigterm(network):
    source = "join()\nif RANK == 1: time.sleep(3); os.kill(os.getpid(), 11)"
    assert start(network(2), "jax", source, timeouts={"kill": "1h"}).wait().expect(139).cause["rank"] == 1


def test_a_jax_rank_at_the_exit_barrier_waits_for_one_that_is_saving(network):
    source = "join()\nif RANK == 0: say('finished')\nelse: work(6); save()"
    run = start(network(2), "jax", source, finish={"line": "finished", "linger": "3s"}, outputs="model.bin")
    assert run.wait().expect(0).states == ["succeeded"] * 2


@pytest.mark.parametrize(
    ("framework", "absent", "kind"),
    [
        ("torch", 0, "master-missing"),
        ("torch", 1, "rank-missing"),
        ("jax", 1, "rank-missing"),
        ("tensorflow", 1, "rank-missing"),
    ],
)
def test_a_rank_that_never_comes_is_named_while_the_others_wait(network, framework, absent, kind):
    source = f"def download(): time.sleep(1000)\nif RANK == {absent}: download()\njoin()"
    run = start(network(2), framework, source, timeouts={"rendezvous": "4s"}).wait().expect(124)
    assert (run.cause["kind"], run.cause["rank"]) == (kind, absent) and "in download" in run.cause["message"]
    assert f"tpurun: rank {1 - absent} waits in the rendezvous" in run.err


def test_a_master_that_has_gone_is_told_from_one_that_never_listened(network):
    source = """
if RANK == 0:
    import socket
    with socket.create_server(("", int(os.environ["MASTER_PORT"]))): wait_for("gone"); time.sleep(2)
    save("closed"); forever()
save("gone"); wait_for("closed"); join()
"""
    run = start(network(2), "torch", source, timeouts={"rendezvous": "4s"}).wait().expect(124)
    assert run.cause["kind"] == "master-gone"


def test_a_rank_that_is_only_slow_is_waited_for(cluster):
    bed = cluster(2)
    run = start(
        bed,
        "torch",
        "while RANK == 1 and not os.path.exists('go'): work(0.1)\njoin()",
        timeouts={"rendezvous": "2s"},
    )
    run.wait_for("rank 1 on h2 is busy, and may only be slow")
    bed.write("go", "")
    run.wait().expect(0)


def test_a_firewall_is_found_from_the_waiting_host(network):
    bed = network(2)
    bed.as_root(
        "h1",
        "nft 'add table inet t; add chain inet t c { type filter hook input priority 0; }; add rule inet t c iif eth0 tcp dport != 22 drop'",
    )
    run = start(bed, "torch", "join()", timeouts={"rendezvous": "6s"}).wait().expect(124)
    assert run.cause["kind"] == "firewalled" and "from h2" in run.cause["message"]


def test_ranks_that_never_met_draw_a_warning(cluster):
    assert start(cluster(2), "torch", "").wait().expect(0).warnings == ["never-met"]


def test_which_variables_are_set(here):
    def variables(*flags):
        return [
            rank["env"]
            for rank in json.loads(here.run("plan", "fit.yaml", "--json", *flags).expect(0).out)["ranks"]
        ]

    here.write_spec("true", nodes=["a", "b"])
    assert {"RANK", "TF_CONFIG", "JAX_COORDINATOR_ADDRESS"} <= set(variables()[0])
    assert all(name.startswith(("TPURUN_", "PYTHON")) for name in variables("--set", "framework=none")[0])
    assert {"RANK", "TF_CONFIG"}.isdisjoint(variables("--set", "framework=jax")[0])
    here.copy_example("xla")
    last = variables("--procs-per-node", "4")[3]
    assert (last["PJRT_LOCAL_PROCESS_RANK"], last["PJRT_LOCAL_PROCESS_COUNT"], last["LOCAL_RANK"]) == (
        "3",
        "4",
        "3",
    )


def test_roles_in_tf_config(cluster):
    bed = cluster(3)
    nodes = [
        {"address": "h1", "role": "ps"},
        {"address": "h2", "procs": 2},
        {"address": "h3", "role": "evaluator"},
    ]
    run = bed.job(
        'echo "$TF_CONFIG"; tpurun-ctl barrier; [ $RANK != 2 ] || sleep 1000',
        nodes=nodes,
        finish={"linger": "1h"},
    ).expect(0)
    configs = [json.loads(line.split("] ", 1)[1]) for line in run.lines]
    assert [tuple(config["task"].values()) for config in configs] == [
        (0, "chief"),
        (0, "worker"),
        (0, "ps"),
        (0, "evaluator"),
    ]
    assert len({address for tasks in configs[0]["cluster"].values() for address in tasks}) == 4
