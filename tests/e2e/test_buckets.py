"""Outputs in buckets, credentials, and Cloud Storage."""

import json
import os
import subprocess
import threading

import pytest

from support.buckets import KEYS, TOOLS, require_buckets
from support.gcs import FakeStorage
from support.google import ROBOT, USER
from support.saving import TIMEOUTS
from support.waiting import wait_until

OUT = [{"path": "out/", "to": "s3://bkt/{run}"}]
SAVE = "mkdir -p out ckpt; echo weights > out/model; echo state > ckpt/state"


def job(bed, command=SAVE, **keys):
    bed.write("code/empty", "").parent.chmod(0o777)
    bed.write_spec(command, **{"sync": "code", "outputs": OUT, "timeouts": TIMEOUTS, **keys})


def test_outputs_are_plain_objects_from_their_hosts_beside_the_report_and_the_logs(s3):
    server = s3(2)
    bed = server.bed
    command = """
        mkdir -p out/deep; echo same > out/config; echo $TEST_HOST > out/metrics.csv; : > "out/deep/é ␊+%20&$TEST_HOST"
        [ $TEST_HOST = h1 ] || { head -c 70000000 /dev/zero > out/model; ln -s model out/last; }
        echo hello from $TEST_HOST"""
    job(bed, command)
    run = bed.run("fit.yaml").expect(0)
    name = run.report["run_id"]
    found = {each.removeprefix(name + "/"): server.get(each) for each in server.names()}
    assert json.loads(found.pop(f".tpurun/{name}/report.json")) == run.report
    assert found.pop(f".tpurun/{name}/events.jsonl")
    assert found == {
        f".tpurun/{name}/rank-0.log": b"hello from h1\n",
        f".tpurun/{name}/rank-1.log": b"hello from h2\n",
        "out/config": b"same\n",
        "out/deep/é ␊+%20&h1": b"",
        "out/deep/é ␊+%20&h2": b"",
        "out/metrics.csv": b"h1\n",
        "out/metrics.h2.csv": b"h2\n",
        "out/model": bytes(70_000_000),
    }
    assert {each.host for each in server.requests if "/out/model" in each.path} == {"h2"}
    assert run.warnings == ["link-left-out"] and not (bed.work / "code/out").exists()
    bed.run("fetch", "out/config").expect(0)
    assert (bed.work / "code/out/config").read_text() == "same\n"


def test_a_failed_run_keeps_the_object_that_it_replaces_and_marks_what_is_unfinished(s3):
    server = s3(1)
    server.put("results/out/model", b"a good one")
    job(server.bed, SAVE + "; exit 3", outputs=[{"path": "out/", "to": "s3://bkt/results"}])
    run = server.bed.run("fit.yaml").expect(3)
    assert server.get(f"results/.tpurun/{run.report['run_id']}/replaced/out/model") == b"a good one"
    assert "file-replaced" in run.warnings
    server.bed.run("fit.yaml", "--", "exec 3>out/half; echo half >&3; kill -9 $$").expect(137)
    assert server.names("results/out") == ["results/out/half.partial", "results/out/model"]


def test_an_output_that_cannot_be_uploaded_spoils_a_success_until_it_is_fetched(s3):
    server = s3(1)
    bed = server.bed
    server.fault = lambda request: "/out/" in request.path and "drop"
    job(bed)
    run = bed.run("fit.yaml").expect(1)
    assert run.cause["kind"] == "output-unfetched"
    server.fault = lambda request: None
    bed.run("fetch").expect(0)
    assert server.get(f"{run.report['run_id']}/out/model") == b"weights\n"


def test_the_hosts_of_a_detached_run_upload_its_results_with_the_workstation_off(s3):
    server = s3(2)
    bed = server.bed
    job(bed, f"until [ -e {bed.work}/go ]; do sleep 0.05; done; [ $TEST_HOST = h1 ] || {{ {SAVE}; }}",
        checkpoints={"path": "ckpt", "to": "s3://bkt/saves"})  # fmt: skip
    name = bed.detach().out.strip()
    bed.write("go", "")
    bed.wait_until_clean()
    assert server.get(f"{name}/out/model") == b"weights\n" and server.names("saves/tpurun.1/lists")
    bed.crash("h2")
    bed.run("attach", name).expect(0)
    assert json.loads(server.get(f"{name}/.tpurun/{name}/report.json"))["outcome"] == "succeeded"


@pytest.mark.parametrize(
    "fault, words",
    [
        ("bucket", "there is no such bucket"),
        ("secret", "SignatureDoesNotMatch"),
        ("read-only", "AccessDenied"),
        ("none", "there are no credentials"),
        ("silent", "has not answered"),
    ],
)
def test_a_bucket_that_cannot_be_used_is_found_before_any_worker_starts(s3, fault, words):
    server = s3(2)
    bed = server.bed
    job(
        bed,
        "echo started",
        outputs=[{"path": "out", "to": "s3://nope/x" if fault == "bucket" else "s3://bkt/x"}],
    )
    keys = {
        "secret": lambda: {"AWS_SECRET_ACCESS_KEY": "wrong-one"},
        "read-only": lambda: server.temporary_keys(["s3:GetObject", "s3:ListBucket"]),
        "none": lambda: dict.fromkeys(KEYS, ""),
    }
    bed.extra_environment |= keys.get(fault, dict)()
    end = threading.Event()
    server.fault = lambda request: fault == "silent" and end.wait()
    try:
        run = bed.run("fit.yaml").expect(125)
        assert words in run.err and "h1: s3://" in run.err and run.out == ""
        assert words in bed.run("check", "fit.yaml").expect(125).out
    finally:
        end.set()
    assert server.names() == []


def test_lent_keys_are_in_no_file_and_on_no_command_line_and_a_hosts_own_are_preferred(s3):
    server = s3(2)
    bed = server.bed
    lent, own = server.temporary_keys(), server.temporary_keys()
    bed.extra_environment |= lent
    (bed.home("h2") / ".aws").mkdir()
    (bed.home("h2") / ".aws/credentials").write_text(
        "[default]\n" + "".join(f"{name.lower()} = {value}\n" for name, value in own.items())
    )
    command = f"env; mkdir out; echo 1 > out/$TEST_HOST; until [ -e {bed.work}/go ]; do sleep 0.05; done"
    job(bed, command, checkpoints={"path": "ckpt", "to": "s3://bkt/saves"}, restart=1)
    name = bed.start("-d", "fit.yaml").wait(clean=False).expect(0).out.strip()
    wait_until(lambda: bed.processes("rclone", "h1"), "the lease's renewal")
    secret = lent["AWS_SECRET_ACCESS_KEY"]
    assert secret not in subprocess.check_output(["ps", "axww", "-o", "args"], text=True)
    bed.write("go", "")
    assert secret not in bed.start("attach", name).wait(clean=False).expect(0).out
    bed.wait_until_clean()
    assert {(each.host, each.key) for each in server.requests if each.host != "h0"} == {
        ("h1", lent["AWS_ACCESS_KEY_ID"]),
        ("h2", own["AWS_ACCESS_KEY_ID"]),
    }
    places = [bed.work, bed.home("h1"), bed.home("h2"), f"{bed.root_of('h1')}/tmp/"]
    assert subprocess.run(["grep", "-rlF", "-e", secret, *places], capture_output=True).stdout == b""


def test_the_keys_of_the_aws_command_are_renewed(s3):
    server = s3(1)
    bed = server.bed
    first, second = server.temporary_keys(), server.temporary_keys()

    def issue(keys):
        said = dict(zip(["AccessKeyId", "SecretAccessKey", "SessionToken"], keys.values(), strict=True))
        text = json.dumps({"Version": 1, **said, "Expiration": "'$(date -u -d +6sec +%FT%TZ)'"})
        bed.write("draft", f"#!/bin/sh\necho '{text}'\n", 0o755).rename(bed.work / "issue")

    issue(first)
    bed.write(
        "config", f"[profile lab]\ncredential_process = {bed.work}/issue\nendpoint_url = {server.url}\n"
    )
    bed.extra_environment = {"AWS_PROFILE": "lab", "AWS_CONFIG_FILE": str(bed.work / "config")}
    bed.extra_environment["PATH"] = bed.path() + f":{TOOLS}"
    job(bed, f"until [ -e {bed.work}/go ]; do sleep 0.05; done; {SAVE}", timeouts=TIMEOUTS | {"connect": "12s"},
        checkpoints={"path": "ckpt", "to": "s3://bkt/saves"})  # fmt: skip
    run = bed.start("fit.yaml").wait_for("1 worker")
    issue(second)
    wait_until(lambda: server.requests[-1].key == second["AWS_ACCESS_KEY_ID"], "a request with the new keys")
    bed.write("go", "")
    assert run.wait().expect(0).warnings == []


def test_a_job_that_names_no_bucket_is_sent_no_client(cluster):
    bed = cluster(1)
    job(bed, outputs=["out/"], checkpoints="ckpt")
    bed.run("fit.yaml").expect(0)
    assert not list(bed.home("h1").rglob("rclone*")) and not list(bed.home("h1").rglob("data.1"))


def test_buckets_and_data_work_through_via(s3):
    server = s3(2)
    bed = server.bed
    bed.write("words/a", "data")
    job(bed, "mkdir out; cp data/a out/", nodes=["h1"], via="h2", data=[{"from": "words", "to": "data"}])
    bed.start("fit.yaml").wait(clean=False).expect(0)
    bed.wait_until_clean()
    assert [server.get(name) for name in server.names() if name.endswith("out/a")] == [b"data"]


@pytest.fixture
def storage(pod):
    require_buckets()
    return FakeStorage(pod(2))


def test_cloud_storage_takes_checkpoints_outputs_and_data_with_tokens_that_the_watcher_renews(storage):
    bed = storage.google.bed
    storage.google.token_life = 8
    weights = os.urandom(17 << 20)
    for name in "abcdefg":
        storage.put(f"set/part/{name}", weights if name == "a" else name.encode())
    command = f"""
        [ ! -e ckpt/a ] || exec cmp ckpt/a data/part/a
        until [ -e {bed.work}/go ]; do sleep 0.05; done
        [ $TEST_HOST = h1 ] || {{ mkdir -p ckpt out; cp data/part/a ckpt; cat data/part/? > out/all; }}"""
    keys = {
        "checkpoints": {"path": "ckpt", "to": "gs://bkt/saves"},
        "data": [{"from": "gs://bkt/set", "to": "data"}],
    }
    job(bed, command, outputs=[{"path": "out", "to": "gs://bkt/results"}], **keys)
    name = bed.start("-d", "fit.yaml").wait(clean=False).expect(0).out.strip()
    first = storage.users[-1][1]
    wait_until(lambda: storage.has_expired(first), "the first token's end")
    bed.write("go", "")
    run = bed.start("attach", name).wait(clean=False).expect(0)
    bed.wait_until_clean()
    assert "warning" not in run.err and storage.get("results/out/all") == weights + b"bcdefg"
    assert {account for account, _ in storage.users} == {USER}
    for host in bed.hosts:
        bed.replace(host)
    job(bed, command + "; exit 1", outputs=[], **keys)
    assert bed.run("fit.yaml").expect(0).warnings == ["checkpoint-resumed"]


def test_a_google_machine_uses_its_own_account(storage):
    google = storage.google
    bed = google.bed
    google.metadata["instance/service-accounts/default/email"] = ROBOT
    server = f"{bed.address('h0')}:{bed.extra_environment['GCE_METADATA_HOST'].split(':')[1]}"
    job(
        bed,
        "true",
        checkpoints={"path": "ckpt", "to": "gs://bkt/x"},
        outputs=[],
        env={"GCE_METADATA_HOST": server},
    )
    bed.run("fit.yaml").expect(0)
    assert {account for account, _ in storage.users} == {ROBOT}
    job(bed, outputs=[{"path": "out", "to": "gs://nope"}])
    assert "there is no such bucket" in bed.run("fit.yaml").expect(125).err


def test_googles_own_client_agrees_with_the_fake(storage):
    bed = storage.google.bed
    bed.write("client.py", f"""
        import io, os
        from google.api_core.exceptions import NotFound
        from google.cloud import storage
        from google.oauth2.credentials import Credentials
        token = Credentials("{storage.google.issue_token()}")
        client = storage.Client("any", token, client_options={{"api_endpoint": "{storage.url}"}})
        bucket, large = client.bucket("bkt"), os.urandom(600_000)
        for name in ["a/1", "a/2", "a/b/é 3", "a/4", "a/5", "z"]:
            bucket.blob(name).upload_from_string(name, checksum="md5")
        bucket.blob("large", chunk_size=256 << 10).upload_from_file(io.BytesIO(large), checksum="md5")
        assert bucket.blob("large").download_as_bytes(start=5, end=99) == large[5:100]
        bucket.blob("copy").rewrite(bucket.blob("a/b/é 3"))
        assert bucket.get_blob("copy").download_as_text(encoding="utf8") == "a/b/é 3"
        bucket.blob("a/4").delete()
        listed = client.list_blobs("bkt", prefix="a/", delimiter="/")
        assert [each.name for each in listed] == ["a/1", "a/2", "a/5"] and listed.prefixes == {{"a/b/"}}
        assert bucket.get_blob("a/4") is None
        try: list(client.list_blobs("nope"))
        except NotFound: print("agreed")""")  # fmt: skip
    assert bed.spawn(TOOLS / "python", "client.py").wait().expect(0).out == "agreed\n"
