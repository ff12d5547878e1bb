import os

import pytest

from tests.e2e.cluster.three_nodes import LAPTOP, three_nodes


@pytest.fixture(scope="session")
def nodes():
    """Three Ray nodes in namespaces, which look for Prometheus and Grafana on the laptop."""
    if os.geteuid():
        pytest.skip("needs root, to make network namespaces")
    with three_nodes(
        RAY_PROMETHEUS_HOST=f"http://{LAPTOP}:9090",
        RAY_GRAFANA_HOST=f"http://{LAPTOP}:3000",
        RAY_GRAFANA_DEFAULT_DASHBOARD_UID="mentee",
    ) as cluster:
        yield cluster
