"""Rootless Podman on a bed's hosts, and a real registry on h1 that has one small image."""

import io
import shutil
import tarfile

from support.namespace_bed import UID
from support.tools import skip
from support.waiting import wait_until

IMAGE = "h1:5000/job:1"

SETTINGS = {
    "containers.conf": "[containers]\ndefault_ulimits = []\n"
    '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\n',
    "storage.conf": '[storage]\ndriver = "vfs"\n[storage.options.vfs]\nignore_chown_errors = "true"\n',
    "registries.conf": '[[registry]]\nlocation = "h1:5000"\ninsecure = true\n',
}


def write_image(path):
    """Its programs come from the host's /usr, which `container` mounts; that keeps the pull short."""
    with tarfile.open(path, "w") as archive:
        for name in ["bin", "lib", "lib64", "sbin"]:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, f"usr/{name}"
            archive.addfile(link)
        for name in ["etc", "tmp", "usr"]:
            folder = tarfile.TarInfo(name)
            folder.type, folder.mode = tarfile.DIRTYPE, 0o1777
            archive.addfile(folder)
        archive.addfile(tarfile.TarInfo("etc/in-the-image"), io.BytesIO())


class Podman:
    def __init__(self, bed):
        if not (shutil.which("podman") and shutil.which("docker-registry")):
            skip("needs Podman and docker-registry")
        self.bed = bed
        for host in bed.hosts:
            folder = bed.home(host) / ".config/containers"
            folder.mkdir(parents=True)
            for name, text in SETTINGS.items():
                (folder / name).write_text(text)
            bed.as_root(host, f"chown -R {UID}:{UID} /home/tester")
            self.call(host, "ps")  # This starts the process that Podman keeps for itself.
        (bed.root / "registry.yaml").write_text(
            "version: 0.1\nstorage: {inmemory: }\nhttp: {addr: ':5000'}\n"
        )
        bed.as_root("h1", f"docker-registry serve {bed.root}/registry.yaml </dev/null >/dev/null 2>&1 &")
        write_image(bed.root / "image.tar")
        self.call(
            "h1",
            f"import --change 'ENV FROM_IMAGE=yes' --change ENTRYPOINT=/bin/false {bed.root}/image.tar {IMAGE}",
        )
        wait_until(lambda: bed.as_root("h1", "ss -Hltn sport 5000"), "the registry")
        self.call("h1", f"push -q {IMAGE}")

    def call(self, host, arguments):
        as_user = f"setpriv --reuid={UID} --regid={UID} --clear-groups env -i HOME=/home/tester PATH=/usr/bin"
        return self.bed.as_root(host, f"{as_user} podman {arguments}")

    def containers(self):
        return [name for host in self.bed.hosts for name in self.call(host, "ps -aq").split()]

    def spec(self, *more):
        """The bed's mark goes in too, so that it finds what runs inside."""
        marks = ["--env", "TEST_BED", "--env", "TEST_HOST"]
        return {"image": IMAGE, "engine": "podman", "args": ["--volume", "/usr:/usr:ro", *marks, *more]}
