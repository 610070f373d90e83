"""A strict fake of Cloud Storage's JSON API, with the bucket `bkt`. It takes the tokens of a FakeGoogle."""

import base64
import email
import hashlib
import json
import re
import secrets
import time
from datetime import UTC, datetime
from urllib.parse import quote

from support.google import Refusal

PAGE = 3


class FakeStorage:
    def __init__(self, google):
        self.google = google
        self.objects, self._uploads, self._first_used = {}, {}, {}
        self.users = []  # The account and the token of each request.
        self.url = f"http://{google.bed.address('h0')}:{google.serve(self._respond)}"
        google.bed.extra_environment["CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE"] = self.url + "/storage/v1/"

    def get(self, name):
        return self.objects[name][1]

    def put(self, name, content, resource=None):
        if (resource or {}).get("acl"):
            raise Refusal(400, "INVALID_ARGUMENT", "The bucket has uniform access.")
        described = {
            **(resource or {}),
            "kind": "storage#object",
            "bucket": "bkt",
            "name": name,
            "size": str(len(content)),
            "generation": str(time.time_ns()),
            "updated": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "md5Hash": base64.b64encode(hashlib.md5(content).digest()).decode(),
            "mediaLink": f"{self.url}/download/storage/v1/b/bkt/o/{quote(name, safe='')}?alt=media",
        }
        self.objects[name] = described, content
        return described

    def has_expired(self, token):
        return (
            time.monotonic() - self._first_used.setdefault(token, time.monotonic()) > self.google.token_life
        )

    def _authorize(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token not in self.google.tokens or self.has_expired(token):
            raise Refusal(401, "UNAUTHENTICATED", "Invalid Credentials")
        self.users.append((self.google.tokens[token], token))

    def _respond(self, request):
        self._authorize(request)
        found = re.fullmatch(
            r"(/upload|/download)?/storage/v1/b/([^/]+)/o(?:/(.+))?", request.route, re.DOTALL
        )
        if not found or "predefinedAcl" in request.query:
            raise Refusal(400, "INVALID_ARGUMENT", f"tpurun has no business with {request.path}")
        kind, bucket, name = found.groups()
        if bucket != "bkt":
            raise Refusal(404, "NOT_FOUND", "The specified bucket does not exist.")
        if kind == "/upload":
            return self._upload(request)
        if name is None:
            return 200, self._list(request.query)
        name, _, target = name.partition("/rewriteTo/b/bkt/o/")
        if name not in self.objects:
            raise Refusal(404, "NOT_FOUND", f"No such object: bkt/{name}")
        resource, content = self.objects[name]
        if target:
            return 200, {
                "done": True,
                **dict.fromkeys(["totalBytesRewritten", "objectSize"], resource["size"]),
                "resource": self.put(target, content, resource),
            }
        if request.command == "DELETE":
            del self.objects[name]
            return 204, b""
        if request.query.get("alt") != "media":
            return 200, resource
        if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))):
            return 200, content
        first, last = int(wanted[1]), min(int(wanted[2] or len(content)), len(content) - 1)
        request.reply_headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
        return 206, content[first : last + 1]

    def _list(self, query):
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        entries = set()
        for name in list(self.objects):
            end = name.find(delimiter, len(prefix)) if delimiter else -1
            if name.startswith(prefix):
                entries.add(name[: end + 1] if end >= 0 else name)
        rest = sorted(each for each in entries if each > query.get("pageToken", ""))
        objects = self.objects.copy()
        return {
            "kind": "storage#objects",
            "items": [objects[each][0] for each in rest[:PAGE] if each in objects],
            "prefixes": [each for each in rest[:PAGE] if each.endswith("/")],
            **({"nextPageToken": rest[PAGE - 1]} if len(rest) > PAGE else {}),
        }

    def _upload(self, request):
        if "upload_id" in request.query:
            return self._take_chunk(request)
        if request.query["uploadType"] == "resumable":
            resource = {"name": request.query.get("name")} | json.loads(request.content or "{}")
            self._uploads[session := secrets.token_hex(8)] = resource, bytearray()
            request.reply_headers["Location"] = f"{self.url}{request.route}?upload_id={session}"
            return 200, b""
        boundary = email.message_from_string(
            "Content-Type: " + request.headers["Content-Type"]
        ).get_boundary()
        parts = (b"\r\n" + request.content).split(b"\r\n--" + boundary.encode())[1:3]
        resource, content = (part.split(b"\r\n\r\n", 1)[1] for part in parts)
        resource = json.loads(resource)
        return 200, self.put(request.query.get("name", resource.get("name")), content, resource)

    def _take_chunk(self, request):
        resource, content = self._uploads[request.query["upload_id"]]
        first, total = re.fullmatch(
            r"bytes (?:(\d+)-\d+|\*)/(\d+|\*)", request.headers["Content-Range"]
        ).groups()
        if int(first or len(content)) != len(content):
            raise Refusal(400, "INVALID_ARGUMENT", "The chunks must come in order.")
        content += request.content
        if total == str(len(content)):
            return 200, self.put(resource["name"], bytes(content), resource)
        if len(request.content) % (256 << 10):
            raise Refusal(400, "INVALID_ARGUMENT", "A chunk must be a multiple of 256 KiB.")
        request.reply_headers["Range"] = f"bytes=0-{len(content) - 1}"
        if request.headers.get("X-GUploader-No-308") != "yes":
            return 308, b""
        request.reply_headers["X-Http-Status-Code-Override"] = "308"
        return 200, b""
