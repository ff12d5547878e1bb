"""One suite for the embedded store and a real Redis, and then what only a server can do wrong."""

import os
import pickle
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import redis

from mentee.core.errors import MenteeError
from mentee.replay.store.base import EXPERIENCE, EXPERT, StoreLost, Writer
from mentee.replay.store.chunks import Chunk
from mentee.replay.store.redis import RedisStore
from mentee.replay.store.server import PrivateRedis, find_server


def write(store, stream, sizes):
    writer = Writer(store, stream)
    for steps in sizes:
        writer.write(Chunk(bytes([0, steps, 255]), steps))


def ends(store, stream, after=0, limit=1000):
    return [chunk.end for chunk in store.read(stream, after, limit)]


def test_chunks_come_back_in_order_from_any_position(store):
    store.create(EXPERIENCE)
    assert ends(store, EXPERIENCE) == []
    write(store, EXPERIENCE, [3, 1, 4])
    assert store.read(EXPERIENCE, 0, 2) == [Chunk(b"\0\3\xff", 3, 3), Chunk(b"\0\1\xff", 1, 4)]
    assert [ends(store, EXPERIENCE, after) for after in (2, 3, 7, 8)] == [[3, 4, 8], [4, 8], [8], []]


def test_many_chunks_written_at_once_stay_apart_and_in_order(store):
    store.create(EXPERIENCE, capacity=190)
    chunks = [Chunk(bytes([number]) * 10_000, 2, 2 * number) for number in range(1, 101)]
    Writer(store, EXPERIENCE).write(*chunks)
    assert store.read(EXPERIENCE, 0, 1000) == chunks[5:]


def test_capacity_keeps_the_fewest_chunks_that_hold_the_newest_steps(store):
    store.create(EXPERIENCE, capacity=10)
    written = []
    for steps in [4, 6, 4, 1, 5, 10, 25, 1, 9, 1]:
        write(store, EXPERIENCE, [steps])
        written.append(steps + (written[-1] if written else 0))
        assert ends(store, EXPERIENCE) == [end for end in written if written[-1] - end < 10]


def test_the_expert_stream_is_never_trimmed(store):
    store.create(EXPERT)
    store.create(EXPERIENCE, capacity=10)
    for stream in (EXPERT, EXPERIENCE):
        write(store, stream, [5] * 100)
    assert (len(ends(store, EXPERT)), len(ends(store, EXPERIENCE))) == (100, 2)


def test_a_retried_write_adds_nothing(store):
    store.create(EXPERIENCE)
    for writer, sequence in [("a", 1), ("a", 1), ("b", 1), ("a", 2), ("a", 1), ("b", 1), ("a", 3), ("a", 2)]:
        store.append(EXPERIENCE, [Chunk(f"{writer}{sequence}".encode(), 1)], writer, sequence)
    assert [chunk.data for chunk in store.read(EXPERIENCE, 0, 10)] == [b"a1", b"b1", b"a2", b"a3"]


def test_a_stream_starts_afresh_at_any_position(store):
    store.create(EXPERIENCE)
    write(store, EXPERIENCE, [1])
    store.create(EXPERIENCE, capacity=5, position=10**12)
    write(store, EXPERIENCE, [5, 5])
    assert ends(store, EXPERIENCE) == [10**12 + 10]


def test_a_deleted_stream_is_lost_to_readers_and_writers(store):
    store.create(EXPERIENCE)
    store.delete(EXPERIENCE)
    with pytest.raises(StoreLost):
        ends(store, EXPERIENCE)
    with pytest.raises(StoreLost):
        write(store, EXPERIENCE, [1])


@pytest.fixture
def server(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        yield client


@pytest.fixture
def stocked(redis_url):
    store = RedisStore(redis_url)
    store.create(EXPERIENCE)
    write(store, EXPERIENCE, [1])
    return store


def test_runs_that_share_a_server_cannot_touch_each_other(redis_url, server, stocked):
    server.set("theirs", 1)
    keys, other = set(server.keys()), RedisStore(redis_url)
    other.create(EXPERIENCE, capacity=2)
    write(other, EXPERIENCE, [2, 2])
    assert all(server.ttl(key) > 0 for key in server.keys("mentee:*"))
    other.delete(EXPERIENCE)
    assert set(server.keys()) == keys
    assert ends(pickle.loads(pickle.dumps(stocked)), EXPERIENCE) == [1]


def test_a_write_whose_reply_is_lost_is_retried_and_counts_once(monkeypatch, stocked):
    parse, replies = redis.Redis.parse_response, []

    def lose_the_first_reply(*arguments, **options):
        replies.append(parse(*arguments, **options))
        if len(replies) == 1:
            raise redis.ConnectionError
        return replies[-1]

    with monkeypatch.context() as patch:
        patch.setattr(redis.Redis, "parse_response", lose_the_first_reply)
        write(stocked, EXPERIENCE, [5])
    assert len(replies) == 2
    assert ends(stocked, EXPERIENCE) == [1, 6]


def test_a_full_server_refuses_writes_and_can_still_be_read(redis_url, server, stocked):
    server.config_set("maxmemory", server.info("memory")["used_memory"] + 1_000_000)
    writer, written = Writer(stocked, EXPERIENCE), 1
    with pytest.raises(MenteeError, match=r"is full.*replay\.capacity") as caught:
        while written < 50:
            writer.write(Chunk(os.urandom(100_000), 1))
            written += 1
    assert urlsplit(redis_url).password not in str(caught.value)
    assert ends(stocked, EXPERIENCE) == list(range(1, written + 1))


@pytest.mark.parametrize("pattern", ["*", "*:experience", "*:state"])
def test_evicted_keys_are_noticed(server, stocked, pattern):
    server.delete(*server.keys(pattern))
    with pytest.raises(StoreLost, match="no longer has"):
        write(stocked, EXPERIENCE, [1])
    with pytest.raises(StoreLost, match="no longer has"):
        ends(stocked, EXPERIENCE)


def test_a_lost_server_is_named_without_its_password(redis_url, server, stocked):
    server.shutdown(nosave=True)
    address = urlsplit(redis_url)
    with pytest.raises(StoreLost, match=f"127.0.0.1:{address.port} cannot be reached") as caught:
        ends(stocked, EXPERIENCE)
    assert address.password not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("redis://:hunter2@{place}", "another password"),
        ("redis://{place}?password=hunter2", "another password"),
        ("redis://{place}", "another password"),
        ("redis://:hunter2/x@{place}", "percent-encoded"),
        ("redis://{place}/hunter2@{place}", "percent-encoded"),
        ("redis://:hunter2@{place}?colour=red", "should look like"),
        ("http://:hunter2@{place}", "should look like"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(redis_url, url, complaint):
    with pytest.raises(MenteeError, match=complaint) as caught:
        RedisStore(url.format(place=redis_url.rpartition("@")[2])).ping()
    assert "hunter2" not in str(caught.value)


@pytest.mark.skipif(not find_server(), reason="needs redis-server on the PATH")
def test_a_private_server_has_an_owner_only_socket_and_no_port():
    server = PrivateRedis(find_server())
    try:
        socket = Path(urlsplit(server.store._url).path)
        assert socket.stat().st_mode & 0o077 == socket.parent.stat().st_mode & 0o077 == 0
        assert server.store._client.info("server")["tcp_port"] == 0
    finally:
        server.stop()
    with pytest.raises(StoreLost):
        server.store.ping()


def test_a_server_that_cannot_start_is_reported(tmp_path):
    program = tmp_path / "redis-server"
    program.write_text(f"#!/bin/sh\n{shutil.which('cat')} >/dev/null\nexit 1\n")
    program.chmod(0o700)
    with pytest.raises(MenteeError, match="did not start"):
        PrivateRedis(str(program))


def test_a_server_that_has_gone_back_to_a_snapshot_is_noticed_by_readers_and_writers(server, stocked):
    writer = Writer(stocked, EXPERIENCE)
    writer.write(Chunk(b"", 1))
    snapshot = {key: server.dump(key) for key in server.scan_iter()}
    writer.write(Chunk(b"", 1))
    for key, value in snapshot.items():
        server.restore(key, 0, value, replace=True)
    for use in (lambda: ends(stocked, EXPERIENCE, after=3), lambda: writer.write(Chunk(b"", 1))):
        with pytest.raises(StoreLost, match="no longer has"):
            use()


def test_trimming_takes_no_command_that_redis_6_0_lacks(server, stocked):
    stocked.create(EXPERIENCE, capacity=2)
    with server.monitor() as monitor:
        write(stocked, EXPERIENCE, [1] * 4)
        server.echo("done")
        commands = list(iter(lambda: monitor.next_command()["command"], "ECHO done"))
    assert {command.split()[2] for command in commands if command.startswith("XTRIM")} == {"MAXLEN"}
