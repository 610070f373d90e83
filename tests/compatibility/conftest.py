from e2e.conftest import cluster, network  # noqa: F401
