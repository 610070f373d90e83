import pytest

from support.loopback_bed import LoopbackBed
from support.namespace_bed import NamespaceBed, namespaces_allowed
from support.tools import skip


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
