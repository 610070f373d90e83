"""A strict fake of Google's services, on the workstation's loopback. Its pods' workers are the bed's hosts."""

import functools
import json
import re
import secrets
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import jwt

from support.bed import public_key, supplies
from support.compute import FakeCompute, VmMetadata

PROJECT = "demo-proj"
ZONES = ["europe-west4-a", "us-central1-a", "us-central2-b"]
ZONE = ZONES[2]
USER = "ada@example.com"
ROBOT = f"robot@{PROJECT}.iam.gserviceaccount.com"
SCOPE = "https://www.googleapis.com/auth/cloud-platform"
REFRESH = {"client_id": "client.apps", "client_secret": "d-s3cr&t", "refresh_token": "1//0g+refresh="}


@functools.cache
def key_pair():
    """One RSA key serves as the TLS certificate's and as the service account's."""
    key, certificate = supplies() / "google.key", supplies() / "google.crt"
    request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=fake -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    public = subprocess.check_output(["openssl", "pkey", "-in", key, "-pubout"])
    return key, certificate, public


class Refusal(Exception):
    def __init__(self, code, status, message, **info):
        self.code = code
        self.body = {"error": {"code": code, "status": status, "message": message}}
        if info:
            self.body["error"]["details"] = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", **info}]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def read_content(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while not chunks or chunks[-1]:
            chunks.append(self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2])
        return b"".join(chunks)

    def answer(self):
        self.content = self.read_content()
        self.body = self.content.decode(errors="replace")
        url = urlsplit(self.path)
        self.route, self.query = unquote(url.path), {k: v[0] for k, v in parse_qs(url.query).items()}
        self.reply_headers = {}
        try:
            code, body = self.server.respond(self)
        except Refusal as refusal:
            code, body = refusal.code, refusal.body
        if code is None:
            self.close_connection = True
            return
        data = json.dumps(body) if isinstance(body, dict | list) else body
        data = data.encode() if isinstance(data, str) else data
        self.send_response(code)
        self.send_header("Content-Length", str(len(data)))
        for name, value in self.reply_headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = answer


class FakeGoogle:
    def __init__(self, bed):
        self.bed = bed
        self.nodes, self.queued, self.guest_attributes = {}, {}, {}
        self.tokens = {}  # Each valid one, with its account.
        self.token_life = 3600
        self.allowed = {USER, ROBOT}
        self.api_enabled = True
        self.unreachable = []
        self.project_metadata, self.os_login = {}, {}
        self.metadata = {}
        self.runtimes = {}  # Of each address of a TPU Node.
        self.switches = []
        self.faults = []  # A status for each of the next calls for a node; None drops the connection.
        self.before_api_call = lambda request: None
        self.requests = []
        self._servers = []
        self.url = f"https://127.0.0.1:{self.serve(self._google, secure=True)}/"
        self.plain_url = f"http://127.0.0.1:{self.serve(self._google)}/"
        metadata_host = f"127.0.0.1:{self.serve(self._metadata)}"
        self.serve(self._switcher, port=8475)
        self.compute = FakeCompute(bed, PROJECT, ZONE)
        self.vms = {host: VmMetadata() for host in bed.hosts}
        for host, metadata in self.vms.items():
            self.serve(metadata.respond, port=int(metadata_host.split(":")[1]), host=host)
        bed.extra_environment.update(
            {f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api}": self.url for api in ["TPU", "COMPUTE", "OSLOGIN"]}
            | dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"], metadata_host),
            CLOUDSDK_AUTH_TOKEN_HOST=self.url + "token",
            CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE=str(key_pair()[1]),
            CLOUDSDK_CONFIG=str(bed.work / ".gcloud"),
            PATH=f"{bed.work}/bin:{bed.path()}",
        )
        self.install_gcloud("exit 127")  # As if there were none, and in front of any real one.
        self.configure(f"[core]\nproject = {PROJECT}\n[compute]\nzone = {ZONE}\n")
        self.default_credentials = bed.write(
            ".gcloud/application_default_credentials.json", json.dumps({"type": "authorized_user", **REFRESH})
        )

    def install_gcloud(self, script):
        self.bed.write(
            "bin/gcloud", f'#!/bin/bash\necho "$*" >>{self.bed.work}/gcloud.log\n{script}\n', 0o755
        )

    def configure(self, text, name="default"):
        self.bed.write(f".gcloud/configurations/config_{name}", text)

    def service_account(self, **changes):
        key = {
            "type": "service_account",
            "project_id": PROJECT,
            "client_email": ROBOT,
            "private_key_id": "key-1",
            "private_key": key_pair()[0].read_text(),
            "token_uri": self.url + "token",
        }
        return str(self.bed.write("robot.json", json.dumps(key | changes)))

    def issue_token(self, account=USER):
        token = "ya29." + secrets.token_urlsafe(24)
        self.tokens[token] = account
        return token

    def add_pod(self, name="my-pod", kind="v4-16", hosts=None, zone=ZONE, addresses=None, **fields):
        addresses = addresses or [self.bed.address(host) for host in hosts or self.bed.hosts]
        path = f"projects/{PROJECT}/locations/{zone}/nodes/{name}"
        self.nodes[path] = {
            "name": path,
            "id": str(secrets.randbits(62)),
            "state": "READY",
            "health": "HEALTHY",
            "apiVersion": "V2",
            "acceleratorType": kind,
            "runtimeVersion": "tpu-ubuntu2204-base",
            "networkEndpoints": [{"ipAddress": address, "port": 8470} for address in addresses],
            **fields,
        }
        self.publish_host_key(self.nodes[path], "host_ed25519")
        return self.nodes[path]

    def publish_host_key(self, node, key):
        kind, value = public_key(key).split()
        self.guest_attributes[node["name"]] = [
            [
                {"namespace": "deviceInfo", "key": "hostname", "value": f"t1v-n-0a1b2c3d-w-{worker}"},
                {"namespace": "hostkeys", "key": kind, "value": value},
            ]
            for worker in range(len(node["networkEndpoints"]) // len(node.get("networkConfigs", [{}])))
        ]

    def add_tpu_node(self, kind, hosts, runtime):
        addresses = [f"127.0.1.{200 - i}" for i in range(hosts)]
        self.runtimes = dict.fromkeys(addresses, runtime)
        return self.add_pod("old-pod", kind, addresses=addresses, apiVersion="V1", runtimeVersion=runtime)

    def add_queued_resource(self, name, state, *specs, **details):
        path = f"projects/{PROJECT}/locations/{ZONE}/queuedResources/{name}"
        self.queued[path] = {
            "name": path,
            "state": {"state": state, **details},
            "tpu": {"nodeSpec": list(specs)},
        }
        return self.queued[path]

    def add_slice(self, hosts, name="my-slice", machine="ct6e-standard-4t", topology="2x4", **options):
        """A managed instance group, whose workers are these hosts in this order."""
        endpoints = ",".join(f"unknown:unknown:{self.bed.address(host)}" for host in hosts)
        for number, host in enumerate(hosts):
            self.vms[host].reset(
                {
                    "attributes/agent-worker-number": str(number),
                    "attributes/worker-network-endpoints": endpoints,
                    "attributes/tpu-env": f"TOPOLOGY: '{topology}'\nWORKER_ID: '{number}'\n",
                }
            )
        members = {f"{name}-{host}": self.bed.address(host) for host in sorted(hosts)}
        return self.compute.add_group(name, members, machine, topology, **options)

    def calls(self, part):
        return [request for request in self.requests if part in request]

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def serve(self, respond, port=0, secure=False, host="h0"):
        server = ThreadingHTTPServer(("", 0), Handler, bind_and_activate=False)
        server.socket.close()
        server.socket = self.bed.listen(port, host)
        if secure:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(key_pair()[1], key_pair()[0])
            server.socket = context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        server.respond = respond
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self._servers.append(server)
        return server.socket.getsockname()[1]

    def _metadata(self, request):
        self.requests.append(f"metadata {request.route}")
        if request.headers["Metadata-Flavor"] != "Google":
            return 403, "Missing Metadata-Flavor:Google header."
        key = request.route.removeprefix("/computeMetadata/v1/")
        account = self.metadata.get("instance/service-accounts/default/email")
        if key == "instance/service-accounts/default/token" and account:
            return 200, {"access_token": self.issue_token(account), "expires_in": self.token_life}
        return (200, self.metadata[key]) if key in self.metadata else (404, "not found")

    def _switcher(self, request):
        address = request.connection.getsockname()[0]
        if request.command == "GET":
            return 200, {"currentVersion": self.runtimes[address]}
        version = request.route.removeprefix("/requestversion/")
        if request.query.get("restartType") not in ("always", "ifNeeded") or not re.fullmatch(
            r"(pytorch-)?[12]\.[\d.]+", version
        ):
            return 404, ""
        self.switches.append((address, version))
        return 200, ""

    def _grant(self, request):
        form = {name: values[0] for name, values in parse_qs(request.body).items()}
        if (
            request.command != "POST"
            or request.headers["Content-Type"] != "application/x-www-form-urlencoded"
        ):
            return 400, {"error": "invalid_request"}
        if request.route == "/tokeninfo":
            return 200, {"email": self.tokens[form["access_token"]]}
        account = USER if form == {"grant_type": "refresh_token", **REFRESH} else None
        if form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer":
            account = self._verify(form["assertion"])
        if not account:
            return 400, {
                "error": "invalid_grant",
                "error_description": f"Bad grant {form.get('refresh_token', '')}",
            }
        return 200, {"access_token": self.issue_token(account), "expires_in": self.token_life}

    def _verify(self, assertion):
        try:
            claims = jwt.decode(
                assertion,
                key_pair()[2],
                ["RS256"],
                audience="https://oauth2.googleapis.com/token",
                issuer=ROBOT,
                options={"require": ["iat", "exp"]},
            )
        except jwt.InvalidTokenError:
            return None
        fresh = abs(claims["iat"] - time.time()) < 300 and claims["exp"] - claims["iat"] <= 3600
        known = jwt.get_unverified_header(assertion)["kid"] == "key-1" and "=" not in assertion
        return ROBOT if fresh and known and claims["scope"] == SCOPE else None

    def _google(self, request):
        self.requests.append(f"{request.command} {request.route}")
        if request.route.startswith("/token"):
            return self._grant(request)
        self.before_api_call(request)
        account = self.tokens.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
        if not account:
            raise Refusal(401, "UNAUTHENTICATED", "Request had invalid authentication credentials.")
        if account not in self.allowed or request.headers.get("x-goog-user-project", "billed") != "billed":
            raise Refusal(403, "PERMISSION_DENIED", f"Permission 'tpu.nodes.get' denied on '{request.route}'")
        if request.command != (
            "POST" if request.route.endswith((":getGuestAttributes", "/listManagedInstances")) else "GET"
        ):
            raise Refusal(400, "INVALID_ARGUMENT", "tpurun may change nothing")
        if request.route == f"/compute/v1/projects/{PROJECT}":
            return 200, {
                "name": PROJECT,
                "commonInstanceMetadata": {
                    "items": [{"key": k, "value": v} for k, v in self.project_metadata.items()]
                },
            }
        if request.route == f"/v1/users/{account}/loginProfile" and request.query == {"projectId": PROJECT}:
            return 200, self.os_login.get(account, {})
        if request.route.startswith(f"/compute/v1/projects/{PROJECT}/"):
            return self.compute.respond(request)
        return self._tpu(request)

    def _tpu(self, request):
        match = re.fullmatch(
            r"/v2/(projects/([^/]+)/locations/([^/]+)/(nodes|queuedResources)(/[^/:]+)?)(:getGuestAttributes)?",
            request.route,
        )
        if not match or match[2] != PROJECT:
            raise Refusal(403, "PERMISSION_DENIED", f"Permission denied on resource {request.route}.")
        path, _, zone, collection, name, attributes = match.groups()
        if not self.api_enabled:
            raise Refusal(
                403,
                "PERMISSION_DENIED",
                "Cloud TPU API has not been used",
                reason="SERVICE_DISABLED",
                metadata={"consumer": f"projects/{PROJECT}"},
            )
        if zone not in ZONES and (zone != "-" or name):
            raise Refusal(
                403, "PERMISSION_DENIED", f"Location {zone} is not found or access is unauthorized."
            )
        resources = self.nodes if collection == "nodes" else self.queued
        if not name:
            return 200, self._page(
                request,
                collection,
                [r for r in resources.values() if zone in ("-", r["name"].split("/")[3])],
                zone,
            )
        if self.faults and not attributes:
            return self.faults.pop(0), {"error": {"message": "The service is currently unavailable."}}
        if path not in resources:
            raise Refusal(404, "NOT_FOUND", f"Resource '{path}' was not found")
        if not attributes:
            return 200, resources[path]
        if request.headers["Content-Type"] != "application/json" or path not in self.guest_attributes:
            raise Refusal(
                400, "FAILED_PRECONDITION", "Constraint compute.disableGuestAttributesAccess violated"
            )
        return 200, {
            "guestAttributes": [{"queryValue": {"items": items}} for items in self.guest_attributes[path]]
        }

    def _page(self, request, collection, resources, zone):
        """Every other page is empty, which does not end a list."""
        token = request.query.get("pageToken", "+/=&0")
        if not token.startswith("+/=&"):
            raise Refusal(400, "INVALID_ARGUMENT", "Invalid page token")
        number = int(token[4:])
        resources = [r for r in resources if r["name"].split("/")[3] not in self.unreachable]
        page = {collection: resources[number // 2 :][:1]} if number % 2 else {}
        if number + 1 < 2 * len(resources):
            page["nextPageToken"] = f"+/=&{number + 1}"
        if self.unreachable and zone == "-":
            page["unreachable"] = self.unreachable
        return page
