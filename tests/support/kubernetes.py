"""A real Kubernetes: the tests' own, or the one that TPURUN_TEST_KUBECONFIG names.

For such a one, TPURUN_TEST_IMAGE names an image with Python and bash. Each test makes a namespace there, and
those that touch nodes are skipped.
"""

import contextlib
import itertools
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.bed import REPOSITORY, new_folder
from support.loopback_bed import LoopbackBed
from support.namespace_bed import NamespaceBed, namespaces_allowed
from support.tools import ENVIRONMENTS, skip
from support.waiting import PATIENCE, wait_until

PROGRAMS = ENVIRONMENTS / "kubernetes/bin"
NODES = ["n1", "n2", "n3"]


class NamedCluster:
    """Its user may make namespaces, and its image has python3 and bash."""

    def __init__(self):
        self.config = os.environ["TPURUN_TEST_KUBECONFIG"]
        self.image = os.environ.get("TPURUN_TEST_IMAGE", "python:3-slim")
        self.kubectl = Path(shutil.which("kubectl"))

    def command(self):
        return [self.kubectl, "--kubeconfig", self.config]

    def workstation(self):
        return LoopbackBed(0)

    def close(self):
        pass


class OwnCluster:
    image = "localhost/debian:1"
    kubectl = PROGRAMS / "kubectl"

    def __init__(self):
        if not namespaces_allowed() or not self.kubectl.exists():
            skip("needs root and conda-forge's Kubernetes, or a cluster in TPURUN_TEST_KUBECONFIG")
        if not Path("/sys/fs/cgroup/memory").is_dir():
            pytest.skip("needs cgroup v1, or a cluster in TPURUN_TEST_KUBECONFIG")
        self.state = new_folder()
        self.share = self.state / "share"
        self._script = [Path(__file__).with_name("kubebed.sh"), self.state, PROGRAMS]
        self._numbers = itertools.count()
        self._holder = subprocess.Popen(
            [*self._script, "hold", str(len(NODES))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._holder.stdout.readline() == b"ready\n", "the cluster did not start"

    def command(self):
        network = f"--net=/run/netns/{self.state.name}-cp"
        config = ["--kubeconfig", self.state / "etc/admin.conf", "--cache-dir", self.state / "cache"]
        return ["nsenter", network, self.kubectl, *config]

    def workstation(self):
        """Like a laptop, it has no route to the pods."""
        bed = NamespaceBed(0)
        number = 100 + next(self._numbers) % 150
        bed.cluster_address = f"10.78.0.{number}"
        switch = f"{self.state.name}-switch"
        bed.ip("h0", f"link add eth1 type veth peer name ws{number} netns {switch}")
        bed.ip("h0", f"addr add {bed.cluster_address}/24 dev eth1", "link set eth1 up")
        subprocess.run(["ip", "-n", switch, "link", "set", f"ws{number}", "up", "master", "br0"], check=True)
        return bed

    def route_to_pods(self, bed):
        bed.ip("h0", *(f"route add 10.79.{node[1:]}.0/24 via 10.78.0.1{node[1:]}" for node in NODES))

    def switch(self, action, node):
        subprocess.run([*self._script, action, node], check=True)

    def calls_by(self, user):
        lines = (self.state / "cp/log/audit.log").read_text().splitlines()
        return [json.loads(line)["requestURI"] for line in lines if f'"username":"{user}"' in line]

    def close(self):
        self._holder.stdin.close()
        self._holder.wait()
        self._holder.stdout.close()


def open_cluster():
    return NamedCluster() if os.environ.get("TPURUN_TEST_KUBECONFIG") else OwnCluster()


class Space:
    """A fresh namespace, and a workstation whose user has only the rights that the manual lists, and only there."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.bed = bed = cluster.workstation()
        self.name = "tpurun-test-" + os.urandom(4).hex()
        self.user = f"system:serviceaccount:{self.name}:tester"
        rights = re.search(
            r"```yaml\n(apiVersion: rbac.*?)```", (REPOSITORY / "docs/kubernetes.md").read_text(), re.S
        )
        self.admin("create", "namespace", self.name)
        self.create(
            rights[1],
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "tester"}},
            {
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "RoleBinding",
                "metadata": {"name": "tester"},
                "roleRef": {"kind": "Role", "name": "tpurun"},
                "subjects": [{"kind": "ServiceAccount", "name": "tester", "namespace": self.name}],
            },
        )
        place = json.loads(self.admin("config", "view", "--minify", "--flatten", "-o", "json"))["clusters"][0]
        config = {
            "current-context": "test",
            "contexts": [
                {
                    "name": "test",
                    "context": {"cluster": place["name"], "user": "tester", "namespace": self.name},
                }
            ],
            "clusters": [place],
            "users": [{"name": "tester", "user": {"token": self.admin("create", "token", "tester").strip()}}],
        }
        (bed.root / "kubeconfig").write_text(json.dumps(config))
        (bed.root / "bin").mkdir()
        (bed.root / "bin/kubectl").symlink_to(cluster.kubectl)
        bed.extra_environment.update(
            KUBECONFIG=str(bed.root / "kubeconfig"), PATH=bed.path(f"{bed.root}/bin:/usr/bin:/bin")
        )
        bed.write("code/.keep", "").parent.chmod(0o777)

    def admin(self, *arguments, text=None):
        command = [*self.cluster.command(), "--namespace", self.name, *arguments]
        done = subprocess.run(command, input=text, text=True, capture_output=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def create(self, *objects):
        documents = [each if isinstance(each, str) else json.dumps(each) for each in objects]
        self.admin("create", "--validate=false", "-f", "-", text="---\n" + "\n---\n".join(documents))

    def get(self, kinds, *flags):
        return json.loads(self.admin("get", kinds, "-o", "json", *flags))["items"]

    def live_pods(self, selector="tpurun.dev/role"):
        return [
            pod
            for pod in self.get("pods", "-l", selector)
            if pod["status"]["phase"] in ("Pending", "Running")
        ]

    def pod(self, host):
        (pod,) = self.live_pods(f"batch.kubernetes.io/job-completion-index={host}")
        return pod

    def inside(self, host, script):
        return self.admin("exec", self.pod(host)["metadata"]["name"], "--", "sh", "-c", script)

    def evict(self, host):
        name = self.pod(host)["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        url = f"/api/v1/namespaces/{self.name}/pods/{name}/eviction"
        self.admin("create", "--raw", url, "-f", "-", text=json.dumps(eviction))

    @contextlib.contextmanager
    def crashed(self, node):
        self.cluster.switch("crash", node)
        try:
            yield
        finally:
            self.cluster.switch("boot", node)
            self.admin("wait", "--for=condition=Ready", f"node/{node}")

    def write_spec(self, command, kubernetes=None, **keys):
        usual = {
            "container": self.cluster.image,
            "sync": "code",
            "kubernetes": {"pods": 2, **(kubernetes or {})},
        }
        self.bed.write_spec(command, **{k: v for k, v in {**usual, **keys}.items() if v is not None})

    def start_job(self, command, *flags, **keys):
        self.write_spec(command, **keys)
        return self.bed.start("fit.yaml", *flags)

    def job(self, command, *flags, **keys):
        return self.start_job(command, *flags, **keys).wait()

    def wait_until_empty(self):
        wait_until(
            lambda: not self.get("jobs,pods,services"), lambda: self.admin("get", "jobs,pods,services")
        )

    def close(self):
        self.bed.close()
        self.admin("delete", "namespace", self.name, "--wait=false")
