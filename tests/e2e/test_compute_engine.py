"""Slices and machines of Compute Engine, and the notices that their hosts hear first."""

import json
import signal
import threading
from datetime import UTC, datetime, timedelta

import pytest

from support.devices import add_devices
from support.google import PROJECT, ROBOT, USER, ZONE, Refusal
from support.waiting import wait_until

WAIT = "trap 'echo saved; exit 0' TERM; echo up; sleep 1000 & wait"
HOSTS = "echo rank $TPURUN_RANK is $(hostname)"


def start(google, command, *flags, **keys):
    google.bed.write("fit.yaml", json.dumps({"command": command, **keys}))
    return google.bed.start("fit.yaml", "--no-prefix", *flags)


@pytest.mark.parametrize("regional", [True, False])
def test_the_hosts_own_metadata_gives_the_order(pod, regional):
    google = pod(3)
    google.add_slice(["h3", "h1", "h2"], regional=regional)
    if regional:
        google.configure(f"[core]\nproject = {PROJECT}\n")
    (google.bed.home("h0") / ".ssh/known_hosts").write_text("")
    run = google.bed.run("--tpu", "my-slice", "--no-prefix", "--", HOSTS).expect(0)
    assert run.lines == ["rank 0 is h3", "rank 1 is h1", "rank 2 is h2"]

    google.vms["h1"].update({"attributes/agent-worker-number": "0"})
    assert (
        "both say that they are worker 0" in google.bed.run("--tpu", "my-slice", "--", "true").expect(125).err
    )


def test_a_name_that_both_apis_know_must_be_chosen(google):
    google.add_pod("twin", addresses=["10.0.0.1", "10.0.0.2"])
    vm = google.compute.add_instance("twin", "10.0.0.3", "e2-standard-4")
    assert "twin-w1" in google.bed.run("plan", "--tpu", "twin", "--", "true").expect(0).out
    vm["machineType"] = "ct6e-standard-4t"
    path = f"projects/{PROJECT}/zones/{ZONE}/instances/twin"
    assert f"`tpu: {path}`" in google.bed.run("plan", "--tpu", "twin", "--", "true").expect(125).err
    assert "is a v6e-4" in google.bed.run("plan", "--tpu", path, "--", "true").expect(0).err


def test_a_large_group_is_found_without_the_tpu_api(google):
    google.api_enabled = False
    members = {f"s-{i}": f"10.1.0.{i}" for i in range(256)}
    google.compute.add_group("s", members, "tpu7x-standard-4t", "8x8x16")
    run = google.bed.run("plan", "--tpu", "s", "--", "true").expect(0)
    assert "256 workers on 256 hosts" in run.out and "is a tpu7x-2048" in run.err


@pytest.mark.parametrize(
    "damage",
    [
        {"targetSize": None},
        {"status": {"appliedAcceleratorTopologies": [{"state": "FAILED"}]}},
        {"targetSize": 3},
    ],
)
def test_a_group_that_is_not_whole_is_never_guessed_at(google, damage):
    google.compute.add_group("s", {"a": "10.0.0.1", "b": "10.0.0.2"}, "ct6e-standard-4t", "2x4").update(
        damage
    )
    run = google.bed.run("--tpu", "s", "--", "true").expect(125)
    assert run.cause["kind"] in ("api-error", "tpu-preempted", "tpu-not-ready")


@pytest.mark.parametrize(
    ("notice", "outcome", "kind"),
    [
        ({"preempted": "TRUE"}, "preempted", "preempted"),
        ({"maintenance-event": "TERMINATE_ON_HOST_MAINTENANCE"}, "host-lost", "maintenance"),
    ],
)
def test_a_notice_stops_the_job_in_order_though_the_api_knows_nothing(pod, notice, outcome, kind):
    google = pod(2)
    google.add_pod()
    run = start(google, WAIT, tpu="my-pod").wait_for("up", 2)
    google.vms["h1"].update({"maintenance-event": "MIGRATE_ON_HOST_MAINTENANCE"})
    google.vms["h2"].update(notice)
    assert run.wait().expect(75).out.count("saved") == 2
    assert (run.report["outcome"], run.cause["kind"], run.cause["host"]) == (outcome, kind, "my-pod-w1")


def test_when_google_cannot_be_asked_the_notices_decide(pod):
    google = pod(1)
    google.add_pod(kind="v4-8")

    def refuse(_):
        raise Refusal(400, "INVALID_ARGUMENT", "no")

    for flag, code in [("FALSE", 0), ("TRUE", 75)]:
        google.before_api_call = lambda _: None
        run = start(google, f"echo up; until [ -e {flag} ]; do sleep 0.02; done", tpu="my-pod").wait_for("up")
        google.before_api_call = refuse
        google.vms["h1"].values["preempted"] = flag  # No request that waits hears of it.
        google.bed.write(flag, "")
        assert run.wait().expect(code).warnings == ([] if code else ["api-unreachable"])


def test_a_job_that_names_no_cloud_asks_no_metadata_server(pod):
    google = pod(1)
    google.bed.job("true").expect(0)
    assert google.vms["h1"].requests == []


def test_planned_maintenance_is_shown(pod):
    google = pod(1)
    google.add_pod(kind="v4-8")
    google.vms["h1"].update(
        {"upcoming-maintenance": '{"maintenance_status": "PENDING", "window_start_time": "2031-01-02"}'}
    )
    run = start(google, WAIT, tpu="my-pod").wait_for("up")
    for command in (["status"], ["check", "fit.yaml"]):
        assert "planned for 2031-01-02" in google.bed.run(*command).expect(0).out
    run.signal(signal.SIGINT).wait().expect(130)


def test_the_spot_example_survives_a_preemption_and_deletes_its_slice(pod):
    google = pod(2)
    bed = google.bed
    bed.copy_example("spot")
    # It keeps a file for each resource, and the fake makes the group that the file asks for.
    google.install_gcloud(
        f"""file={bed.work}/.gcloud.$2
        case " $* " in *" describe "*) [ -e $file ];; *" create "*) echo $$ >$file;; *" delete "*) rm $file;; esac"""
    )
    made, lock = [], threading.Lock()

    def follow_gcloud(_):
        with lock:
            if (mark := (bed.work / ".gcloud.instance-groups").read_text()) not in made:
                made.append(mark)
                google.add_slice(
                    ["h2", "h1"] if len(made) == 1 else ["h1", "h2"], "spot-slice", regional=False
                )

    google.before_api_call = follow_gcloud
    run = bed.start("fit.yaml", "--set", "sync={exclude: ['.*']}").wait_for("step 1", 2)
    google.vms["h1"].update({"preempted": "TRUE"})
    report = run.wait().expect(0).report
    assert [attempt["outcome"] for attempt in report["earlier_attempts"]] == ["preempted"] and len(made) == 2
    assert report["hosts"] == ["spot-slice-h1", "spot-slice-h2"] and list(bed.work.glob(".gcloud.*")) == []


def test_instances_by_name_group_and_labels_with_spares(pod):
    google = pod(3)
    compute = google.compute
    compute.add_group("gpus", {f"g{i}": google.bed.address(f"h{i}") for i in (1, 2, 3)})
    first, second, _ = compute.instances.values()
    first["labels"] = second["labels"] = {"team": "vision"}

    def hosts(code=0, **keys):
        return start(google, "true", **keys).wait().expect(code).report["hosts"]

    assert hosts(instances="gpus") == ["g1", "g2", "g3"] and hosts(instances=["g3", "G1"]) == ["g3", "g1"]
    assert hosts(instances={"labels": {"team": "vision"}}) == ["g1", "g2"]
    compute.preempt(first)
    hosts(125, instances={"group": "gpus"})
    assert hosts(instances={"group": "gpus"}, spares=1) == ["g3", "g2"]
    assert hosts(instances=["g1", "g2"], spares=["g3"]) == ["g3", "g2"]
    assert hosts(instances="gpus", min_nodes=2) == ["g2", "g3"]


@pytest.mark.parametrize(
    "notice", [{"preempted": "TRUE"}, {"maintenance-event": "TERMINATE_ON_HOST_MAINTENANCE"}]
)
def test_the_hosts_replace_an_instance_that_has_had_its_notice(pod, notice):
    google = pod(3)
    bed = google.bed
    google.compute.add_group("gpus", {f"g{i}": bed.address(f"h{i}") for i in (1, 2, 3)})
    command = f"[ $TPURUN_ATTEMPT = 0 ] || exit 0; {WAIT}"
    run = start(google, command, "-d", instances="gpus", spares=1, restart=1).wait(clean=False).expect(0)
    bed.end_watchers()
    google.vms["h2"].update(notice)
    bed.wait_until_clean()
    bed.run("attach").expect(0)
    assert run.report["hosts"] == ["g1", "g3"]


@pytest.mark.parametrize("first_to_know", ["host", "API"])
def test_a_spare_takes_the_place_of_a_preempted_instance(pod, first_to_know):
    google = pod(3)
    google.compute.add_group("gpus", {f"g{i}": google.bed.address(f"h{i}") for i in (1, 2, 3)})
    run = start(
        google, f"[ $TPURUN_ATTEMPT = 0 ] || exit 0; {WAIT}", instances="gpus", spares=1, restart=1
    ).wait_for("up", 2)
    if first_to_know == "host":
        google.vms["h2"].update({"preempted": "TRUE"})
    else:
        google.compute.preempt(google.compute.instances[f"zones/{ZONE}/instances/g2"])
        google.bed.agent("h2").kill(signal.SIGTERM)
    report = run.wait().expect(0).report
    assert report["hosts"] == ["g1", "g3"] and report["earlier_attempts"][0]["cause"]["kind"] == "preempted"


def test_os_login_goes_by_the_account_that_gcloud_impersonates(pod):
    google = pod(1)
    google.compute.add_instance(
        "vm", google.bed.address("h1"), metadata={"items": [{"key": "enable-oslogin", "value": "TRUE"}]}
    )
    google.os_login = {
        USER: {"posixAccounts": [{"username": "ada"}]},
        ROBOT: {"posixAccounts": [{"username": "tester"}]},
    }
    google.configure(
        f"[core]\nproject = {PROJECT}\naccount = {USER}\n[auth]\nimpersonate_service_account = x@y,{ROBOT}\n"
    )
    google.install_gcloud(f"echo {google.issue_token(ROBOT)}")
    start(google, "true", instances="vm").wait().expect(0)


def test_a_gpu_vm_trains_until_shortly_before_its_maintenance(pod):
    google = pod(1)
    google.compute.add_instance("h1", google.bed.address("h1"))
    add_devices(google.bed, "h1", ["nvidia0"])
    run = start(google, WAIT, instances="h1").wait_for("up")
    google.vms["h1"].update({"maintenance-event": "TERMINATE_ON_HOST_MAINTENANCE"})
    wait_until(lambda: "within an hour" in google.bed.start("status").wait(clean=False).out, "the notice")
    assert "saved" not in run.out
    soon = (datetime.now(UTC) + timedelta(seconds=122)).isoformat()
    plan = json.dumps({"maintenance_status": "PENDING", "window_start_time": soon})
    google.vms["h1"].update({"upcoming-maintenance": plan, "maintenance-event": "TERMINATE"})
    assert "saved" in run.wait().expect(75).out and run.cause["kind"] == "maintenance"


def test_an_old_preemption_does_not_explain_a_stop_by_hand(pod):
    google = pod(1)
    vm = google.compute.add_instance(
        "h1", google.bed.address("h1"), lastStartTimestamp="2026-03-08T01:00:00.5-08:00"
    )
    old = {
        "operationType": "compute.instances.preempted",
        "targetId": vm["id"],
        "insertTime": "2026-03-08T08:00:00Z",
    }
    google.compute.operations.append(old)
    run = start(google, WAIT, instances="h1", timeouts={"host": "3s"}).wait_for("up")
    vm["status"] = "TERMINATED"
    google.bed.crash("h1")
    assert run.wait().expect(75).report["outcome"] == "host-lost"


def test_a_rate_limit_is_waited_out(google):
    google.compute.add_instance("a", "10.0.0.1")
    refusals = [Refusal(403, "PERMISSION_DENIED", "Rate Limit Exceeded", reason="rateLimitExceeded")] * 2

    def refuse(_):
        if refusals:
            raise refusals.pop()

    google.before_api_call = refuse
    google.bed.write("fit.yaml", json.dumps({"command": "true", "instances": "a"}))
    assert "1 worker" in google.bed.run("plan", "fit.yaml").expect(0).out and not refusals
