import pytest

from mentee.replay.server import find_server

pytest.register_assert_rewrite("tests.faults.checks")


@pytest.fixture
def orders(tmp_path):
    """The folder through which the stand-in environment is told to misbehave."""
    (tmp_path / "orders").mkdir()
    return tmp_path / "orders"


@pytest.fixture
def needs_redis():
    if not find_server():
        pytest.skip("needs redis-server on the PATH")
