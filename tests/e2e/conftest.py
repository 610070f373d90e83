import zlib

import pytest

from support.buckets import S3
from support.google import FakeGoogle
from support.loopback_bed import LoopbackBed
from support.namespace_bed import NamespaceBed, namespaces_allowed
from support.tools import skip


def pytest_collection_modifyitems(items):
    """Mixes the files, always in the same way, so that tests which compute run beside those which wait.

    A group runs on one worker, and is the longest piece of work, so it comes first and keeps its order.
    """
    items.sort(
        key=lambda item: 0 if item.get_closest_marker("xdist_group") else 1 + zlib.crc32(item.nodeid.encode())
    )


@pytest.fixture
def cluster():
    """cluster(N) makes a fresh bed of N hosts, with namespaces if they are allowed."""
    beds = []

    def make(count, **options):
        beds.append((NamespaceBed if namespaces_allowed() else LoopbackBed)(count, **options))
        return beds[-1]

    yield make
    for bed in beds:
        bed.close()


@pytest.fixture
def network(cluster):
    """The same, for tests that need each host to have its own network, mounts or account."""
    if not namespaces_allowed():
        skip("needs network namespaces, and so root")
    return cluster


@pytest.fixture
def here(cluster):
    """A workstation alone."""
    return cluster(0)


@pytest.fixture
def pod(network):
    """pod(N) makes a fake Google for a fresh bed of N hosts, which is its `bed`."""
    fakes = []

    def make(count):
        fakes.append(FakeGoogle(network(count)))
        return fakes[-1]

    yield make
    for fake in fakes:
        fake.close()


@pytest.fixture
def s3(network):
    """s3(N) starts an S3 server for a fresh bed of N hosts, which is its `bed`."""
    servers = []

    def make(count, **options):
        servers.append(S3(network(count, **options)))
        return servers[-1]

    yield make
    for server in servers:
        server.close()


@pytest.fixture
def google(pod):
    """The same for a workstation alone."""
    return pod(0)
