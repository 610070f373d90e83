"""The fake of Google's Compute Engine API, and of each VM's own metadata server."""

import hashlib
import re
import secrets
import threading

from support.bed import public_key

URL = "https://www.googleapis.com/compute/v1/"
PAGE = 100


class VmMetadata:
    def __init__(self):
        self._changed = threading.Condition()
        self.values, self.requests = {}, []
        self.reset({})

    def reset(self, values):
        self.values.clear()
        self.update({"preempted": "FALSE", "maintenance-event": "NONE", **values})

    def update(self, values):
        with self._changed:
            self.values.update(values)
            self._changed.notify_all()

    def respond(self, request):
        key = request.route.removeprefix("/computeMetadata/v1/instance/")
        self.requests.append(key)
        if request.headers["Metadata-Flavor"] != "Google":
            return 403, "Missing Metadata-Flavor:Google header."

        def etag():
            return hashlib.md5(self.values.get(key, "").encode()).hexdigest()[:16]

        with self._changed:
            if request.query.get("wait_for_change") == "true":
                self._changed.wait_for(
                    lambda: etag() != request.query["last_etag"], int(request.query["timeout_sec"])
                )
            request.reply_headers["ETag"] = etag()
            return (200, self.values[key]) if key in self.values else (404, "not found")


class FakeCompute:
    def __init__(self, bed, project, zone):
        self.bed, self.project, self.zone = bed, project, zone
        self.instances, self.groups, self.members = {}, {}, {}  # By their paths below the project.
        self.operations = []

    def _resource(self, path):
        url = f"{URL}projects/{self.project}/{path}"
        return {"name": path.split("/")[-1], "id": str(secrets.randbits(62)), "selfLink": url}

    def add_instance(self, name, address, machine="a3-highgpu-8g", **fields):
        path = f"zones/{self.zone}/instances/{name}"
        place = f"{URL}projects/{self.project}/zones/{self.zone}"
        self.instances[path] = {
            **self._resource(path),
            "status": "RUNNING",
            "zone": place,
            "machineType": f"{place}/machineTypes/{machine}",
            "metadata": {"items": []},
            "networkInterfaces": [{"networkIP": address, "accessConfigs": [{"natIP": address}]}],
            **fields,
        }
        return self.instances[path]

    def add_group(self, name, members, machine="a3-highgpu-8g", topology=None, regional=True):
        scope = f"regions/{self.zone[:-2]}" if regional else f"zones/{self.zone}"
        path = f"{scope}/instanceGroupManagers/{name}"
        self.members[path] = [self.add_instance(*member, machine) for member in members.items()]
        slices = [{"acceleratorTopology": topology, "state": "ACTIVE"}] if topology else []
        self.groups[path] = {
            **self._resource(path),
            "targetSize": len(members),
            "status": {"isStable": True, "appliedAcceleratorTopologies": slices},
        }
        return self.groups[path]

    def preempt(self, instance):
        instance["status"] = "TERMINATED"
        self.operations.append({"operationType": "compute.instances.preempted", "targetId": instance["id"]})

    def respond(self, request):
        path = request.route.split("/", 5)[5]
        resource, _, method = path.rpartition("/")
        if found := self.instances.get(path) or self.groups.get(path):
            return 200, found
        if method == "listManagedInstances" and resource in self.groups:
            members = [
                {"instance": each["selfLink"], "instanceStatus": each["status"], "currentAction": "NONE"}
                for each in self.members[resource]
            ]
            return 200, self._page(request, members, lambda part: {"managedInstances": part})
        if method == "getGuestAttributes" and resource in self.instances:
            kind, value = public_key("host_ed25519").split()
            return 200, {"queryValue": {"items": [{"namespace": "hostkeys", "key": kind, "value": value}]}}
        if method == "operations":
            return 200, {"items": self.operations}
        if resource == "aggregated":
            everything = self.instances if method == "instances" else self.groups
            chosen = [
                each for each in everything.values() if self._matches(each, request.query.get("filter", ""))
            ]
            return 200, self._page(
                request, chosen, lambda part: {"items": {f"zones/{self.zone}": {method: part}}}
            )
        return 404, {"error": {"code": 404, "message": f"The resource '{path}' was not found"}}

    def _matches(self, resource, text):
        fields = {"name": resource["name"]} | {
            f"labels.{k}": v for k, v in resource.get("labels", {}).items()
        }
        return all(fields.get(key) == value for key, value in re.findall(r'([\w.-]+)="([^"]*)"', text))

    def _page(self, request, items, shape):
        first = int(request.query.get("pageToken", "+0"))
        more = {"nextPageToken": f"+{first + PAGE}"} if first + PAGE < len(items) else {}
        return shape(items[first : first + PAGE]) | more
