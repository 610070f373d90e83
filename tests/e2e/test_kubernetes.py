"""Jobs in the pods of a real Kubernetes."""

import contextlib
import json
import re
import signal

import pytest

from support.buckets import DIRECT_PORT, S3
from support.kubernetes import NODES, OwnCluster, Space, open_cluster
from support.programs import python
from support.saving import SAFETY
from support.tools import path_with
from support.waiting import PATIENCE, wait_until

# They share one cluster, and some crash its nodes.
pytestmark = pytest.mark.xdist_group("kubernetes")


@pytest.fixture(scope="module")
def kubernetes():
    cluster = open_cluster()
    yield cluster
    cluster.close()


@pytest.fixture
def space(kubernetes):
    space = Space(kubernetes)
    yield space
    space.close()


@pytest.fixture
def own(space):
    """For tests that touch the nodes, or need this machine's programs in the pods."""
    if not isinstance(space.cluster, OwnCluster):
        pytest.skip("needs the tests' own cluster")
    return space


def test_code_goes_in_and_outputs_come_out_of_a_stock_image(space):
    bed = space.bed
    source = """
        import array, socket, tpurun
        total = array.array("q", [RANK + 1]); tpurun.all_reduce(total)
        shared = os.statvfs("/dev/shm")
        assert shared.f_blocks * shared.f_frsize > 64 << 20 and os.environ["TOKEN"] == "s3cret"
        socket.gethostbyname(os.environ["MASTER_ADDR"])
        say(f"sum {total[0]}"); RANK or save()
    """
    python(bed, source, "code/job.py")
    bed.extra_environment["TOKEN"] = "s3cret"
    run = space.job(
        "python3 job.py", kubernetes={"pods": 3}, outputs="model.bin", forward_env=["TOKEN"]
    ).expect(0)
    assert run.lines == [f"[{i} pod-{i}] sum 6" for i in range(3)]
    assert (bed.work / "code/model.bin").read_text() == "weights"
    space.wait_until_empty()


def test_a_failure_keeps_its_status_and_logs_whatever_the_sidecar_does(space):
    sidecar = {"name": "proxy", "image": space.cluster.image, "command": ["sleep", "1000"]}
    template = {"spec": {"terminationGracePeriodSeconds": 2, "containers": [{}, sidecar]}}
    command = "echo up; [ $TPURUN_RANK = 0 ] || { echo 'no data' >&2; exit 7; }; sleep 1000"
    run = space.job(command, kubernetes={"template": template}).expect(7)
    assert (run.cause["rank"], run.cause["host"]) == (1, "pod-1")
    space.wait_until_empty()
    assert "no data" in (run.directory / "rank-1.log").read_text()


def test_an_image_without_bash_or_python_and_a_user_without_a_home_will_do(own):
    # The cluster mounts this machine's /usr in every container.
    hidden = {"volumeMounts": [{"name": "usr", "mountPath": "/usr"}]}
    pod = {"securityContext": {"runAsUser": 1234}, "containers": [hidden], "volumes": [{"name": "usr"}]}
    template = {"spec": pod}
    run = own.job(
        "echo $(id -u)", container="localhost/busybox:1", kubernetes={"pods": 3, "template": template}
    )
    assert run.expect(0).lines == [f"[{i} pod-{i}] 1234" for i in range(3)]


def test_the_api_server_takes_the_plans_manifests_and_they_hold_no_secret(space):
    space.bed.extra_environment["TOKEN"] = "s3cret"
    tpu = {"type": "v6e", "topology": "4x4", "slices": 2}
    wish = {"pods": 8, "tpu": tpu, "queue": "lab", "resources": {"cpu": 2, "memory": "1Gi"}}
    keys = {"forward_env": ["TOKEN"], "env": {"KEY": "s3cret"}, "on_disconnect": "continue", "restart": 1}
    space.write_spec("train --password s3cret", kubernetes=wish, **keys)
    request = json.loads(space.bed.run("plan", "--json", "fit.yaml").expect(0).out)["request"]
    assert [item["kind"] for item in request["items"]] == ["Job", "Job", "Job", "Service"]
    assert "s3cret" not in json.dumps(request) and space.get("jobs") == []
    space.admin("create", "--dry-run=server", "--validate=strict", "-f", "-", text=json.dumps(request))
    assert "completionMode: Indexed" in space.bed.run("plan", "fit.yaml").expect(0).out


def test_check_names_each_missing_right_and_a_field_that_the_cluster_refuses(space):
    bed = space.bed
    space.write_spec("true")
    bed.run("check", "fit.yaml").expect(0)
    space.write_spec("true", kubernetes={"template": {"spec": {"nodeSelektor": {"a": "b"}}}})
    assert "nodeSelektor" in bed.run("check", "fit.yaml").expect(125).out
    assert "nodeSelektor" in bed.run("fit.yaml").expect(125).err

    space.admin("patch", "role/tpurun", "--type=json", "-p", '[{"op": "remove", "path": "/rules/1"}]')
    space.write_spec("true")
    missing = re.findall(r"you may not (.*) in ", bed.run("check", "fit.yaml").expect(125).out)
    assert missing == ["create services", "create pods/exec"]
    assert "services" in bed.run("fit.yaml").expect(125).cause["message"]
    space.wait_until_empty()


def quota(**hard):
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "lab"}, "spec": {"hard": hard}}


@pytest.mark.parametrize(
    ("wish", "reason"),
    [
        ({"pods": 4}, "quota is too small for all of the pods"),
        ({"resources": {"example.com/chip": 8}, "wait": "3s"}, "Insufficient example.com/chip"),
        (
            {"template": {"spec": {"containers": [{"image": "none", "imagePullPolicy": "Never"}]}}},
            "image none",
        ),
        ({"template": {"spec": {"serviceAccountName": "nobody"}}}, '"nobody" not found'),
        ({"queue": "lab"}, "no Kueue"),
    ],
)
def test_pods_that_do_not_come_are_explained(own, wish, reason):
    own.create(quota(pods=3))
    run = own.job("true", kubernetes=wish).expect(125)
    assert run.cause["kind"] == "no-machines" and reason in run.cause["message"]
    own.wait_until_empty()


def test_a_job_waits_for_the_quota_that_another_has(space):
    space.create(quota(pods=3))
    first = space.start_job("echo up; sleep 1000").wait_for("] up", 2)
    second = space.start_job("echo in").wait_for("quota is used up for now")
    first.signal(signal.SIGINT).wait().expect(130)
    assert second.wait().expect(0).lines == ["[0 pod-0] in", "[1 pod-1] in"]


def test_kept_pods_serve_the_next_run_and_the_other_commands(space):
    bed = space.bed
    bed.write("code/word", "one")
    first = space.job("echo $(hostname) $(cat word)", kubernetes={"keep": "5m"}).expect(0)
    bed.write("code/word", "two")
    assert bed.run("fit.yaml").expect(0).lines == [line.replace(" one", " two") for line in first.lines]
    assert bed.run("exec", "fit.yaml", "--", "cat", "word").expect(0).out.count("two") >= 1
    assert bed.run("ssh", "fit.yaml", "1", "--", "cat ~/tpurun/fit/word; exit 4").expect(4).out == "two"
    # Each of these opens and closes the pods' doors.
    for _ in range(10):
        assert bed.run("fit.yaml").expect(0).lines == [line.replace(" one", " two") for line in first.lines]
    assert "2 hosts checked" in bed.run("check", "fit.yaml").expect(0).out
    assert len(space.get("jobs")) == 1
    assert "deleted the Job" in bed.run("clean", "fit.yaml").expect(0).out
    space.wait_until_empty()


def test_ports_and_stacks_reach_into_the_pods(space):
    bed = space.bed
    python(bed, "def train(): say('up'); forever()\ntrain()", "code/job.py")
    service = {"name": "files", "command": "python3 -m http.server 8123", "ready": {"port": 8123}}
    run = space.start_job("python3 job.py", services=[service], ports=[8123]).wait_for("] up", 2)
    (port,) = re.findall(r"localhost:(\d+)", run.wait_for("localhost:").err)
    page = bed.spawn("curl", "-s", f"http://127.0.0.1:{port}/job.py").wait().expect(0)
    assert "def train" in page.out and "train" in bed.run("stacks").expect(0).out
    assert "nothing" in bed.run("clean", "fit.yaml").expect(0).out
    bed.run("stop").expect(0)
    run.wait().expect(143)


SAVES_ON_NOTICE = """
    import signal
    def leave(*_): work(0.5); save(f"saved-{RANK}"); say("saved"); os._exit(0)
    signal.signal(signal.SIGTERM, leave); say("up"); forever()
"""


def test_an_eviction_is_a_preemption_with_time_to_save(space):
    python(space.bed, SAVES_ON_NOTICE, "code/job.py")
    run = space.start_job("python3 job.py", outputs="saved-*").wait_for("] up", 2)
    space.evict(1)
    run.wait().expect(75)
    assert (run.cause["kind"], run.cause["host"]) == ("preempted", "pod-1") and run.out.count("saved") == 2
    assert sorted(path.name for path in space.bed.work.glob("code/saved-*")) == ["saved-0", "saved-1"]
    space.wait_until_empty()


# With cgroup v2, Kubernetes has the kernel kill all of the container, as the end of its first process does.
@pytest.mark.parametrize("victim", ["self", "1"])
def test_a_memory_kill_is_named(space, victim):
    source = f"""
        RANK or forever()
        with open("/proc/{victim}/oom_score_adj", "w") as score: score.write("1000")
        with open("/dev/shm/filler", "wb") as filler: filler.write(bytes(60 << 20)); filler.write(bytes(60 << 20))
        held = [b"x" * (8 << 20) for _ in range(999)]
    """
    python(space.bed, source, "code/job.py")
    run = space.job("python3 job.py", kubernetes={"resources": {"memory": "200Mi"}}).expect(137)
    assert (run.cause["kind"], run.cause["host"]) == ("oom", "pod-1")


def test_workers_restart_inside_their_pods_and_few_calls_serve_many_pods(own):
    def calls_for(pods):
        before = len(own.cluster.calls_by(own.user))
        command = "echo $(cat /proc/1/stat | cut -d' ' -f22); [ $TPURUN_ATTEMPT$TPURUN_RANK != 00 ]"
        run = own.job(command, kubernetes={"pods": pods}, restart=1).expect(0)
        assert run.report["attempts"] == 2 and len(set(run.lines)) == pods
        # Those that explain a slow start depend on the time, and not on the pods.
        return [url for url in own.cluster.calls_by(own.user)[before:] if "/exec" in url or "/pods" in url]

    assert len(calls_for(8)) == len(calls_for(2))


def test_the_pods_end_by_themselves_when_tpurun_is_killed(space):
    run = space.start_job("echo up; sleep 1000", timeouts={"host": "3s"}).wait_for("] up", 2)
    run.signal(signal.SIGKILL).wait(clean=False)
    wait_until(lambda: not space.live_pods(), "the pods' end")
    space.bed.wait_until_clean()
    assert "was killed" in space.bed.run("attach").expect(125).err
    space.bed.run("rm", "fit").expect(0)


def test_clean_finds_a_job_that_never_started_and_no_other(space):
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}
    theirs = {"metadata": {"name": "fit"}, "spec": {"suspend": True, "template": {"spec": pod}}}
    space.create({"apiVersion": "batch/v1", "kind": "Job", **theirs})
    run = space.start_job("true", kubernetes={"resources": {"example.com/chip": 1}}).wait_for("waiting for")
    run.signal(signal.SIGKILL).wait(clean=False)
    space.bed.wait_until_clean()
    assert "deleted the Job fit-" in space.bed.run("clean", "fit.yaml").expect(0).out
    assert [job["metadata"]["name"] for job in space.get("jobs")] == ["fit"]


def test_a_dead_node_is_noticed_after_the_hosts_timeout(own):
    apart = {
        "labelSelector": {"matchLabels": {"tpurun.dev/role": "worker"}},
        "topologyKey": "kubernetes.io/hostname",
    }
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    wish = {"pods": len(NODES), "template": {"spec": {"affinity": affinity}}}
    run = own.start_job("echo up; sleep 1000", kubernetes=wish, timeouts={"host": "8s"}).wait_for("] up", 3)
    # That is the pod through which tpurun reaches the others.
    with own.crashed(own.pod(2)["spec"]["nodeName"]):
        run.wait().expect(75)
    assert (run.cause["kind"], run.cause["host"]) == ("host-lost", "pod-2")


def test_a_detached_run_is_followed_and_fetched_from_another_machine(space):
    bed = space.bed
    space.write_spec(
        "echo up; until [ -e /tmp/go ]; do sleep 0.1; done; echo weights >model", outputs="model"
    )
    run_id = bed.run("-d", "fit.yaml").expect(0).out.strip()
    other = {"env": {"XDG_STATE_HOME": str(bed.work / "other-state")}}
    (listed,) = json.loads(bed.run("ls", "--json", "--via", "kubernetes", **other).expect(0).out)
    assert (listed["run_id"], listed["outcome"]) == (run_id, "running")
    for host in range(2):
        space.inside(host, "touch /tmp/go")
    wait_until(lambda: not space.live_pods("tpurun.dev/role=worker"), "the workers' pods to end")
    assert "only copy" in bed.run("rm", run_id).expect(1).err
    assert bed.run("attach", "--via", "kubernetes", **other).expect(0).out.count("] up") == 2
    assert (bed.work / "code/model").read_text() == "weights\n"
    space.wait_until_empty()
    assert "] up" in bed.run("logs", run_id, **other).expect(0).out


def test_stop_ends_a_detached_run_and_a_lost_controller_leaves_no_pod(space):
    bed = space.bed
    space.write_spec("echo up; sleep 1000", timeouts={"host": "3s"})
    bed.run("-d", "fit.yaml").expect(0)
    bed.run("stop").expect(0)
    space.wait_until_empty()
    assert json.loads(bed.run("status", "--json").expect(0).out)["exit_code"] == 143
    assert "given its machines back" in bed.run("fetch").expect(0).err
    assert "no controller" in bed.run("rerun", "-d").expect(2).err
    bed.write("code/new", "an edit")
    assert bed.run("rerun", "--", "ls -A | grep -c '^new$' || :").expect(0).lines == [
        "[0 pod-0] 0",
        "[1 pod-1] 0",
    ]

    bed.run("-d", "fit.yaml").expect(0)
    space.admin("delete", "pods", "-l", "tpurun.dev/role=controller", "--grace-period=0", "--force")
    assert "has no controller" in bed.run("attach").expect(75).err
    wait_until(lambda: not space.live_pods(), "the pods' end")


def test_a_detached_run_that_could_not_bring_an_output_home_is_refused(space):
    for folder in ("../results", space.bed.work / "results"):
        assert (
            "cannot bring m"
            in space.job("echo >m", "-d", outputs={"path": "m", "to": str(folder)}).expect(2).err
        )
    space.wait_until_empty()


def test_ctrl_c_ends_the_wait_of_a_detached_run(space):
    run = space.start_job("true", "-d", kubernetes={"resources": {"example.com/chip": 1}}).wait_for(
        "waiting for"
    )
    run.signal(signal.SIGINT).wait().expect(130)
    space.wait_until_empty()


def test_new_pods_resume_from_a_bucket(own):
    bed = own.bed
    with contextlib.closing(S3(bed)) as server:
        bed.extra_environment["AWS_ENDPOINT_URL"] = f"http://{bed.cluster_address}:{DIRECT_PORT}"
        own.cluster.route_to_pods(bed)
        keys = {
            "checkpoints": {"path": "ckpt", "to": "s3://bkt/saves"},
            "outputs": [{"path": "out", "to": "s3://bkt"}],
        }
        command = "[ $TPURUN_RANK = 0 ] || exit 0; mkdir -p ckpt; echo step >>ckpt/state; cp ckpt/state out"
        for _ in range(2):
            own.job(command, **keys).expect(0)
        assert server.get("out") == b"step\nstep\n"


# It runs the script as it is, and only holds it still, after a safe save, at the moments at which the test strikes.
HOLDING = """
import runpy
from torch.optim.optimizer import register_optimizer_step_pre_hook
ATTEMPT, steps = int(os.environ["TPURUN_ATTEMPT"]), 0
def on_step(*_):
    global steps
    steps += 1
    if steps == 15 and ATTEMPT < 3 and RANK == 0:
        saved = f"checkpoint-{10 * (ATTEMPT + 1)}"
        await_listed([f"{saved}/{name}".encode() for name in ("trainer_state.json", "rng_state_0.pth", "rng_state_1.pth")])
        open(f"/mnt/held-{ATTEMPT}", "w").close(); forever()
register_optimizer_step_pre_hook(on_step)
runpy.run_path("trainer.py", run_name="__main__")
"""


def test_a_real_job_outlives_the_workstation_an_eviction_a_node_and_all_its_pods(own):
    bed = own.bed
    bed.copy_example("overnight")
    python(bed, SAFETY + HOLDING, "holding.py")
    settings = [
        f"container={own.cluster.image}",
        "kubernetes={pods: 2}",
        f"env.PATH={path_with('transformers')}",
    ]
    flags = ["kubernetes.yaml", *(f"--set={each}" for each in [*settings, "env.STEPS=50"])]
    (weights,) = set(
        re.findall(r"weights (\w+)", bed.run(*flags, "--set=name=calm", "--set=restart=0").expect(0).out)
    )
    (bed.work / "out/model.safetensors").unlink()

    bed.run(
        "-d", *flags, "--set=timeouts={host: 8s, grace: 2s, kill: 1s}", "--", "python3 holding.py"
    ).expect(0)

    def await_hold(attempt):
        wait_until(
            (own.cluster.share / f"held-{attempt}").exists, lambda: bed.run("status").out, 4 * PATIENCE
        )

    await_hold(0)
    own.evict(1)
    await_hold(1)
    with own.crashed(own.pod(0)["spec"]["nodeName"]):
        await_hold(2)
    own.admin("delete", "pods", "-l", "tpurun.dev/role=worker", "--grace-period=0", "--force")
    run = bed.run("attach").expect(0)
    starts = re.findall(r"\[1 pod-1\] starting from (.*)", run.out)
    assert starts == ["None", *(f"ckpt/checkpoint-{step}" for step in (10, 20, 30))]
    assert (
        re.findall(r"weights (\w+)", run.out) == [weights] * 2
        and (bed.work / "out/model.safetensors").exists()
    )
    own.wait_until_empty()
