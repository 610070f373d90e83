from e2e.conftest import cluster, google, network, pod  # noqa: F401
