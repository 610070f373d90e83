"""Credentials for Google's API, and logging in to a pod as gcloud would."""

import shutil

import pytest

from support.bed import public_key
from support.google import PROJECT, REFRESH, ROBOT, USER, ZONE


def plan(google, **env):
    google.add_pod(addresses=["10.0.0.9", "10.0.0.3"])
    return google.bed.run("plan", "--tpu", "my-pod", "--", "true", env=env)


def run_on_pod(google, *settings, command="whoami"):
    flags = [word for setting in settings for word in ["--set", setting]]
    return google.bed.run("--tpu", "my-pod", *flags, "--", command)


def test_a_service_account_signs_its_own_assertion(google):
    google.allowed = {ROBOT}
    google.configure(f"[compute]\nzone = {ZONE}")
    plan(google, GOOGLE_APPLICATION_CREDENTIALS=google.service_account(), CLOUDSDK_AUTH_TOKEN_HOST="").expect(
        0
    )
    for changes, words in [
        ({"private_key_id": "revoked"}, "invalid_grant"),
        ({"private_key": "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"}, "is damaged"),
        ({"client_email": ""}, "have no `client_email`"),
        ({"type": "external_account"}, "need gcloud"),
    ]:
        assert (
            words
            in plan(google, GOOGLE_APPLICATION_CREDENTIALS=google.service_account(**changes)).expect(125).err
        )
    assert (
        "cannot read the credentials /none"
        in plan(google, GOOGLE_APPLICATION_CREDENTIALS="/none").expect(125).err
    )


def test_the_order_of_credentials(google):
    plan(google, CLOUDSDK_AUTH_ACCESS_TOKEN=f" {google.issue_token()}\n").expect(0)
    assert "rejected the token" in plan(google, CLOUDSDK_AUTH_ACCESS_TOKEN="expired").expect(125).err
    assert "no access token" in plan(google, CLOUDSDK_AUTH_ACCESS_TOKEN="a\r\nHost: b").expect(125).err
    assert google.calls("/token") == []
    google.default_credentials.unlink()
    assert "there are no Google credentials" in plan(google).expect(125).err
    google.metadata["instance/service-accounts/default/email"] = ROBOT
    google.install_gcloud(f"echo {google.issue_token()}")
    (google.bed.work / "gcloud.log").unlink()
    plan(google).expect(0)
    assert not (google.bed.work / "gcloud.log").exists()
    plan(google, NO_GCE_CHECK="True").expect(0)
    assert (google.bed.work / "gcloud.log").read_text() == "auth print-access-token\n"
    google.allowed = {USER}
    assert "using gcloud's account" in plan(google, CLOUDSDK_CORE_ACCOUNT=USER).expect(0).err


def test_a_refused_grant_shows_no_secret(google):
    text = google.default_credentials.read_text()
    google.default_credentials.write_text(text.replace("client.apps", "other"))
    run = plan(google).expect(125)
    assert "invalid_grant" in run.err and "application-default login" in run.err
    assert REFRESH["refresh_token"] not in run.err


def test_no_token_reaches_a_worker_or_a_record(google):
    token = google.issue_token()
    google.add_tpu_node("v3-8", 1, "2.4.0")
    run = google.bed.run(
        "--tpu", "old-pod", "-v", "-e", "CLOUDSDK_*", "--", "env", env={"CLOUDSDK_AUTH_ACCESS_TOKEN": token}
    ).expect(0)
    assert "CLOUDSDK_CONFIG=" in run.out
    assert token not in run.out + run.err
    assert [path.name for path in run.directory.iterdir() if token.encode() in path.read_bytes()] == []


@pytest.mark.parametrize("key", ["rsa.pem", "ecdsa"])
def test_gclouds_key_and_a_pod_that_is_created_again(pod, key):
    google = pod(2)
    bed, ssh = google.bed, google.bed.home("h0") / ".ssh"
    (ssh / "id_ed25519").unlink()
    stale = f"* {public_key('stranger')}\n"
    (ssh / "known_hosts").write_text(stale)
    google.add_pod()
    run = run_on_pod(google).expect(125)
    assert (
        f"gcloud compute tpus tpu-vm ssh my-pod --zone={ZONE} --project={PROJECT} --command=true" in run.err
    )
    shutil.move(ssh / key, ssh / "google_compute_engine")
    assert run_on_pod(google).expect(0).lines == ["[0 my-pod-w0] tester", "[1 my-pod-w1] tester"]

    node = google.add_pod()
    google.publish_host_key(node, "stranger")
    assert run_on_pod(google).expect(125).cause["kind"] == "host-key-changed"
    google.publish_host_key(node, "host_ecdsa")
    run_on_pod(google).expect(0)
    google.add_pod()
    google.guest_attributes.clear()
    assert run_on_pod(google, "ssh.host_keys=strict").expect(125).cause["kind"] == "host-key-unknown"
    run_on_pod(google).expect(0)
    assert (ssh / "known_hosts").read_text() == stale and not (ssh / "google_compute_known_hosts").exists()
    assert not bed.processes()


def test_os_login(pod):
    google = pod(1)
    bed = google.bed
    with (bed.root / "h1/passwd").open("a") as passwd:
        passwd.write("ada_example_com:*:4242:4242::/home/tester:/bin/sh\n")
    node = google.add_pod(kind="v4-8")
    google.project_metadata["enable-oslogin"] = "TRUE"
    assert "has no user there yet" in run_on_pod(google).expect(125).err
    google.os_login[USER] = {
        "posixAccounts": [{"username": "old"}, {"username": "ada_example_com", "primary": True}]
    }
    assert run_on_pod(google, command="echo $USER").expect(0).lines == ["[0 my-pod-w0] ada_example_com"]
    google.requests.clear()
    assert run_on_pod(google, "ssh.username=tester", command="echo $USER").expect(0).lines == [
        "[0 my-pod-w0] tester"
    ]
    assert f"GET /compute/v1/projects/{PROJECT}" not in google.requests and google.calls("/users") == []
    node["metadata"] = {"enable-oslogin": "false"}
    assert run_on_pod(google, command="echo $USER").expect(0).lines == ["[0 my-pod-w0] tester"]


def test_external_and_internal_addresses(pod):
    google = pod(2)
    node = google.add_pod(kind="v4-8", hosts=["h1"])
    assert "has no external address" in run_on_pod(google, "tpu.address=external").expect(125).err
    node["networkEndpoints"][0]["accessConfig"] = {"externalIp": google.bed.address("h2")}
    assert run_on_pod(google, command="hostname").expect(0).lines == ["[0 my-pod-w0] h2"]
    assert run_on_pod(google, "tpu.address=internal", command="hostname").expect(0).lines == [
        "[0 my-pod-w0] h1"
    ]


def test_iap(pod):
    google = pod(2)
    google.add_pod(addresses=["10.200.0.1", "10.200.0.2"])
    assert "`tpu.address` can be internal, external or iap" in run_on_pod(google).expect(125).err
    google.install_gcloud("exec 3<>/dev/tcp/h$((${3##*-} + 1))/$4; cat <&3 & exec cat >&3")
    assert run_on_pod(google, "tpu.address=iap", command="hostname").expect(0).lines == [
        "[0 my-pod-w0] h1",
        "[1 my-pod-w1] h2",
    ]
    tunnel = (
        f"compute start-iap-tunnel t1v-n-0a1b2c3d-w-1 22 --listen-on-stdin --project={PROJECT} --zone={ZONE}"
    )
    assert tunnel in (google.bed.work / "gcloud.log").read_text()
    google.guest_attributes.clear()
    assert run_on_pod(google, "tpu.address=iap").expect(125).cause["kind"] == "iap"
