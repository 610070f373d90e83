"""Jobs on a pod and on a TPU Node: their variables, their chief, and preemption."""

import json
import signal
import threading

import pytest

from support.google import PROJECT, ZONE
from support.programs import python
from support.tools import path_with
from support.waiting import wait_until


def environments(google, *flags):
    run = google.bed.run("plan", "--json", *flags, "--", "true").expect(0)
    return [rank["env"] for rank in json.loads(run.out)["ranks"]]


def start(google, command, *flags, **keys):
    google.bed.write("fit.yaml", json.dumps({"tpu": "my-pod", "command": command, **keys}))
    return google.bed.start("fit.yaml", *flags)


def test_real_jax_on_a_pod(pod):
    google = pod(2)
    google.add_pod(hosts=["h2", "h1"])
    google.bed.copy_example("jax")
    run = google.bed.run("pod.yaml", env={"PATH": google.bed.path(path_with("jax"))}).expect(0)
    assert "[1 my-pod-w1] process 1 of 2: weights sum to 6.0" in run.out.replace("5.99", "6.0")
    assert [(rank["process_index"], rank["device"]) for rank in run.report["ranks"]] == [
        (0, "cpu"),
        (1, "cpu"),
    ]


def test_the_chief_follows_jaxs_process_0(pod):
    google = pod(2)
    google.add_pod()
    command = python(
        google.bed,
        """
        import jax
        say(f"early {RANK}")
        jax.distributed.initialize(os.environ["TPURUN_JAX_COORDINATOR"].replace("11:", "12:"), 2, 1 - RANK)
        say(f"process {jax.process_index()}")
        jax.distributed.shutdown()
        if RANK == 0: forever()
        """,
    )
    run = start(
        google,
        command,
        "--logs",
        "chief",
        env={"PATH": path_with("jax")},
        finish={"when": "chief", "linger": 1},
    ).wait()
    assert run.expect(0).states == ["stopped", "succeeded"]
    assert [rank["process_index"] for rank in run.report["ranks"]] == [1, 0]
    assert {"[1 my-pod-w1] early 1", "[1 my-pod-w1] process 0"} <= set(run.lines)
    assert "process 0" in google.bed.run("logs", "--rank", "chief").expect(0).out


def test_libtpu_is_left_to_find_what_it_can(google):
    google.add_pod(
        "a", addresses=["10.0.0.9", "10.0.0.3"], acceleratorConfig={"type": "V4", "topology": "2x2x2"}
    )
    google.add_pod("b", addresses=["10.0.1.9", "10.0.1.3"])
    plain = environments(google, "--tpu", "a")[1]
    assert [name for name in plain if not name.startswith("TPURUN_")] == [
        "PYTHONUNBUFFERED",
        "GLOO_SOCKET_IFNAME",
    ]
    assert plain["TPURUN_HOSTS"] == "10.0.0.9,10.0.0.3"
    assert environments(google, "--tpu", "a", "--set", "framework=jax")[0]["USE_TORCH"] == "False"

    expected = {
        "MEGASCALE_NUM_SLICES": "2",
        "MEGASCALE_SLICE_ID": "1",
        "MEGASCALE_COORDINATOR_ADDRESS": "10.0.0.9",
    }
    assert expected.items() <= environments(google, "--tpu", "a,b")[2].items()

    chips = environments(google, "--tpu", "a", "--procs-per-node", "chips")
    expected = {
        "TPU_VISIBLE_CHIPS": "1",
        "TPU_PROCESS_BOUNDS": "2,2,2",
        "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1",
        "TPU_PROCESS_PORT": "8477",
        "TPU_PROCESS_ADDRESSES": ",".join(f"10.0.0.{host}:{8476 + i}" for host in [9, 3] for i in range(4)),
        "CLOUD_TPU_TASK_ID": "5",
        "PJRT_LOCAL_PROCESS_RANK": "1",
        "LOCAL_WORLD_SIZE": "4",
        "TPURUN_JAX": "first",
    }
    assert len(chips) == 8 and expected.items() <= chips[5].items() and "MASTER_ADDR" not in chips[5]


def test_tensorflow_sees_all_of_a_tpu_node(google):
    google.add_tpu_node("v3-256", 32, "2.4.0")
    command = python(
        google.bed,
        """
        import tensorflow as tf
        tasks = tf.distribute.cluster_resolver.TPUClusterResolver().cluster_spec().job_tasks("worker")
        say(f"{len(tasks)} {tasks[0]} {tasks[31]} {os.environ['TPU_NAME']} {'TF_CONFIG' in os.environ}")
        say(os.environ["XRT_TPU_CONFIG"].split("|")[31])
        """,
    )
    run = start(google, command, "--no-prefix", tpu="old-pod", env={"PATH": path_with("tensorflow")}).wait()
    assert run.expect(0).lines == [
        "32 127.0.1.200:8470 127.0.1.169:8470 old-pod False",
        "tpu_worker;31;127.0.1.169:8470",
    ]
    assert (
        run.warnings == ["tpu-runtime"]
        and "has the runtime 2.4.0, but the installed framework needs 2." in run.err
    )
    assert google.switches == []


def test_a_client_for_each_host_of_a_tpu_node(google):
    google.add_tpu_node("v3-32", 4, "pytorch-1.13")
    first, second, *_ = environments(google, "--tpu", "old-pod", "-H", "a,b,c,d")
    assert first["XRT_TPU_CONFIG"].startswith("c_tpu_worker;0;127.0.1.200:8470|c_tpu_worker;1;")
    assert "XRT_TPU_CONFIG" not in second
    assert (second["XRT_LOCAL_WORKER"], second["XRT_SHARD_WORLD_SIZE"]) == ("c_tpu_worker:1", "4")


def test_the_runtime_is_switched_only_if_needed(google):
    node = google.add_tpu_node("v3-32", 4, "pytorch-1.9")
    google.bed.write("site/torch_xla-1.13.1.dist-info/METADATA", "Name: torch-xla\nVersion: 1.13.1+cpu\n")
    keys = {"tpu": {"name": "old-pod", "runtime_version": "match"}, "activate": "export PYTHONPATH=$PWD/site"}
    run = start(google, "echo started", **keys)
    wait_until(lambda: len(google.switches) == 4, "the switch")
    assert set(google.switches) == {(address, "pytorch-1.13") for address in google.runtimes}
    node["health"] = "UNHEALTHY_TENSORFLOW"
    google.runtimes = dict.fromkeys(google.runtimes, "pytorch-1.13")
    polls = len(google.calls("/nodes/"))
    wait_until(lambda: len(google.calls("/nodes/")) >= polls + 2, "two more polls")
    assert run.out == ""
    node["health"] = "HEALTHY"
    assert run.wait().expect(0).lines == ["[0 localhost] started"]

    assert start(google, "true", **keys).wait().expect(0).warnings == []
    assert len(google.switches) == 4
    run = start(google, "true", tpu={"name": "old-pod", "runtime_version": "9.9"}).wait()
    assert "has no runtime 9.9" in run.expect(125).err


def test_a_connection_to_a_tpu_node_is_its_device(google):
    google.add_tpu_node("v3-8", 1, "2.4.0")
    command = python(
        google.bed, "import socket; tpu = socket.create_connection(('127.0.1.200', 8470)); wait_for('go')"
    )
    with google.bed.listen(8470):
        run = start(google, command, tpu="old-pod", require={"device": "tpu"}).wait_for(
            "the worker is on TPU"
        )
        google.bed.write("go", "")
        assert run.wait().expect(0).report["ranks"][0]["device"] == "tpu"


@pytest.mark.parametrize(
    ("change", "outcome", "kind"),
    [
        ({"state": "PREEMPTED"}, "preempted", "preempted"),
        ({"health": "UNHEALTHY_MAINTENANCE"}, "host-lost", "maintenance"),
        ({"state": "STOPPING"}, "host-lost", "tpu-stopped"),
        ({}, "host-lost", "host-lost"),
    ],
)
def test_a_lost_host_is_checked_with_google(pod, change, outcome, kind):
    google = pod(2)
    node = google.add_pod()
    run = start(google, "echo up; sleep 1000").wait_for("up", 2)
    google.tokens.clear()  # As after a long job.
    # The API hears of it later than tpurun does.
    before = len(google.calls("GET /v2"))
    google.before_api_call = lambda _: len(google.calls("GET /v2")) > before + 2 and node.update(change)
    google.bed.agent("h2").kill(signal.SIGTERM)
    run.wait().expect(75)
    assert (run.report["outcome"], run.cause["kind"], run.cause["host"]) == (outcome, kind, "my-pod-w1")


@pytest.mark.parametrize("status", [0, 143])
def test_workers_that_exit_on_the_notice_were_preempted(pod, status):
    google = pod(2)
    queued = google.add_queued_resource("spot", "ACTIVE", {"nodeId": "my-pod"})
    google.add_pod(queuedResource=f"projects/{PROJECT}/locations/{ZONE}/queuedResources/spot")
    run = start(google, f"echo up; until [ -e notice ]; do sleep 0.05; done; exit {status}").wait_for("up", 2)
    google.nodes.clear()
    queued["state"] = {"state": "SUSPENDED", "stateInitiator": "SERVICE"}
    google.bed.write("notice", "")
    assert run.wait().expect(75).report["outcome"] == "preempted"
    assert "tpurun: preempted after" in run.err and "tpurun: failed" not in run.err


def test_a_preempted_job_has_the_grace_to_checkpoint(pod):
    google = pod(2)
    node = google.add_pod()
    command = "trap 'echo SIGTERM caught >&2; sleep 4; echo saved; exit' TERM; echo up; [ $TPURUN_RANK = 1 ] && exec sleep 1000; sleep 1000 & wait"
    run = start(google, command, timeouts={"kill": "2s"}).wait_for("up", 2)
    node["state"] = "PREEMPTED"
    google.bed.agent("h2").kill(signal.SIGTERM)
    assert "[0 my-pod-w0] saved" in run.wait().expect(75).lines


def test_a_silent_api_changes_no_verdict(pod):
    google = pod(1)
    google.add_pod(kind="v4-8")
    run = start(google, "echo up; until [ -e go ]; do sleep 0.05; done; exit 7").wait_for("up")
    never = threading.Event()
    google.before_api_call = lambda _: never.wait()
    google.bed.write("go", "")
    run.wait().expect(7)
    never.set()
