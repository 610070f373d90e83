"""From a name to a pod's hosts, and what is said when that fails."""

import json
import signal
import threading

import pytest

from support.google import PROJECT, ZONE, ZONES
from support.waiting import wait_until

ADDRESSES = ["10.0.0.9", "10.0.0.3"]


def plan(google, *flags, **options):
    return google.bed.run("plan", "--json", *flags, "--", "true", **options)


def addresses(run):
    return [host["address"] for host in json.loads(run.expect(0).out)["hosts"]]


def test_a_v3_256_starts_32_workers_in_worker_order(pod):
    google = pod(32)
    order = sorted(google.bed.hosts, key=lambda host: int(host[1:]) * 7 % 32)
    google.add_pod(kind="v3-256", hosts=order)
    google.bed.write("fit.yaml", "tpu: my-pod\ncommand: echo $TPURUN_RANK/$TPURUN_WORLD_SIZE $(hostname)")
    run = google.bed.run("fit.yaml").expect(0)
    assert run.lines == sorted(f"[{i} my-pod-w{i}] {i}/32 {host}" for i, host in enumerate(order))
    assert f"my-pod is a v3-256 in {ZONE}: 32 hosts, 128 chips, 256 cores" in run.err
    assert run.warnings == []


def test_a_known_zone_costs_one_call_for_each_kind_and_no_tpu_none(google):
    google.bed.run("--", "true").expect(0)
    assert google.requests == []
    google.add_pod(kind="v3-2048", addresses=[f"10.1.0.{255 - i}" for i in range(256)])
    assert addresses(plan(google, "--tpu", "my-pod")) == [f"10.1.0.{255 - i}" for i in range(256)]
    assert google.calls("/v2/") == [f"GET /v2/projects/{PROJECT}/locations/{ZONE}/nodes/my-pod"]
    assert len(google.calls("/token")) == 1 and len(google.calls("/compute/")) == 3


def test_the_calls_for_a_login_share_that_round_trip(pod):
    google = pod(2)
    google.add_pod()
    together = threading.Barrier(3, timeout=20)
    google.before_api_call = lambda _: len(google.requests) > 4 or together.wait()
    google.bed.run("--tpu", "my-pod", "--", "true").expect(0)
    assert not together.broken


def test_where_project_and_zone_come_from(google):
    for i, zone in enumerate(ZONES):
        google.add_pod(zone=zone, kind="v4-8", addresses=[f"10.0.0.{i}"])
    assert addresses(plan(google, "--tpu", "my-pod")) == ["10.0.0.2"]
    google.configure(
        f"\ufeff[core]\r\nProject = {PROJECT}\r\n\r\n# home\r\n[compute]\r\nzone={ZONES[1]}\r\n", "other"
    )
    google.bed.write(".gcloud/active_config", "other\n")
    assert addresses(plan(google, "--tpu", "my-pod")) == ["10.0.0.1"]
    first = {"CLOUDSDK_COMPUTE_ZONE": ZONES[0]}
    assert addresses(plan(google, "--tpu", "my-pod", env=first)) == ["10.0.0.0"]
    google.bed.write("fit.yaml", f"tpu: {{name: my-pod, zone: {ZONES[1].upper()}}}")
    assert addresses(plan(google, "fit.yaml", env=first)) == ["10.0.0.1"]
    assert addresses(plan(google, "fit.yaml", "--zone", ZONES[2])) == ["10.0.0.2"]

    google.configure("", "other")
    assert "no Google Cloud project is set" in plan(google, "--tpu", "my-pod").expect(125).err
    assert addresses(plan(google, "--tpu", f"projects/{PROJECT}/locations/{ZONES[0]}/nodes/my-pod")) == [
        "10.0.0.0"
    ]
    run = plan(google, "--tpu", "my-pod", env={"GOOGLE_CLOUD_PROJECT": PROJECT}).expect(125)
    assert f"in each of {', '.join(ZONES)}" in run.err and "--zone" in run.err
    google.metadata = {"project/project-id": PROJECT, "instance/zone": f"projects/1/zones/{ZONES[1]}"}
    assert addresses(plan(google, "--tpu", "my-pod")) == ["10.0.0.1"]
    google.add_pod("far", addresses=ADDRESSES)
    assert addresses(plan(google, "--tpu", "far")) == ADDRESSES


def test_not_found_lists_what_exists(google):
    google.add_pod("my-pod", addresses=ADDRESSES)
    google.add_pod("far", zone=ZONES[0], addresses=ADDRESSES)
    run = google.bed.run("--tpu", "my-pdo", "--", "true").expect(125)
    assert (
        f"its TPUs are my-pod ({ZONE}), far ({ZONES[0]})" in run.err and "did you mean `my-pod`?" in run.err
    )
    assert (run.report["outcome"], run.cause["kind"]) == ("not-started", "tpu-not-found")
    assert f"use --zone {ZONES[0]}" in plan(google, "--tpu", "far").expect(125).err
    google.configure(f"[core]\nproject = {PROJECT}")
    google.unreachable = [ZONES[0]]
    assert addresses(plan(google, "--tpu", "my-pod")) == ADDRESSES
    assert f"{ZONES[0]} did not answer, so it may be there" in plan(google, "--tpu", "far").expect(125).err


@pytest.mark.parametrize(
    ("fields", "kind", "words"),
    [
        ({"state": "STOPPED"}, "tpu-stopped", f"tpu-vm start my-pod --zone={ZONE} --project={PROJECT}"),
        ({"state": "PREEMPTED", "networkEndpoints": []}, "tpu-preempted", "was preempted"),
        ({"state": "CREATING"}, "tpu-not-ready", "tpu.wait"),
        ({"state": "A_NEW_STATE"}, "tpu-not-ready", "is A_NEW_STATE"),
        ({"health": "UNHEALTHY_MAINTENANCE"}, "tpu-unhealthy", "under maintenance"),
        (
            {"health": "TIMEOUT", "healthDescription": "no pulse", "apiVersion": "V1"},
            "tpu-unhealthy",
            "no pulse",
        ),
        ({"networkEndpoints": [{"ipAddress": "-oProxyCommand=x"}]}, "tpu-not-ready", "lacks addresses"),
    ],
)
def test_a_pod_that_cannot_be_used(google, fields, kind, words):
    google.add_pod(addresses=ADDRESSES, **fields)
    run = google.bed.run("--tpu", "my-pod", "--", "true").expect(125)
    assert run.cause["kind"] == kind and words in run.err


def test_refusals_are_told_apart_and_not_retried(google):
    google.add_pod(addresses=ADDRESSES)
    assert (
        "has no TPU zone us-west9-z"
        in plan(google, "--tpu", "my-pod", "--zone", "us-west9-z").expect(125).err
    )
    google.api_enabled = False
    assert (
        f"gcloud services enable tpu.googleapis.com --project={PROJECT}"
        in plan(google, "--tpu", "my-pod").expect(125).err
    )
    google.allowed.clear()
    run = plan(google, "--tpu", "my-pod").expect(125)
    assert "no permission" in run.err and "'tpu.nodes.get' denied" in run.err
    assert len(google.calls("/nodes/")) == 3


def test_retries_have_a_deadline(google):
    google.add_pod(addresses=ADDRESSES)
    google.faults = [503, None, 429]
    assert addresses(plan(google, "--tpu", "my-pod")) == ADDRESSES
    google.faults = [500] * 100
    assert "answered 500" in plan(google, "--tpu", "my-pod", "--set", "timeouts.connect=2s").expect(125).err
    never = threading.Event()
    google.faults = [500]
    google.before_api_call = lambda _: google.faults or never.wait()
    assert "answered 500" in plan(google, "--tpu", "my-pod", "--set", "timeouts.connect=2s").expect(125).err
    assert "timed out" in plan(google, "--tpu", "my-pod", "--set", "timeouts.connect=2s").expect(125).err
    never.set()


def test_the_certificate_is_checked(google):
    google.add_pod(addresses=ADDRESSES)
    untrusting = {
        "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE": "",
        "CLOUDSDK_AUTH_ACCESS_TOKEN": google.issue_token(),
    }
    assert "certificate" in plan(google, "--tpu", "my-pod", env=untrusting).expect(125).err
    assert google.calls("/v2") == []
    plain = {**untrusting, "CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU": google.plain_url}
    assert addresses(plan(google, "--tpu", "my-pod", env=plain)) == ADDRESSES


def test_waiting_for_a_queued_multislice_job(pod):
    google = pod(4)
    queued = google.add_queued_resource(
        "big", "WAITING_FOR_RESOURCES", {"multisliceParams": {"nodeCount": 2}}
    )
    google.bed.write("fit.yaml", "tpu: big\ncommand: echo $(hostname) $MEGASCALE_SLICE_ID")
    run = google.bed.start("fit.yaml", "--set", "tpu.wait=5m").wait_for(
        "big is WAITING_FOR_RESOURCES; waiting"
    )
    late = google.add_pod("big-1", hosts=["h1", "h2"], multisliceNode=True, state="CREATING")
    google.add_pod("big-0", hosts=["h3", "h4"], multisliceNode=True)
    queued["state"] = {"state": "ACTIVE"}
    run.wait_for("the TPU big-1 is CREATING; waiting")
    late["state"] = "READY"
    assert run.wait().expect(0).lines == [
        "[0 big-0-w0] h3",
        "[1 big-0-w1] h4",
        "[2 big-1-w0] h1",
        "[3 big-1-w1] h2",
    ]


def test_a_wait_ends_by_its_deadline_or_a_signal(google):
    google.add_pod(addresses=ADDRESSES, state="CREATING")
    run = google.bed.run("--tpu", "my-pod", "--set", "tpu.wait=1s", "--", "true").expect(125)
    assert "after a wait of 1" in run.err
    run = google.bed.start("--tpu", "my-pod", "--set", "tpu.wait=1h", "--", "true").wait_for("waiting")
    assert run.signal(signal.SIGINT).wait().expect(130).report["outcome"] == "interrupted"

    asked, never = threading.Event(), threading.Event()
    google.before_api_call = lambda _: (asked.set(), never.wait())
    run = google.bed.start("--tpu", "my-pod", "--set", "timeouts.connect=1h", "--", "true")
    wait_until(asked.is_set, "a call")
    assert run.signal(signal.SIGTERM).wait().expect(143).report["outcome"] == "interrupted"
    never.set()


def test_queued_resources(google):
    google.add_pod("inner", addresses=ADDRESSES)
    google.add_queued_resource("outer", "ACTIVE", {"nodeId": "inner"})
    assert addresses(plan(google, "--tpu", "outer")) == ADDRESSES
    google.add_queued_resource("lost", "SUSPENDED", stateInitiator="SERVICE")
    google.add_queued_resource("bad", "FAILED", failedData={"error": {"message": "no capacity"}})
    google.configure(f"[core]\nproject = {PROJECT}")
    assert "lost was preempted" in plan(google, "--tpu", "lost").expect(125).err
    assert "has failed: no capacity" in plan(google, "--tpu", "bad").expect(125).err


def test_topology_warnings(google):
    google.add_pod("short", "v3-32", addresses=ADDRESSES)
    assert "warning: a v3-32 has 4 hosts, but Google lists 2" in plan(google, "--tpu", "short").expect(0).err
    google.add_pod("new", "v9x-64", addresses=ADDRESSES)
    run = plan(google, "--tpu", "new")
    assert addresses(run) == ADDRESSES and "warning" not in run.err
    google.add_pod(
        "nics", addresses=["10.0.0.9", "10.1.0.9", "10.0.0.3", "10.1.0.3"], networkConfigs=[{}, {}]
    )
    assert addresses(plan(google, "--tpu", "nics")) == ADDRESSES
    for flags in [["--set", "tpu.workers=1"], ["--exclude", "nics-w0"]]:
        run = plan(google, "--tpu", "nics", *flags)
        assert addresses(run) == ADDRESSES[1:] and "libtpu will wait for the rest" in run.err
    assert "has no worker 2" in plan(google, "--tpu", "nics", "--set", "tpu.workers=0-2").expect(125).err
    assert "must be alike" in plan(google, "--tpu", "nics,short").expect(125).err


def test_one_address_stands_for_its_whole_pod(google):
    google.add_pod(addresses=ADDRESSES)
    for address in ["grpc://10.0.0.3:8470", "10.0.0.3"]:
        assert addresses(plan(google, "--tpu", address)) == ADDRESSES
    assert "a pod needs its name" in plan(google, "--tpu", "10.9.9.9").expect(125).err
    google.default_credentials.unlink()
    assert "a pod needs its name" in plan(google, "--tpu", "10.0.0.3").expect(125).err


def test_flags_beat_the_spec(google):
    google.add_pod(addresses=ADDRESSES)
    google.bed.write("fit.yaml", "tpu: my-pod")
    assert addresses(plan(google, "fit.yaml", "-H", "a")) == ["a"]
    assert addresses(plan(google, "fit.yaml", "--local")) == ["localhost"]
    assert "is a variable unset?" in plan(google, "fit.yaml", "--tpu=").expect(2).err
    assert google.requests == []
    assert "keep either `tpu` or the hosts" in plan(google, "fit.yaml", "--set", "nodes=[a]").expect(2).err
    google.bed.write("fit.yaml", "nodes: [a]")
    assert addresses(plan(google, "fit.yaml", "--tpu", "my-pod")) == ADDRESSES


@pytest.mark.parametrize("form", ["unknown:unknown:10.77.0.12,unknown:unknown:10.77.0.11", "h2,h1"])
def test_a_tpu_vm_finds_its_own_pod(pod, form):
    google = pod(2)
    google.default_credentials.unlink()
    assert "only works on a TPU VM" in plan(google, "--tpu", "self").expect(125).err
    google.metadata = {
        "instance/attributes/worker-network-endpoints": form,
        "instance/attributes/tpu-env": f"ACCELERATOR_TYPE: 'v4-16'\nNODE_ID: 'mine'\nZONE: '{ZONE}'\nEMPTY: ''\n",
        "project/project-id": PROJECT,
    }
    assert google.bed.run("--tpu", "self", "--", "hostname").expect(0).lines == [
        "[0 mine-w0] h2",
        "[1 mine-w1] h1",
    ]
    google.metadata["instance/preempted"] = "TRUE"
    assert google.bed.run("--tpu", "self", "--", "hostname").expect(75).report["outcome"] == "preempted"
    assert google.calls("/v2") == []
