"""Addresses that Ray itself would try for minutes."""

import socket
from urllib.parse import urlsplit

import pytest

import mentee
from mentee.core.errors import MenteeError


def train_at(address):
    mentee.train("CartPole-v1", "actors.count=1", address=address, quiet=True)


@pytest.fixture(autouse=True)
def leaves_no_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not list(tmp_path.glob("runs/*"))


def test_a_closed_port():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(MenteeError, match=r"No Ray cluster answers at 127\.0\.0\.1:\d+ \(Connection refused\)"):
            train_at("{}:{}".format(*unheard.getsockname()))


def test_a_redis_where_the_head_was_expected(redis_url):
    with pytest.raises(MenteeError, match="is not Ray's head"):
        train_at(f"127.0.0.1:{urlsplit(redis_url).port}")


@pytest.mark.parametrize("address", ["http://127.0.0.1:8265", "ray://127.0.0.1:10001", "127.0.0.1", "127.0.0.1:99999"])
def test_other_forms_point_to_job_submission(address):
    with pytest.raises(MenteeError, match=r"HOST:6379.*ray job submit"):
        train_at(address)
