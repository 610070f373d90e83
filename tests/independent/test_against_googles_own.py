"""The fake of Google, and tpurun, beside software that Google has written. `make independent` runs these."""

import json
import re

from support.bed import REPOSITORY
from support.google import PROJECT, USER, ZONE
from support.tools import ENVIRONMENTS, path_with

PREFIX = ENVIRONMENTS / "google"


def discovery(name):
    return json.loads(
        next(PREFIX.glob(f"lib/python3*/site-packages/googleapiclient/**/{name}.json")).read_text()
    )


def check_value(document, schema, value, place):
    schema = document["schemas"][schema["$ref"]] if "$ref" in schema else schema
    assert isinstance(
        value, {"object": dict, "array": list, "string": str, "boolean": bool, "integer": int}[schema["type"]]
    ), place
    assert value in schema.get("enum", [value]), place
    for item in value if isinstance(value, list) else []:
        check_value(document, schema["items"], item, place)
    for key, item in value.items() if isinstance(value, dict) else []:
        field = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
        assert field, f"{place}.{key}"
        check_value(document, field, item, f"{place}.{key}")


def methods(document, resource):
    for method in resource.get("methods", {}).values():
        path = re.sub(r"\{[^}]*\}", "[^/]+", method.get("flatPath", method["path"]))
        yield f"/{document['servicePath']}{path}", method
    for inner in resource.get("resources", {}).values():
        yield from methods(document, inner)


def test_calls_and_answers_fit_the_discovery_documents(pod):
    google = pod(2)
    google.add_pod()
    google.add_slice(["h2", "h1"])
    google.compute.instances[f"zones/{ZONE}/instances/my-slice-h1"]["labels"] = {"a": "b"}
    exchanges = []
    for server in google._servers[:2]:

        def record(request, respond=server.respond):
            exchanges.append((request.command, request.route, request.query, *respond(request)))
            return exchanges[-1][3:]

        server.respond = record
    for flags in (["--tpu", "my-pod"], ["--tpu", "my-slice"], ["--set", "instances={labels: {a: b}}"]):
        google.bed.run(*flags, "--", "true").expect(0)

    known = [
        (document, *each)
        for document in map(discovery, ["compute.v1", "tpu.v2"])
        for each in methods(document, document)
    ]
    used = set()
    for command, route, query, code, body in (each for each in exchanges if not each[1].startswith("/token")):
        document, _, method = next(
            each for each in known if each[2]["httpMethod"] == command and re.fullmatch(each[1], route)
        )
        assert set(query) <= set(method["parameters"]), route
        if code == 200:
            check_value(document, method["response"], body, method["id"])
        used.add(method["id"])
    assert len(used) >= 9, used


def gcloud(google, *arguments):
    env = {
        "PATH": f"{PREFIX}/bin:/usr/bin:/bin",
        "CLOUDSDK_AUTH_ACCESS_TOKEN": google.issue_token(),
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": google.plain_url + "compute/v1/",
        "CLOUDSDK_CORE_ACCOUNT": USER,
        "CLOUDSDK_CORE_PROJECT": PROJECT,
        "CLOUDSDK_CORE_DISABLE_PROMPTS": "1",
        "CLOUDSDK_CORE_CHECK_GCE_METADATA": "0",
        "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "1",
    }
    for path in google.bed.work.glob(".gcloud/**/*"):
        path.chmod(0o777)
    (google.bed.work / ".gcloud").chmod(0o777)
    return google.bed.spawn(*arguments, env=env).wait(clean=False)


def test_gcloud_sees_the_same_hosts_and_logs_in_the_same_way(pod):
    google = pod(2)
    google.add_slice(["h2", "h1"])
    group = ["instance-groups", "managed", "list-instances", "my-slice", f"--region={ZONE[:-2]}"]
    listed = (
        gcloud(google, "gcloud", "compute", *group, "--format=value(instance.basename())").expect(0).lines
    )
    command = (
        gcloud(google, "gcloud", "compute", "ssh", listed[0], f"--zone={ZONE}", "--dry-run").expect(0).out
    )

    google.configure(f"[core]\nproject = {PROJECT}\n")  # gcloud has emptied it.
    ssh = google.bed.home("h0") / ".ssh"
    (ssh / "authorized_keys").write_text("")
    for host in google.bed.hosts:
        (google.bed.home(host) / ".ssh/authorized_keys").write_text(
            (ssh / "google_compute_engine.pub").read_text()
        )
    run = google.bed.run(
        "--tpu", "my-slice", "--no-prefix", "--", "echo $USER@$(hostname -I | cut -d' ' -f1)"
    ).expect(0)
    assert sorted(run.report["hosts"]) == listed and run.lines[0] == command.split()[-1]
    alias = re.search(r"HostKeyAlias=(\S+)", command)[1]
    assert (google.bed.work / ".state/tpurun/known_hosts" / alias).read_text().startswith(alias + " ")


def test_gcloud_accepts_the_flags_of_the_spot_example(google):
    """Each call gets as far as the API, which refuses to change anything. A wrong flag would give 2."""
    script = (REPOSITORY / "configs/spot/slice.sh").read_text().replace("set -euo", "set -uo")
    wrapper = 'gcloud() { command gcloud "$@"; local code=$?; echo $code >>codes; return $code; }\n'
    google.bed.write("slice.sh", wrapper + script)
    gcloud(google, "bash", "slice.sh", "create", "s", ZONE, "ct6e-standard-4t", "2x4", "2")
    assert (google.bed.work / "codes").read_text().split() == ["1"] * 7, google.bed.runs[-1]


def test_jaxs_own_detection_gives_each_host_tpuruns_rank(pod):
    google = pod(3)
    google.add_slice(["h3", "h1", "h2"])
    program = "from jax._src.clusters.cloud_tpu_cluster import GceTpuCluster as c; print(c.get_process_id(), c.get_process_count())"
    program = (
        f"import sys; sys.path.append('{PREFIX}/lib/python3.12/site-packages'); {program}"  # For `requests`.
    )
    flags = ["-e", "GCE_METADATA_IP", "-e", f"PATH={path_with('jax')}"]
    run = google.bed.run("--tpu", "my-slice", *flags, "--", "python3", "-c", program).expect(0)
    assert run.lines == ["[0 my-slice-h3] 0 3", "[1 my-slice-h1] 1 3", "[2 my-slice-h2] 2 3"]
