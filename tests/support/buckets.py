"""A real S3 server on a bed's workstation, behind a relay that can spoil requests."""

import contextlib
import json
import re
import socket
import subprocess
import threading

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

from support.bed import BUILD
from support.tools import ENVIRONMENTS, skip
from support.waiting import wait_until

TOOLS = ENVIRONMENTS / "buckets/bin"
KEYS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "the-testers-s3cret"}
PORT, DIRECT_PORT = 9000, 9001
BUSY = b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


def require_buckets():
    if not (TOOLS / "minio").exists() or not any(BUILD.glob("lib/tpurun/rclone-*")):
        skip("needs conda-forge's MinIO, and a build that carries rclone")


class Request:
    def __init__(self, head, address):
        self.method, self.path = head.decode(errors="replace").split(" ")[:2]
        self.host = f"h{int(address.split('.')[-1]) - 10}"
        self.key = (re.findall(rb"Credential=([^/]*)", head) or [b""])[0].decode()


class S3:
    """It has the bucket `bkt`. `fault` is asked about each request, may block, and may say "busy" or "drop"."""

    def __init__(self, bed):
        require_buckets()
        self.bed = bed
        self.fault = lambda request: None
        self.requests = []
        self.url = f"http://{bed.address('h0')}:{PORT}"
        self.direct_url = f"http://{bed.address('h0')}:{DIRECT_PORT}"
        (bed.root / "minio/bkt").mkdir(parents=True)
        settings = {
            "MINIO_ROOT_USER": KEYS["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": KEYS["AWS_SECRET_ACCESS_KEY"],
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "HOME": str(bed.root),
        }
        command = [TOOLS / "minio", "server", "--quiet", "--address", f":{DIRECT_PORT}", bed.root / "minio"]
        self._server = bed.in_network_of(
            "h0",
            lambda: subprocess.Popen(
                command, env=settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            ),
        )
        self._listener = bed.listen(PORT)
        threading.Thread(target=self._accept, daemon=True).start()
        bed.extra_environment.update(KEYS, AWS_ENDPOINT_URL=self.url)
        self._client = self._connect("s3")
        wait_until(self._is_up, "MinIO")

    def _connect(self, service):
        return boto3.client(
            service,
            endpoint_url=self.direct_url,
            region_name="us-east-1",
            aws_access_key_id=KEYS["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=KEYS["AWS_SECRET_ACCESS_KEY"],
            config=Config(retries={"max_attempts": 0}, proxies={}),
        )

    def _is_up(self):
        with contextlib.suppress(Exception):
            return self.call("head_bucket")

    def call(self, operation, **arguments):
        return self.bed.in_network_of(
            "h0", lambda: getattr(self._client, operation)(Bucket="bkt", **arguments)
        )

    def put(self, name, content):
        self.call("put_object", Key=name, Body=content)

    def get(self, name):
        return self.call("get_object", Key=name)["Body"].read()

    def names(self, prefix=""):
        return [each["Key"] for each in self.call("list_objects_v2", Prefix=prefix).get("Contents", [])]

    def temporary_keys(self, actions=("s3:*",)):
        rule = {"Effect": "Allow", "Action": list(actions), "Resource": ["arn:aws:s3:::*"]}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        role = {"RoleArn": "arn:aws:iam::0:role/any-role", "RoleSessionName": "test", "Policy": policy}
        sts = self._connect("sts")

        # MinIO serves objects before it hands out keys, and has two ways to say so.
        def ask():
            try:
                return self.bed.in_network_of("h0", lambda: sts.assume_role(**role))
            except ClientError as error:
                status = error.response["ResponseMetadata"]["HTTPStatusCode"]
                if status != 503 and "not initialized" not in str(error):
                    raise

        keys = wait_until(ask, "temporary keys")["Credentials"]
        return {
            "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
            "AWS_SESSION_TOKEN": keys["SessionToken"],
        }

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                caller, address = self._listener.accept()
                threading.Thread(target=self._relay, args=[caller, address[0]], daemon=True).start()

    def _relay(self, caller, address):
        def pass_replies(server):
            with contextlib.suppress(OSError):
                while data := server.recv(1 << 18):
                    caller.sendall(data)
                caller.shutdown(socket.SHUT_RDWR)

        with (
            caller,
            contextlib.suppress(OSError),
            self.bed.in_network_of(
                "h0", lambda: socket.create_connection(("127.0.0.1", DIRECT_PORT))
            ) as server,
        ):
            for end in (caller, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=pass_replies, args=[server], daemon=True).start()
            while data := caller.recv(1 << 18):
                if re.match(rb"(GET|PUT|HEAD|POST|DELETE) /\S* HTTP/1.1\r\n", data):
                    self.requests.append(request := Request(data, address))
                    fault = self.fault(request)
                    if fault == "busy":
                        caller.sendall(BUSY)
                    if fault:
                        break
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._server.kill()
        self._server.wait()
