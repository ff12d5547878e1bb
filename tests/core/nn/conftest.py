import pytest


@pytest.fixture(autouse=True)
def _repeatable(seeded_single_thread):
    """Every test here computes with PyTorch."""
